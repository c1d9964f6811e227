"""The bubblewrap back end: Linux namespaces, with limits enforced by cgroups or by a watchdog."""
