"""`sandbox.diskMb`: keeping a sandbox from filling the disk, without root and on any file system."""
