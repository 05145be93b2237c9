"""Explains why a pod is not ready, from its status and events."""

from talos_stack.clients.kubernetes.api import KubernetesApi
from talos_stack.common.documents import Document, dig
from talos_stack.common.manifests import Ref, condition

_STARTING = ("ContainerCreating", "PodInitializing")


def why_not_ready(api: KubernetesApi, pod: Document) -> str:
    """Returns the rest of a sentence whose subject is the pod."""
    node = f"on {pod['spec']['nodeName']} " if pod["spec"].get("nodeName") else ""
    return f"{node}{_cause(api, pod).rstrip('.')}."


def _cause(api: KubernetesApi, pod: Document) -> str:
    status = pod.get("status", {})
    if status.get("phase") == "Failed" and status.get("message"):
        return f"was stopped: {status['message']}"
    if (scheduled := condition(pod, "PodScheduled")).get("status") == "False":
        return f"cannot be scheduled: {scheduled.get('message')}"
    containers = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
    for container in containers:
        waiting = dig(container, "state.waiting", {})
        ended = dig(container, "state.terminated") or dig(container, "lastState.terminated")
        if ended and ended["exitCode"] and not container["ready"]:
            how = f"{ended.get('reason')}, exit code {ended['exitCode']}"
            return f"has its container {container['name']} failing ({how})"
        if waiting and waiting.get("reason") not in _STARTING:
            return f"cannot start ({waiting.get('reason')}): {waiting.get('message', '')}"
    if warning := newest_event(api, pod, only_warnings=True):
        return f"is not ready: {warning}"
    if not pod["spec"].get("nodeName"):
        return "has not been scheduled"
    return "is still starting or running" if containers else "has not been taken up by its kubelet"


def newest_event(api: KubernetesApi, subject: Document, only_warnings: bool = False) -> str:
    events = api.list(
        Ref("v1", "Event", "", Ref.of(subject).namespace),
        fieldSelector=f"involvedObject.uid={subject['metadata']['uid']}",
    )
    # A warning names a cause, so it is preferred to a later event that only reports progress.
    events = [event for event in events if event.get("type") == "Warning"] or (
        [] if only_warnings else events
    )
    events.sort(key=lambda event: event.get("lastTimestamp") or event.get("eventTime") or "")
    return str(events[-1].get("message", "")) if events else ""
