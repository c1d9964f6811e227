"""Commands, with background jobs, standard input and an optional terminal."""
