"""Turning texts into vectors with an embedding model, and keeping those vectors."""
