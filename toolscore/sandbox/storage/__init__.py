"""Where sandboxes keep their files: the interface, and its implementation on the gateway's own disk."""
