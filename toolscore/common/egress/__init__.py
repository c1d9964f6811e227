"""The rules for outgoing connections, and the code that connects by them."""
