# docs/guides/deploy.md has the steps. The Secret "toolscore" and the database are yours to bring.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespaces.yaml, access.yaml, gateway.yaml, network.yaml]
configurations: [image-fields.yaml]
images:
  - {name: toolscore, newName: toolscore, newTag: local}
configMapGenerator:
  - name: manifest
    namespace: toolscore
    files: [mcp_servers.json]
