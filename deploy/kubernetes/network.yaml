# Only the gateway reaches a workspace, and a workspace reaches nothing: its traffic leaves over the gateway's
# connection, through the egress guard. This holds only where the cluster's network plugin enforces it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: workspaces, namespace: toolscore-workspaces}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: toolscore}
          podSelector:
            matchLabels: {app.kubernetes.io/name: toolscore}
      ports: [{port: 8770}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: gateway, namespace: toolscore}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: toolscore}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8765}]
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: toolscore}
      ports: [{port: 8766}]
