"""The ways in which `talosctl` fails. Only this module reads its wording to tell them apart."""

import re

from talos_stack.common.errors import StackError
from talos_stack.common.waiting import NotYet


class NotInstalled(StackError):
    """No `talosctl` is installed."""


class CallFailed(NotYet):
    """`talosctl` or the node refused the call, or the node did not answer."""

    def __init__(self, said: str) -> None:
        super().__init__(" ".join(said.split()))
        self.said = said


class NotFound(CallFailed):
    """The node has no such resource, file or image."""


class NoSuchFile(NotFound):
    """The node has nothing at the path that it was to read or list."""


class AlreadyExists(CallFailed):
    """The operation was done before, as with a second bootstrap."""


class InvalidArgument(CallFailed):
    """The node refuses what it was sent, and would refuse it again."""


class Unauthorized(CallFailed):
    """The client's certificate lacks the role for this call."""


class MaintenanceMode(CallFailed):
    """The machine has no configuration yet, and does not serve this call."""


class Unavailable(CallFailed):
    """The connection could not be made, or broke off."""


class UntrustedNode(Unavailable):
    """The client does not accept the node's certificate."""


class ForeignAuthority(UntrustedNode):
    """Another CA has signed the node's certificate, or the node itself in maintenance mode."""


class ClientRejected(Unavailable):
    """The node hung up since the client showed no certificate that it accepts."""


class Undecodable(CallFailed):
    """`talosctl` cannot read one of a configuration's documents, and stops there."""


class UnknownKeys(Undecodable):
    """A document has fields that this `talosctl` does not know."""


_BY_STATUS: dict[str, type[CallFailed]] = {
    "NotFound": NotFound,
    "AlreadyExists": AlreadyExists,
    "InvalidArgument": InvalidArgument,
    "PermissionDenied": Unauthorized,
    "Unauthenticated": Unauthorized,
    "Unavailable": Unavailable,
    "Canceled": Unavailable,
}
# The first that matches decides.
_BY_WORDING: dict[str, type[CallFailed]] = {
    r"\bl?stat \S+: no such file or directory": NoSuchFile,
    "unknown keys": UnknownKeys,
    "decod": Undecodable,
    "maintenance mode": MaintenanceMode,
    "certificate signed by unknown authority": ForeignAuthority,
    "x509: |failed to verify certificate": UntrustedNode,
    # In TLS 1.3 the refusal follows the handshake, and races the greetings that open HTTP/2.
    # Its wording varies, so we match the step that failed: either preface, or the write between.
    "certificate required|(client|server) preface|desc = write tcp": ClientRejected,
}


def failure_of(said: str) -> CallFailed:
    """The error for what a failed `talosctl` wrote to its standard error."""
    line = " ".join(said.split())
    statuses = (_BY_STATUS.get(status) for status in re.findall(r"code = (\w+)", line))
    kind = next(filter(None, statuses), CallFailed)
    # A description may quote the user's own words, so it can only narrow what the status says.
    narrower = (
        error_type
        for wording, error_type in _BY_WORDING.items()
        if issubclass(error_type, kind) and re.search(wording, line)
    )
    return next(narrower, kind)(said)
