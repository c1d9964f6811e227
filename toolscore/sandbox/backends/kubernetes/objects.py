"""The pod and the volume claim of one workspace, as the API takes them."""

import hashlib
import json
from typing import Any

from toolscore.sandbox.backends.base import PythonRuntime
from toolscore.sandbox.mounts import HOME, WORKSPACE
from toolscore.sandbox.pod_connection import IDENTITY_VARIABLE, POD_PORT
from toolscore.sandbox.spec import DEFAULT_CPUS, SandboxSpec
from toolscore.store.certificates import CertificateAuthority

LABELS = {"app.kubernetes.io/name": "toolscore-workspace", "app.kubernetes.io/managed-by": "toolscore"}
UNFINISHED = "toolscore/unfinished"  # a label on the claim of a workspace that is being filled with its first files
# Annotations
OWNER = "toolscore/workspace"
SPEC_HASH = "toolscore/recipe"

_SECURITY_CONTEXT = {
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
}


def name_of(owner: str) -> str:
    return f"workspace-{hashlib.sha256(owner.encode()).hexdigest()[:24]}"


def spec_hash(pod: dict[str, Any]) -> str | None:
    """Two pods have the same hash if they were made from the same settings."""
    value: str | None = pod["metadata"]["annotations"].get(SPEC_HASH)
    return value


def claim_for(owner: str, spec: SandboxSpec, *, is_unfinished: bool) -> dict[str, Any]:
    wanted = {
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": spec.pod.storage_class_name,
        "resources": {"requests": {"storage": f"{spec.pod.volume_mb}Mi"}},
    }
    labels = {**LABELS, UNFINISHED: "true"} if is_unfinished else LABELS
    return {"metadata": {"name": name_of(owner), "labels": labels, "annotations": {OWNER: owner}}, "spec": wanted}


def pod_for(name: str, owner: str | None, spec: SandboxSpec, authority: CertificateAuthority) -> dict[str, Any]:
    """A pod with no `owner` serves one server. It has no volume claim, and it ends with its gateway."""
    settings = spec.pod
    timeouts = (spec.idle_timeout or None, spec.work_timeout) if owner else (0, 0)
    arguments = json.dumps([WORKSPACE, HOME, spec.max_processes, *timeouts])
    # The kernel counts processes by user, over the whole node, so each pod has a user of its own.
    user = 100_000 + int(hashlib.sha256(name.encode()).hexdigest(), 16) % 10**9
    size = {"sizeLimit": f"{settings.volume_mb}Mi"}
    limits = {"cpu": f"{round((spec.cpus or DEFAULT_CPUS) * 1000)}m", "memory": f"{spec.memory_mb}Mi"}
    common = {
        "image": spec.image,
        "securityContext": _SECURITY_CONTEXT,
        "resources": {"limits": limits, "requests": settings.requests},
    }
    make_folders = {
        **common,
        "name": "folders",  # if the kubelet made them, they would belong to root
        "command": ["mkdir", "-p", "/volume/files", "/volume/home"],
        "volumeMounts": [{"name": "own", "mountPath": "/volume"}],
    }
    supervisor = {
        **common,
        "name": "workspace",
        "command": PythonRuntime.of_image().command("toolscore.sandbox.inside.pod", arguments),
        "workingDir": WORKSPACE,
        "env": [
            {"name": IDENTITY_VARIABLE, "value": json.dumps([authority.server_identity(name), authority.certificate])}
        ],
        "ports": [{"name": "link", "containerPort": POD_PORT}],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [
            {"name": "own", "mountPath": WORKSPACE, "subPath": "files"},
            {"name": "own", "mountPath": HOME, "subPath": "home"},
            {"name": "tmp", "mountPath": "/tmp"},
        ],
    }
    pod_spec = {
        "initContainers": [make_folders],
        "containers": [supervisor],
        "volumes": [
            {"name": "own", **({"persistentVolumeClaim": {"claimName": name}} if owner else {"emptyDir": size})},
            {"name": "tmp", "emptyDir": size},
        ],
        "securityContext": {
            **dict.fromkeys(("runAsUser", "runAsGroup", "fsGroup"), user),
            "runAsNonRoot": True,
            "fsGroupChangePolicy": "OnRootMismatch",
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "hostname": "sandbox",
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "runtimeClassName": settings.runtime_class_name,
        "nodeSelector": settings.node_selector,
        "tolerations": settings.tolerations,
        "imagePullSecrets": [{"name": each} for each in settings.image_pull_secrets],
    }
    annotations = {OWNER: owner or "", SPEC_HASH: hashlib.sha256(json.dumps(pod_spec).encode()).hexdigest()[:16]}
    return {"metadata": {"name": name, "labels": LABELS, "annotations": annotations}, "spec": pod_spec}
