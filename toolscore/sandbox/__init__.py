"""Sandboxes, the workspaces that they serve, and the egress guard that controls their network access."""
