"""Child processes on the host, and the reaper that keeps them from outliving the gateway."""
