"""The commands. Each file or folder is named after its command."""
