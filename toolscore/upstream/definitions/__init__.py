"""The tools, prompts and templates that a server lists: reading, caching and pinning them."""
