"""Keeping a server's processes or connections running, and its lists current."""
