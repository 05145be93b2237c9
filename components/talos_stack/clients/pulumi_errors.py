"""The ways in which Pulumi fails. Only this module reads its wording to tell them apart."""

import re

from talos_stack.common.errors import StackError
from talos_stack.common.masking import masked


class EngineError(StackError):
    """Pulumi has refused a command or a call."""


class FunctionFailed(EngineError):
    """A provider's function has failed. The message is the provider's own."""


class UnknownFunction(EngineError):
    """This engine lacks the function, or answers it in another form."""


class StateUnreadable(EngineError):
    """The engine may be writing the state at this very moment."""


class EngineHungUp(EngineError):
    """The call was under way when another resource failed."""


class RunFailed(EngineError):
    """The engine's last word on a run, which adds nothing to the errors before it."""


class NoSuchStack(EngineError):
    """The backend has no stack of that name."""


class StackLocked(EngineError):
    """`holders` is empty on Pulumi Cloud, which names none."""

    def __init__(self, holders: list[str]) -> None:
        # Pulumi's message has the lock's URL, which includes the backend's password before 3.233.
        super().__init__("The stack is locked.")
        self.holders = holders


def failure_of(said: str) -> EngineError:
    """The error for what a failed command printed, or for the SDK's untyped exception."""
    said = masked(said.strip())
    if "unrecognized function name" in said:
        return UnknownFunction(said)
    if re.fullmatch(
        r"(?i)(update|preview) failed|.*: program exited with non-zero exit code: \d+", said
    ):
        return RunFailed(said)
    if "no stack named" in said:
        return NoSuchStack(said)
    if "failed to load checkpoint" in said:
        return StateUnreadable(said)
    if said.endswith("the client connection is closing"):
        return EngineHungUp(said)
    if call := re.fullmatch(r"(?s)invoke of \S+ failed: (.*an error: )?(.*)", said):
        return FunctionFailed(call[2])
    holders = re.findall(r"created by (.+)", said)
    if holders or "Another update is currently in progress" in said:
        return StackLocked(holders)
    return EngineError(said)
