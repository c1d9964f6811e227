"""The call path, and one agent's view of the catalog."""
