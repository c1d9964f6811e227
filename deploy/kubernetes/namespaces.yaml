apiVersion: v1
kind: Namespace
metadata:
  name: toolscore
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
# Apart, because whoever may make pods in a namespace can read its secrets.
apiVersion: v1
kind: Namespace
metadata:
  name: toolscore-workspaces
  labels: {pod-security.kubernetes.io/enforce: restricted}
