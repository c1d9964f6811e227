"""The catalog of tools: their names, their schemas, search and scores."""
