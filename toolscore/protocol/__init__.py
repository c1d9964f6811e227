"""MCP on the wire. The two eras are translated in `serving` and `calling`, and nowhere else."""
