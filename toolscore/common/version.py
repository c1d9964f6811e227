"""The version of ToolScore."""

__version__ = "0.1.0"
