"""Checkpoints of a workspace's files: taking, comparing, restoring and deleting them. `../trees.py` has the format."""
