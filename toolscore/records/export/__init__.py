"""Writing runs to a file, and reading them back."""
