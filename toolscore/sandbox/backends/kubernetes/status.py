"""What a pod's status means for its workspace."""

from collections.abc import Iterator

from toolscore.sandbox.backends.kubernetes.api import ApiObject, is_being_deleted

_HOPELESS = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError")
_THROTTLED = "pull QPS exceeded"  # the node tries again by itself


def phase(pod: ApiObject) -> str:
    return str(pod.get("status", {}).get("phase", "Pending"))


def has_ended(pod: ApiObject) -> bool:
    return phase(pod) in ("Succeeded", "Failed")


def has_lost_its_node(pod: ApiObject) -> bool:
    """It has no probe, so nothing else makes one that is running unready."""
    return phase(pod) == "Running" and _condition(pod, "Ready").get("status") != "True"


def unschedulable(pod: ApiObject) -> str | None:
    """The scheduler's reason."""
    scheduled = _condition(pod, "PodScheduled")
    return (
        str(scheduled.get("message", "")).partition(" preemption:")[0] if scheduled.get("status") == "False" else None
    )


def hopeless(pod: ApiObject) -> str | None:
    """Why it will never start."""
    reasons = (_said(each) for each in _states(pod, "waiting") if each.get("reason") in _HOPELESS)
    return next((each for each in reasons if _THROTTLED not in each), None)


def waiting_for(pod: ApiObject | None) -> str:
    if pod and is_being_deleted(pod):
        return "the last one is still being deleted"
    return next(map(_said, _states(pod or {}, "waiting")), "no reason is given")


def ending(pod: ApiObject | None) -> str | None:
    """How it was lost, or None if it still seems well."""
    if pod is None or is_being_deleted(pod):
        return "it was deleted"
    failures = [each for each in _states(pod, "terminated") if each.get("exitCode")]
    if any(each.get("reason") == "OOMKilled" for each in failures):
        return "it went over its cap of memory"
    if pod.get("status", {}).get("reason"):
        return _said(pod["status"])
    return _said(failures[0]) if failures else "it ended" if has_ended(pod) else None


def _condition(pod: ApiObject, kind: str) -> ApiObject:
    return next((each for each in pod.get("status", {}).get("conditions", ()) if each["type"] == kind), {})


def _states(pod: ApiObject, kind: str) -> Iterator[ApiObject]:
    for group in ("initContainerStatuses", "containerStatuses"):
        yield from (
            each["state"][kind] for each in pod.get("status", {}).get(group, ()) if kind in each.get("state", {})
        )


def _said(state: ApiObject) -> str:
    return ": ".join(filter(None, [state.get("reason"), str(state.get("message", "")).strip()[-400:].rstrip(".")]))
