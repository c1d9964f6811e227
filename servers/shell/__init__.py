"""The `shell` server, which runs commands, with background jobs, standard input and an optional terminal."""
