"""A working kubeconfig for a deletion, which gets only the one in its resource's own state.

That one is refused after a rotation of the CAs. All dynamic providers of a run share one process,
and deletions come last, so the roster leaves word here of how to get a new one.
"""

from collections.abc import Callable, Iterable

from talos_stack.documents import load_all
from talos_stack.errors import StackError

_sources: list[Callable[[], Iterable[str]]] = []


def offer(kubeconfigs: Callable[[], Iterable[str]]) -> None:
    """It is called only if a kubeconfig fails."""
    _sources.append(kubeconfigs)


def working(kubeconfig: str) -> str:
    """This one, unless it fails and there is a newer one for the same server."""
    from talos_stack.kubernetes.api import KubernetesApi

    try:
        with KubernetesApi(kubeconfig) as api:
            api.check_ready()
    except StackError:
        offered = (one for source in _sources for one in source())
        return next((one for one in offered if _server(one) == _server(kubeconfig)), kubeconfig)
    return kubeconfig


def _server(kubeconfig: str) -> tuple[str, str]:
    cluster = load_all(kubeconfig)[0]["clusters"][0]
    return cluster["name"], cluster["cluster"]["server"]
