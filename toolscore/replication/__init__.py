"""Gateways on one PostgreSQL database: who they are, and which of them answers a request."""
