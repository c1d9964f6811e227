"""The `files` server, which reads, edits and searches the files of a workspace."""
