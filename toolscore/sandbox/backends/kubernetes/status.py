"""What a pod's status means for its workspace."""

from collections.abc import Iterator

from toolscore.sandbox.backends.kubernetes.api import ApiObject, is_being_deleted

_FATAL_REASONS = (
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerConfigError",
)
_THROTTLED = "pull QPS exceeded"  # the node tries again by itself


def phase(pod: ApiObject) -> str:
    return str(pod.get("status", {}).get("phase", "Pending"))


def has_ended(pod: ApiObject) -> bool:
    return phase(pod) in ("Succeeded", "Failed")


def has_lost_its_node(pod: ApiObject) -> bool:
    """The pod has no readiness probe, so only the loss of its node makes it unready while it is running."""
    return phase(pod) == "Running" and _condition(pod, "Ready").get("status") != "True"


def unschedulable_reason(pod: ApiObject) -> str | None:
    """The scheduler's reason, if it has found no node for the pod."""
    scheduled = _condition(pod, "PodScheduled")
    if scheduled.get("status") != "False":
        return None
    return str(scheduled.get("message", "")).partition(" preemption:")[0]


def fatal_reason(pod: ApiObject) -> str | None:
    """Why the pod will never start, or None if it still may."""
    reasons = (_describe(each) for each in _states(pod, "waiting") if each.get("reason") in _FATAL_REASONS)
    return next((each for each in reasons if _THROTTLED not in each), None)


def waiting_reason(pod: ApiObject | None) -> str:
    if pod and is_being_deleted(pod):
        return "the last one is still being deleted"
    return next(map(_describe, _states(pod or {}, "waiting")), "no reason is given")


def termination_reason(pod: ApiObject | None) -> str | None:
    """Why the pod has ended, or None if it has not."""
    if pod is None or is_being_deleted(pod):
        return "it was deleted"
    failures = [each for each in _states(pod, "terminated") if each.get("exitCode")]
    if any(each.get("reason") == "OOMKilled" for each in failures):
        return "it went over its cap of memory"
    if pod.get("status", {}).get("reason"):
        return _describe(pod["status"])
    if failures:
        return _describe(failures[0])
    return "it ended" if has_ended(pod) else None


def _condition(pod: ApiObject, kind: str) -> ApiObject:
    return next((each for each in pod.get("status", {}).get("conditions", ()) if each["type"] == kind), {})


def _states(pod: ApiObject, kind: str) -> Iterator[ApiObject]:
    for group in ("initContainerStatuses", "containerStatuses"):
        yield from (
            each["state"][kind] for each in pod.get("status", {}).get(group, ()) if kind in each.get("state", {})
        )


def _describe(state: ApiObject) -> str:
    return ": ".join(filter(None, [state.get("reason"), str(state.get("message", "")).strip()[-400:].rstrip(".")]))
