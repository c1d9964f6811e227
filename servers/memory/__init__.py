"""The `memory` server, which is an agent's long-term store of searchable texts."""
