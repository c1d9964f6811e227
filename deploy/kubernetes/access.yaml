apiVersion: v1
kind: ServiceAccount
metadata: {name: gateway, namespace: toolscore}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: keep-workspaces, namespace: toolscore-workspaces}
rules:
  - apiGroups: [""]
    resources: [pods, persistentvolumeclaims]
    verbs: [get, list, create, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: gateway, namespace: toolscore-workspaces}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: keep-workspaces}
subjects:
  - {kind: ServiceAccount, name: gateway, namespace: toolscore}
