"""Add-ons that are installed once and then left to another tool.

Ignoring changes is not enough for a Helm release: after a refresh, the provider would undo the
other tool's upgrade. So a release leaves the state as soon as someone else has upgraded it.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import pulumi

from talos_stack.common.errors import StackError
from talos_stack.runtime.component import part
from talos_stack.runtime.dynamic import Props, Provider, Resource

if TYPE_CHECKING:
    from talos_stack.addons.install import Release
    from talos_stack.lifecycle.history import History

_KIND = "pulumi-python:dynamic/talos-stack:Handover"


class HandoverProvider(Provider):
    computed = ("revisions",)
    secret = ("kubeconfig",)

    def converge(self, olds: Props | None, news: Props) -> Props:
        revisions = olds["revisions"] if olds else {}
        new = (release for release in news["releases"] if release not in revisions)
        return {
            "revisions": revisions
            | {release: _revision(news["kubeconfig"], release) for release in new}
        }


class Handover(Resource, name="Handover", provider=HandoverProvider):
    """Records that an add-on has been installed, and at which revision each of its releases is."""

    def __init__(
        self,
        key: str,
        releases: Sequence[str],
        kubeconfig: pulumi.Output[str],
        opts: pulumi.ResourceOptions,
    ) -> None:
        props = {"name": key, "releases": releases, "kubeconfig": kubeconfig}
        super().__init__(part(opts, key), props, opts)


def left_alone(args: pulumi.ResourceTransformationArgs) -> pulumi.ResourceTransformationResult:
    """Retains and freezes each resource of a handed-over add-on.

    Our dynamic resources get `once` instead of being frozen.
    """
    is_frozen = args.type_.startswith("kubernetes:")
    kept = pulumi.ResourceOptions(
        retain_on_delete=isinstance(args.resource, pulumi.CustomResource) or None,
        ignore_changes=["*"] if is_frozen else None,
    )
    return pulumi.ResourceTransformationResult(args.props, args.opts.merge(kept))


def is_taken(history: "History", key: str, release: str) -> bool:
    """Whether the other tool has upgraded the release, given as `namespace/name`."""
    handover = history.every(_KIND).get(key)
    if not handover or release not in handover["revisions"]:
        return False
    if release not in history.releases:
        return True
    # A preview must work while the cluster is down.
    with suppress(StackError):
        return bool(_revision(handover["kubeconfig"], release) != handover["revisions"][release])
    return False


def warn_of_a_second_release(history: "History", key: str, release: "Release") -> None:
    """Flux never takes the release over while its HelmRelease points at another."""
    if not (handover := history.every(_KIND).get(key)):
        return
    from talos_stack.addons.flux_handover import HELM_RELEASE, second_releases
    from talos_stack.clients.kubernetes.api import KubernetesApi

    with suppress(StackError), KubernetesApi(handover["kubeconfig"]) as api:
        for fault in second_releases(api.every(HELM_RELEASE), release.path, release.chart.name):
            pulumi.log.warn(fault)


def _revision(kubeconfig: str, release: str) -> int:
    from talos_stack.clients.kubernetes.api import KubernetesApi
    from talos_stack.clients.kubernetes.helm_records import newest_revision

    with KubernetesApi(kubeconfig) as api:
        return newest_revision(api, release)
