"""The servers behind the gateway: reaching them, and keeping them running. Start at `server` and `manager`."""
