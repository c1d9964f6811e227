"""What runs inside a sandbox. It needs only the standard library, and the gateway trusts none of it."""
