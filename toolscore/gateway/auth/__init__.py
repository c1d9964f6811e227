"""Which agent is calling, and which tools it may use."""
