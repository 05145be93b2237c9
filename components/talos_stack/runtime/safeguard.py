"""The resources that keep an edit or a `destroy` from causing a loss."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import pulumi

from talos_stack.runtime import dns_run
from talos_stack.runtime.component import part
from talos_stack.runtime.dynamic import Props, Provider, Resource

# The process that runs dynamic providers loads this module, and needs no settings.
if TYPE_CHECKING:
    from talos_stack.settings.stack import StackSettings


class SafeguardProvider(Provider):
    secret = ("talosconfig",)

    def remove(self, props: Props) -> None:
        if "machines" in props:
            from talos_stack.clients.talos.talosctl import Talosctl
            from talos_stack.lifecycle.state import NodeState
            from talos_stack.runtime.resetting import machines_to_reset

            # The engine hands a mapping over in any order.
            machines = sorted(props["machines"].items())
            nodes = [NodeState(name, "", *places) for name, places in machines]
            machines_to_reset(Talosctl(props["talosconfig"]), nodes)


class Safeguard(Resource, name="Safeguard", provider=SafeguardProvider):
    """Makes a `destroy` that is refused, or that cannot reach a machine to reset, delete nothing.

    With `--skip-preview`, the engine notices `protect` only on reaching the resource, by which
    time all that depends on it is gone. This one is protected and depends on everything.
    """

    def __init__(
        self,
        stack: "StackSettings",
        way_to_reset: Props,
        everything: Sequence[pulumi.Resource],
        opts: pulumi.ResourceOptions,
    ) -> None:
        is_protected = stack.cluster.deletion_protection
        guard = pulumi.ResourceOptions(depends_on=everything, protect=is_protected)
        # A program cannot read a resource's options from the state, so `lifted` is a prop.
        props = {"name": stack.name, **way_to_reset} | ({} if is_protected else {"lifted": True})
        super().__init__(part(opts, "deletion-protection"), props, opts.merge(guard))


class DataGuardProvider(Provider):
    # `attempts` is secret, since its digests also cover the secrets in manifests.
    secret = ("attempts", "source")

    def check(self, _olds: Props, _news: Props) -> pulumi.dynamic.CheckResult:
        """A deletion has no inputs, so its secrets come this way. They stay out of the state."""
        inputs = dict(_news)
        dns_run.configured.update(inputs.pop("dnsSecrets", {}))
        return super().check(_olds, inputs)


class DataGuard(Resource, name="DataGuard", provider=DataGuardProvider):
    """Records, before anything changes, which add-ons hold data and which edits are tried.

    For a stack with no file, `source` holds its settings and secrets.
    """

    def __init__(
        self,
        stack: "StackSettings",
        attempts: Mapping[str, Props],
        dns_secrets: Mapping[str, str],
        opts: pulumi.ResourceOptions,
        is_frozen: bool,
        source: pulumi.Output[str] | None = None,
    ) -> None:
        kept = {key: data for key, addon in stack.platform.items() if (data := addon.kept_data)}
        props: Props = {"name": stack.name, "installed": list(stack.platform), "kept": kept}
        props |= {"attempts": pulumi.Output.secret(dict(attempts))} if attempts else {}
        props |= {} if source is None else {"source": source}
        frozen = pulumi.ResourceOptions(ignore_changes=[*props, "attempts"] if is_frozen else None)
        props |= {"dnsSecrets": pulumi.Output.secret(dict(dns_secrets))} if dns_secrets else {}
        super().__init__(part(opts, "data"), props, opts.merge(frozen))
