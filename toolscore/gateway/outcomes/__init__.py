"""Judging from a server's answer whether a call worked, and if not, whose fault that was."""
