"""What the DNS providers share. A name's A and AAAA records are each owned on their own."""

from talos_stack.common.errors import StackError


def record_type(address: str) -> str:
    """A name in place of an address makes the record an alias."""
    if ":" in address:
        return "AAAA"
    return "A" if address.replace(".", "").isdecimal() else "CNAME"


def marker_of(name: str, kind: str) -> str:
    """The name of the TXT record that says who owns a record.

    Each type has a marker of its own, so deleting one record never disowns the other.
    """
    label = "_talos-stack" if kind == "A" else "_talos-stack-ipv6"
    return f"{label}.{name.replace('*', '_wildcard')}."


def marker_text(owner: str) -> str:
    return f'"owner={owner}"'


class NoAccess(StackError):
    """The server is not there, or does not accept the secret. Another try would not help."""


class ForeignRecord(StackError):
    def __init__(self, name: str) -> None:
        super().__init__(f"The DNS record {name} exists, and this stack did not create it.")
