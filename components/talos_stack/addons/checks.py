"""What an add-on asks of a running cluster, for `talos-stack verify`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Protocol

from talos_stack.common.documents import Document, dig
from talos_stack.common.errors import StackError
from talos_stack.common.manifests import Ref


class Failed(StackError):
    """A check does not hold. The message says what was seen, and names the likely cause."""


class Skipped(StackError):
    """A check does not apply to this cluster. The message says why."""


class Unreachable(Failed):
    """Nothing answered at an address."""


@dataclass(frozen=True)
class Page:
    """The answer to a request for a host's front page. Redirects are not followed."""

    status: int
    location: str = ""
    certificate_expires: datetime | None = None


class RunningCluster(Protocol):
    """What a check can do. It changes nothing outside the namespace that `verify` deletes."""

    def find(self, ref: Ref) -> Document | None:
        """One object, or None if it or its kind does not exist."""

    def every(self, ref: Ref, labels: str = "") -> list[Document]:
        """All objects of a kind that match the label selector, in the namespace if one is given."""

    def log(self, pod: Ref, container: str) -> str:
        """What a container has printed."""

    def run(self, script: str, node: str | None = None) -> str:
        """Runs a BusyBox shell script in a new pod, and returns the last 4 kB that it printed."""

    def address(self, purpose: str) -> str:
        """A reserved address."""

    def fetch(self, url: str, address: str, any_issuer: bool = False) -> Page:
        """Asks for a URL from this machine, at the given address and not the one that DNS gives."""

    def ask_dns(self, address: str, name: str, record_type: str) -> list[str]:
        """Asks a name server from this machine, by UDP and by TCP."""

    def etcd_snapshots(self) -> list[tuple[datetime, str]]:
        """When each snapshot in the stack's bucket was written, and its name."""


@dataclass(frozen=True)
class Check:
    name: str
    run: Callable[[RunningCluster], str]
    """Returns what was verified, or raises `Failed` or `Skipped`. A failure is retried a while."""
    needs_pods: bool = True
    """Whether the check needs running containers, which a rehearsal does not have."""


def fail_on(faults: Iterable[str], hint: str = "", most: int = 5) -> None:
    """Raises `Failed` with the first few faults, if there are any."""
    if distinct := list(dict.fromkeys(faults)):
        rest = [f"There are {len(distinct) - most} more"] if len(distinct) > most else []
        sentences = (*distinct[:most], *rest, hint)
        raise Failed(" ".join(f"{text.rstrip('.')}." for text in sentences if text))


def time_at(document: Document | None, path: str) -> datetime | None:
    text = dig(document, path)
    return datetime.fromisoformat(text) if text else None


def span(length: timedelta) -> str:
    minutes = max(0, length // timedelta(minutes=1))
    if minutes < 120:
        return f"{minutes} min"
    return f"{minutes // 60} hours" if minutes < 48 * 60 else f"{length.days} days"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
