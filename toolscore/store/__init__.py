"""What lasts between launches: the home folder and the database.

`store.Store` is the entry point. Its methods, and those of its parts, block.
"""
