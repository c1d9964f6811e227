"""The code that runs in the kernel's process, on the workspace's Python.

That Python may be as old as 3.9, and has nothing of ToolScore's, so these modules import only IPython and each other.
"""
