"""Chromium, seen as an accessibility tree and driven by refs."""
