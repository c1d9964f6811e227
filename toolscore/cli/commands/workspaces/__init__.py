"""`toolscore workspaces` and its subcommands."""
