"""Pods and volume claims in one namespace, as plain dictionaries, with the library's errors translated."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, Literal, TypeAlias

import httpx2
import lightkube
import yaml
from lightkube.resources.core_v1 import PersistentVolumeClaim, Pod
from lightkube.types import PatchType

from toolscore.common.errors import Failure, Outage
from toolscore.sandbox.backends.base import SandboxUnavailable
from toolscore.sandbox.backends.kubernetes.objects import LABELS

Kind: TypeAlias = Literal["pod", "claim"]
ApiObject: TypeAlias = dict[str, Any]

_KINDS: dict[Kind, Any] = {"pod": Pod, "claim": PersistentVolumeClaim}


class KubernetesApi:
    """A client for the pods and volume claims that ToolScore manages in one namespace."""

    def __init__(self, namespace: str | None) -> None:
        """This blocks."""
        try:
            self._client: Any = lightkube.AsyncClient(namespace=namespace)
        except (lightkube.ConfigError, OSError, KeyError, TypeError, AttributeError, yaml.YAMLError) as error:
            raise SandboxUnavailable(f"the gateway is in no cluster, and KUBECONFIG leads to none ({error})") from None
        self.namespace: str = self._client.namespace

    async def get(self, kind: Kind, name: str) -> ApiObject | None:
        with self._translate_errors(f"show a {kind}", ignored_status=404):
            return dict((await self._client.get(_KINDS[kind], name)).to_dict())
        return None

    async def list_all(self, kind: Kind, labels: Mapping[str, str] = {}, **options: object) -> list[ApiObject]:
        with self._translate_errors(f"list {kind}s"):
            return [
                each.to_dict()
                async for each in self._client.list(
                    _KINDS[kind], labels={**LABELS, **labels}, chunk_size=500, **options
                )
            ]

    async def create(self, kind: Kind, api_object: ApiObject) -> bool:
        """Returns False if the name is taken, or if the request lost a race for the namespace's quota."""
        with self._translate_errors(f"make the workspace's {kind}", ignored_status=409):
            await self._client.create(_KINDS[kind].from_dict(api_object))
            return True
        return False

    async def delete(self, kind: Kind, name: str, grace: int | None = None) -> None:
        with self._translate_errors(f"delete a {kind}", ignored_status=404):
            await self._client.delete(_KINDS[kind], name, grace_period=grace)

    async def remove_label(self, kind: Kind, name: str, label: str) -> bool:
        """Returns False if the gateway's role does not allow this. A missing object is no error."""
        change = {"metadata": {"labels": {label: None}}}
        with self._translate_errors(f"change a {kind}", ignored_status=404):
            try:
                await self._client.patch(_KINDS[kind], name, change, patch_type=PatchType.MERGE)
            except lightkube.ApiError as error:
                if error.response.status_code == 403:
                    return False
                raise
        return True

    async def close(self) -> None:
        await self._client.close()

    @contextlib.contextmanager
    def _translate_errors(self, action: str, ignored_status: int = 0) -> Iterator[None]:
        try:
            yield
        except lightkube.ApiError as error:
            if error.response.status_code != ignored_status:
                reason = str(error).rstrip(".")
                raise Failure(f"Kubernetes would not {action}: {reason}. Tell whoever runs the gateway.") from None
        except (httpx2.HTTPError, OSError, lightkube.ConfigError) as error:
            raise Outage(
                f"Kubernetes does not answer at {self._client.config.cluster.server} ({str(error) or 'timed out'}). "
                "Try again later, or have whoever runs the gateway check the cluster, KUBECONFIG and NO_PROXY."
            ) from None


def is_being_deleted(api_object: ApiObject) -> bool:
    return bool(api_object["metadata"].get("deletionTimestamp"))
