"""What may leave a sandbox: the rules, and connecting by them."""
