"""The web, and the user's documents."""
