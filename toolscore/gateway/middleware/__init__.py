"""The steps that a tool call passes through, one to a file. `Runtime` lists them in order."""
