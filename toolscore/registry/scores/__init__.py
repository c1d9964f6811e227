"""How reliably each tool has worked. The formula is in `stats`."""
