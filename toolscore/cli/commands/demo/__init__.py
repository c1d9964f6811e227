"""`toolscore demo`."""
