"""The `registry` built-in, with which an agent searches for tools, calls them and adds servers."""
