"""Rules for what the add-ons and releases need of each other."""

from collections.abc import Iterator
from graphlib import CycleError

from talos_stack.settings.dns import API_HOST, ManagedDns
from talos_stack.settings.problems import NO_VALUE, Problem, nearest, suggest
from talos_stack.settings.rules.base import Rule
from talos_stack.settings.stack import StackSettings, providers_of, setting_of


def _unmet_needs(stack: StackSettings) -> Iterator[Problem]:
    for key, need in stack.needs.items():
        for other, reason in need.requires.items():
            if other not in stack.platform:
                what = f"needs addons.{other}, since {reason}"
                yield Problem(setting_of(key), NO_VALUE, what, f"add `{other}: {{}}` to addons.")
        if need.volumes and not stack.default_storage_class:
            *others, last = providers_of("storage")
            fix = (
                f"add {', '.join(others)} or {last}, or name yours in cluster.defaultStorageClass."
            )
            yield Problem(setting_of(key), NO_VALUE, "needs storage, and the stack has none", fix)


def _default_storage(stack: StackSettings) -> Iterator[Problem]:
    chosen = stack.cluster.default_storage_class
    if chosen and chosen not in stack.storage_classes:
        meant = nearest(chosen, stack.storage_classes, cutoff=0.75)
        fix = f"did you mean `{meant}`?" if meant else "see that a release makes it the default."
        what = "is not a StorageClass of any add-on"
        yield Problem("cluster.defaultStorageClass", chosen, what, fix, warning=not meant)


def _cycles(stack: StackSettings) -> Iterator[Problem]:
    try:
        _ = stack.install_order
    except CycleError as error:
        keys = error.args[1][:0:-1]
        # Only an entry has `dependsOn`, so the reported cycle starts at an entry.
        start = next((index for index, key in enumerate(keys) if "." in key), 0)
        keys = [*keys[start:], *keys[: start + 1]]
        circle = " -> ".join(key.rpartition(".")[2] for key in keys)
        yield Problem(f"{keys[0]}.dependsOn", circle, "is a cycle", "remove one of these links.")


def _host_names(stack: StackSettings) -> Iterator[Problem]:
    if not stack.dns:
        return
    owners = {stack.name_of(API_HOST): "the API"}
    for node in stack.nodes:
        host, claimant = stack.host_of(node), f"the node {node.name}"
        if (owner := owners.setdefault(stack.name_of(host), claimant)) not in (claimant, "the API"):
            what = f"would get the DNS record `{host}`, as {owner} does"
            yield Problem(node.key, node.hostname, what, "rename one of the two.")
    urls: dict[str, str] = {}
    for key, need in stack.needs.items():
        claims = [
            (endpoint.host, endpoint.key)
            for endpoint in need.endpoints
            if endpoint.name in stack.endpoints
        ]
        claims += [(host, "") for host in need.records if host not in dict(claims)]
        for host, setting in claims:
            if (name := stack.name_of(host)) in owners:
                what = f"is a host name already used by {owners[name]}"
                yield Problem(setting or setting_of(key), host, what, "rename one of the two.")
            owners.setdefault(name, setting_of(key))
        for endpoint in need.endpoints:
            if (owner := urls.setdefault(endpoint.name, key)) != key:
                what = f"shares its key in the output `urls` with {setting_of(owner)}"
                yield Problem(setting_of(key), endpoint.name, what, "rename the release.")


def _overwritten(stack: StackSettings) -> Iterator[Problem]:
    if not isinstance(stack.dns, ManagedDns) or not stack.dns.overwrite:
        return
    hosts = [*stack.records, *map(stack.host_of, stack.nodes)]
    for host in stack.dns.overwrite:
        if host not in hosts:
            what = "is not the short name of a record of this stack"
            yield Problem("dns.overwrite", host, what, suggest(host, hosts[:20]), warning=True)


PLATFORM_RULES: tuple[Rule, ...] = (
    _overwritten,
    _unmet_needs,
    _default_storage,
    _cycles,
    _host_names,
)
