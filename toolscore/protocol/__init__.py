"""MCP on the wire.

MCP has two eras: the handshake era (revisions up to 2025-11-25, which begin with `initialize`) and the stateless era
(from 2026-07-28). `server` and `client` translate between them, so no other package needs to know the difference.
"""
