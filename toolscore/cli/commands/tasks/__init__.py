"""`toolscore tasks` and its subcommands."""
