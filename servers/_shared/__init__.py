"""Code that two or more of the built-in servers use."""
