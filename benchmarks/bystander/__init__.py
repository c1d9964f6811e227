"""How long one agent's small calls take while another agent, or the admin, does something heavy."""
