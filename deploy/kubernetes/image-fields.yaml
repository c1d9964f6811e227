# So that `images` names the workspaces' image along with the gateway's.
images:
  - {kind: Deployment, path: spec/template/metadata/annotations/workspace-image}
