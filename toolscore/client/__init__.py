"""Finding a running gateway, and talking to it."""
