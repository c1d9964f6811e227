"""The Kubernetes back end: a workspace is a pod and a volume, and outlives any gateway."""
