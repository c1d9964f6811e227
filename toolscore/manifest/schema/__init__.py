"""The keys of the manifest, as pydantic models, and their validation."""
