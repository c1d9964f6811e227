"""The ways to run a sandbox. Each implements `base.Backend`, and `selector` chooses one."""
