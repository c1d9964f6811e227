"""What is kept of calls: recording them, exporting runs, and reading exports back."""
