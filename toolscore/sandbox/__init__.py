"""Where a process runs: sandboxes, the workspaces that they serve, and the egress guard."""
