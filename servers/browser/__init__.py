"""The `browser` server, which drives Chromium through its accessibility tree."""
