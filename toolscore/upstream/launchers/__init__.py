"""Starting a server's process on the host, in a sandbox or as a container."""
