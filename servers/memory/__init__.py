"""An agent's long-term store."""
