"""SQLite and PostgreSQL behind one interface, for the gateway's store and the `memory` server's."""
