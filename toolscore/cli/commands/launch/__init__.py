"""`toolscore launch`."""
