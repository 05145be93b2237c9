"""What the DNS providers share. A name's A and AAAA records are each owned on their own."""

from talos_stack.errors import StackError


def record_type(address: str) -> str:
    return "AAAA" if ":" in address else "A"


class ForeignRecord(StackError):
    def __init__(self, name: str) -> None:
        super().__init__(f"The DNS record {name} exists, and this stack did not create it.")
