"""The `code` server, which runs Python in a stateful IPython kernel."""
