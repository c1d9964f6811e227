"""The version of ToolScore."""

__version__ = "0.2.0"
