"""Checks on what the add-ons and releases need of each other."""

from collections.abc import Iterator
from graphlib import CycleError

from talos_stack.settings.dns import API_HOST, ManagedDns
from talos_stack.settings.problems import NO_VALUE, Problem, nearest, suggest
from talos_stack.settings.releases import PREFIX
from talos_stack.settings.stack import Check, StackSettings


def _setting(key: str) -> str:
    return key if key.startswith(PREFIX) else f"addons.{key}"


def _unmet_needs(stack: StackSettings) -> Iterator[Problem]:
    for key, need in stack.needs.items():
        for other, reason in need.requires.items():
            if other not in stack.platform:
                what = f"needs addons.{other}, since {reason}"
                yield Problem(_setting(key), NO_VALUE, what, f"add `{other}: {{}}` to addons.")
        if need.volumes and not stack.default_storage_class:
            fix = (
                "add longhorn, ceph or csiDriverNfs, or name yours in cluster.defaultStorageClass."
            )
            yield Problem(_setting(key), NO_VALUE, "needs storage, and the stack has none", fix)


def _unmet_by_the_site(stack: StackSettings) -> Iterator[Problem]:
    """What needs a domain, an address or the Gateway, each of which a stack may lack."""
    no_range = "", ""
    if not stack.site.has_service_addresses:
        no_range = "site.loadBalancerRange", "add free addresses, as in 192.0.2.240-192.0.2.249."
    elif stack.cni != "cilium" and not stack.addons.metallb:
        no_range = "addons.metallb", "add it. Without Cilium, nothing hands out addresses."
    no_proxy = "addons.istio", "add it. Without Cilium, nothing runs the Gateway."
    no_domain = "dns", "add it, as in `dns: {domain: lab.example.com, provider: manual}`."
    for key, need in stack.needs.items():
        hosts = [one for one in need.endpoints if one.login != "none"]
        is_optional = not (need.addresses or need.domain) and all(one.optional for one in hosts)
        lacking = {
            no_range: (hosts or need.addresses)
            and no_range[0]
            and not _says_so(stack, no_range[0]),
            no_proxy: hosts and not stack.has_gateway and stack.site.has_service_addresses,
            no_domain: (hosts or need.domain) and not stack.dns,
        }
        for (setting, fix), is_lacking in lacking.items():
            if is_lacking:
                what = f"needs {setting}" + (f" to serve `{hosts[0].host}.`" if hosts else "")
                yield Problem(_setting(key), NO_VALUE, what, fix, warning=is_optional)


def _says_so(stack: StackSettings, setting: str) -> bool:
    """Whether an add-on's `requires` has asked for it already."""
    return any(setting.removeprefix("addons.") in need.requires for need in stack.needs.values())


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
        keys = error.args[1][::-1]
        circle = " -> ".join(key.removeprefix(PREFIX) for key in keys)
        yield Problem(f"{keys[0]}.dependsOn", circle, "is a cycle", "remove one of these links.")


def _host_names(stack: StackSettings) -> Iterator[Problem]:
    if not stack.dns:
        return
    owners = {API_HOST: "the API"}
    for node in stack.nodes:
        host, claimant = stack.host_of(node), f"the node {node.name}"
        if (owner := owners.setdefault(host, claimant)) not in (claimant, "the API"):
            what = f"would get the DNS record `{host}`, as {owner} does"
            yield Problem(node.key, node.hostname, what, "rename one of the two.")
    urls: dict[str, str] = {}
    for key, need in stack.needs.items():
        claims = [(one.host, one.key) for one in need.endpoints if one.name in stack.endpoints]
        claims += [(host, "") for host in need.records if host not in dict(claims)]
        for host, setting in claims:
            if host in owners:
                what = f"is a host name already used by {owners[host]}"
                yield Problem(setting or _setting(key), host, what, "rename one of the two.")
            owners.setdefault(host, _setting(key))
        for endpoint in need.endpoints:
            if (owner := urls.setdefault(endpoint.name, key)) != key:
                what = f"shares its key in the output `urls` with {_setting(owner)}"
                yield Problem(_setting(key), endpoint.name, what, "rename the release.")


def _overwritten(stack: StackSettings) -> Iterator[Problem]:
    if not isinstance(stack.dns, ManagedDns) or not stack.dns.overwrite:
        return
    hosts = [*stack.records, *map(stack.host_of, stack.nodes)]
    for host in stack.dns.overwrite:
        if host not in hosts:
            what = "is not the short name of a record of this stack"
            yield Problem("dns.overwrite", host, what, suggest(host, hosts[:20]), warning=True)


PLATFORM_CHECKS: tuple[Check, ...] = (
    _overwritten,
    _unmet_needs,
    _unmet_by_the_site,
    _default_storage,
    _cycles,
    _host_names,
)
