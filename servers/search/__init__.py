"""The `search` server, which searches the web and the user's documents, and fetches pages."""
