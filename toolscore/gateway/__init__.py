"""The path that every tool call takes, and the rules that apply to it."""
