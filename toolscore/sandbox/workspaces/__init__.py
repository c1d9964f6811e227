"""Workspaces: starting and stopping their sandboxes, and moving files in and out."""
