"""Forks: new workspaces with the files of a checkpoint, and the installed packages of the workspace that has it."""
