"""Whether a stack that no longer writes DNS can still delete its records, key and zone."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from talos_stack.common.documents import Document
from talos_stack.common.errors import StackError
from talos_stack.dns.access import (
    Configured,
    api_of,
    may_abandon,
    secret_keys,
    ways_out,
    with_rotated_secrets,
    zone_of,
)
from talos_stack.settings.dns import DnsSettings, ManagedDns
from talos_stack.settings.problems import join_names

_DYNAMIC = "pulumi-python:dynamic/talos-stack:"
Recorded = Callable[[str], Mapping[str, Document]]
"""The cluster's resources of one type in the state, by name."""


def secrets(dns: DnsSettings | None, recorded: Recorded, configured: Configured) -> dict[str, str]:
    """The configured secrets for the resources to delete. They may be newer than the state's."""
    keys = {key for props in _to_delete(dns, recorded) for key in secret_keys(props).values()}
    return {key: secret for key in sorted(keys) if (secret := configured(key))}


def refusals(dns: DnsSettings | None, recorded: Recorded, configured: Configured) -> Iterator[str]:
    """Why the deletions would fail. Only the run that stops using a server contacts it."""
    if may_abandon():
        return
    groups: dict[tuple[object, ...], list[Document]] = {}
    for props in _to_delete(dns, recorded):
        groups.setdefault(_access_key(props), []).append(props)
    # One refusal is enough, and a server that does not answer takes long to time out.
    for group in groups.values():
        if fault := _fault(group[0], configured):
            names = join_names(sorted({props["name"] for props in group}))
            yield (
                f"The stack no longer writes DNS, and could not delete {names}. {fault} "
                f"{ways_out(group[0])}"
            )
            return


def _to_delete(dns: DnsSettings | None, recorded: Recorded) -> Iterator[Document]:
    kinds = () if isinstance(dns, ManagedDns) else ("DnsRecord", "PowerDnsKey", "PowerDnsZone")
    for kind in kinds:
        resources = recorded(_DYNAMIC + kind).values()
        yield from (props for props in resources if not props.get("borrowed"))


def _access_key(props: Document) -> tuple[object, ...]:
    """Resources with the same server and credentials share a key, and need only one check."""
    api = props.get("apiUrl"), props.get("apiKey")
    keys = ("provider", "server", "port", "zone", "keyName", "algorithm", "secret")
    return (*api, *map(props.get, keys)) if "provider" in props else api


def _fault(props: Document, configured: Configured) -> str:
    """The last error, or an empty string if any access that the deletion will try works."""
    faults = []
    for access in (props, *with_rotated_secrets(props, configured)):
        questions: list[Callable[[], object]] = []
        if "provider" in access:
            questions.append(partial(_read, access))
        if "apiUrl" in access:
            questions.append(api_of(access).check_access)
        for ask in questions:
            try:
                ask()
                return ""
            except StackError as error:
                faults.append(str(error))
    return faults[-1]


def _read(record: Document) -> None:
    zone_of(record).read(record["name"], record.get("type", "A"))
