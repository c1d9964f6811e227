"""The servers that agents create, or install from a server registry."""
