"""An agent that works on tasks, checks of its work, and new tasks grown from its runs. Only a client of the gateway."""
