"""What the DNS providers share. A name's A and AAAA records are each owned on their own."""

from talos_stack.errors import StackError


def record_type(address: str) -> str:
    """A name in place of an address makes the record an alias."""
    if ":" in address:
        return "AAAA"
    return "A" if address.replace(".", "").isdecimal() else "CNAME"


class ForeignRecord(StackError):
    def __init__(self, name: str) -> None:
        super().__init__(f"The DNS record {name} exists, and this stack did not create it.")
