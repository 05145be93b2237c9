"""Reads a stack's state from inside its own run. What cannot be read is never taken for empty.

The engine is asked first, although Pulumi does not document the function. Only the engine has the
run's own backend and a passphrase that was typed at its prompt. `pulumi stack export` is the
documented way, and takes over on an engine that lacks the function.
"""

import json
from collections.abc import Iterable
from typing import Any

from talos_stack.clients import pulumi_cli
from talos_stack.clients.pulumi_errors import StateUnreadable, UnknownFunction, failure_of
from talos_stack.common.documents import Document, dig
from talos_stack.common.errors import StackError
from talos_stack.lifecycle.history import History

_READ_RESOURCES = "pulumi:pulumi:readStackResourceOutputs"
_READ_OUTPUTS = "pulumi:pulumi:readStackOutputs"
# The key and the value by which Pulumi marks a secret in its state.
_SIGNATURE, _SECRET = "4dabf18193072939515e22adb298388d", "1b47061264138c4ac30d75fd1eb44270"


def history_of_this_stack() -> History:
    import pulumi

    stack, organization = pulumi.get_stack(), pulumi.get_organization()
    # A self-managed backend has no organizations, and its older layout has no projects either.
    is_own_backend = organization == "organization"
    name = stack if is_own_backend else f"{organization}/{pulumi.get_project()}/{stack}"
    try:
        return History(_read(name, is_own_backend))
    except StackError as error:
        raise pulumi.RunError(
            f"Cannot read the state of the stack {stack}, so nothing was changed. {error}"
        ) from None


def history_of_export(resources: Iterable[Document]) -> History:
    """From `pulumi stack export --show-secrets`."""
    return History(_outputs_in(resources))


def _outputs_in(resources: Iterable[Document]) -> dict[str, Document]:
    return {
        resource["urn"]: _revealed(resource.get("outputs") or {})
        for resource in resources
        if not resource.get("delete")
    }


def _read(stack: str, is_own_backend: bool) -> dict[str, Document]:
    try:
        if is_own_backend and _has_no_deployment(stack):
            return {}
        resources = _ask_engine(_READ_RESOURCES, stackName=stack)
    except UnknownFunction:
        return _outputs_in(_export(stack, "--show-secrets"))
    return {urn: resource["outputs"] for urn, resource in resources.items()}


def _has_no_deployment(stack: str) -> bool:
    """The engine crashes when it is asked for the resources of such a stack."""
    if is_mocked() or _ask_engine(_READ_OUTPUTS, name=stack):
        return False
    # A first run that failed leaves resources, and no outputs.
    return not _export(stack)


def _ask_engine(function: str, **arguments: str) -> Document:
    import pulumi

    from talos_stack.common.waiting import NotYet, wait_for

    def ask() -> Any:
        try:
            return pulumi.runtime.invoke(function, arguments).value
        except Exception as error:
            if isinstance(failure := failure_of(str(error)), StateUnreadable):
                raise NotYet(str(failure)) from None
            raise failure from None

    outputs = dig(wait_for("the engine to read this stack's state", ask, 10), "outputs")
    if isinstance(outputs, dict):
        return outputs
    # Mocks have no state, and need not answer.
    if is_mocked():
        return {}
    raise UnknownFunction


def is_mocked() -> bool:
    from pulumi.runtime import mocks, settings

    return isinstance(settings.get_monitor(), mocks.MockMonitor)


def _export(stack: str, *flags: str) -> list[Document]:
    try:
        exported = json.loads(pulumi_cli.pulumi("stack", "export", "--stack", stack, *flags))
        return list((exported["deployment"] or {}).get("resources") or ())
    except (ValueError, KeyError):
        raise StackError("`pulumi stack export` printed no state.") from None
    except StackError as error:
        raise StackError(
            f"{error}\n    Fix: the program runs `pulumi stack export`, so its environment needs "
            "`pulumi` on PATH, and the same backend and passphrase as the run."
        ) from None


def _revealed(value: Any) -> Any:
    if isinstance(value, list):
        return [_revealed(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get(_SIGNATURE) != _SECRET:
        return {key: _revealed(inner) for key, inner in value.items()}
    if "plaintext" not in value:
        raise StackError("`pulumi stack export` left a secret encrypted.")
    return _revealed(json.loads(value["plaintext"]))
