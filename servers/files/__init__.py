"""Reading, editing and searching the files of a workspace."""
