"""Authentication of HTTP requests: agents' keys, the admin token and dashboard logins."""
