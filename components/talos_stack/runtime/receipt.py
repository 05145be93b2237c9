"""The resource that records what a run has completed."""

from collections.abc import Sequence

import pulumi

from talos_stack.common.errors import StackError
from talos_stack.runtime.component import part
from talos_stack.runtime.dynamic import Props, Provider, Resource


class ReceiptProvider(Provider):
    ignored = ("kubeconfig", "refreshMissedApi")
    secret = ("kubeconfig", "objects", "outputs")

    def converge(self, olds: Props | None, news: Props) -> None:
        if not olds or olds["objects"] == news["objects"]:
            return
        from talos_stack.clients.kubernetes.api import KubernetesApi

        skipped = "The edits of the platform's objects were not applied, since"
        try:
            with KubernetesApi(news["kubeconfig"]) as api:
                api.check_ready()
        except StackError as error:
            raise StackError(
                f"{skipped} {error}. Fix: run `talos-stack status`, which names the cause, and "
                "then `pulumi up` again."
            ) from None
        # The engine keeps the provider that it started for the refresh, and with it that verdict.
        if news["refreshMissedApi"]:
            raise StackError(
                f"{skipped} the Kubernetes API was down as this run began. Fix: run `pulumi up`."
            )


class Receipt(Resource, name="Receipt", provider=ReceiptProvider):
    """It comes after the platform, and notes the last restore that was finished.

    So that a refresh works with no API, the Kubernetes provider skips what it cannot reach. It then
    skips edits too, with only a warning. This fails such a run.
    """

    def __init__(
        self, props: Props, everything: Sequence[pulumi.Resource], opts: pulumi.ResourceOptions
    ) -> None:
        last = opts.merge(pulumi.ResourceOptions(depends_on=everything))
        super().__init__(part(opts, "receipt"), {"name": "receipt", **props}, last)
