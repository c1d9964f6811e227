"""A stateful IPython kernel."""
