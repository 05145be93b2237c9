"""What the stack file asks of DNS in the current run.

Pulumi hands a deletion only what the state recorded, such as a secret that has been rotated since.
But one process serves all dynamic resources of a run, and it checks each wanted one first. So the
providers note those here, and a deletion looks them up. `destroy` wants none. Neither
does a stack that has dropped `dns`, so there the `DataGuard` notes the configuration's secrets.
"""

from talos_stack.runtime.dynamic import Props

_wanted: list[Props] = []
configured: dict[str, str] = {}
"""The secrets of the stack's configuration, by key."""


def note(props: Props) -> None:
    _wanted.append(dict(props))


def records(owner: str | None = None) -> list[Props]:
    """The wanted records, of every cluster in the program unless an owner is given."""
    return [props for props in _wanted if "host" in props and owner in (None, props["owner"])]


def api_keys(url: str) -> list[str]:
    """The keys that the stack file now has for this PowerDNS."""
    return list(dict.fromkeys(props["apiKey"] for props in _wanted if props.get("apiUrl") == url))


def has_left(url: str) -> bool:
    """Whether the stack still writes records, but no longer through this PowerDNS."""
    return bool(_wanted) and not api_keys(url)
