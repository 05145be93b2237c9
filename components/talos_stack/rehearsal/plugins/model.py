"""How a stand-in plugin describes its resources and functions."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from pulumi.runtime import rpc

from talos_stack.common.documents import Document
from talos_stack.rehearsal.steps import Refusal

Shape = Any
"""A type, `[item]`, or a mapping of keys to shapes, where `?` ends an optional key."""


def secret(value: object) -> Document:
    return {rpc._special_sig_key: rpc._special_secret_sig, "value": value}


def revealed(value: Any) -> Any:
    """Unwraps secrets, including those of an exported state, and turns whole floats to ints."""
    if rpc.is_rpc_secret(value):
        return revealed(value["value"] if "value" in value else json.loads(value["plaintext"]))
    if isinstance(value, dict):
        return {key: revealed(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [revealed(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def token_of(urn: str) -> str:
    return urn.split("::")[2].rpartition("$")[2]


def misfits(value: Any, shape: Shape, at: str = "") -> Iterator[str]:
    if value == rpc.UNKNOWN:
        return
    if isinstance(shape, dict) and isinstance(value, dict):
        for key in value.keys() - {key.rstrip("?") for key in shape}:
            yield f"{at}{key}: invalid or unknown key"
        for key, inner in shape.items():
            if (given := value.get(name := key.rstrip("?"))) is not None:
                yield from misfits(given, inner, f"{at}{name}.")
            elif name == key:
                yield f"{at}{name}: required, and missing"
    elif isinstance(shape, list) and isinstance(value, list):
        for item in value:
            yield from misfits(item, shape[0], at)
    elif not isinstance(shape, type) or not isinstance(value, shape):
        expected = shape if isinstance(shape, type) else type(shape)
        yield f"{at.rstrip('.')}: expected {expected.__name__}, got {type(value).__name__}"


@dataclass(frozen=True)
class Resource:
    inputs: Shape
    create: Callable[[Document], tuple[str, Document]]
    """Returns the ID and the outputs that are not inputs."""
    replaced_by: tuple[str, ...] = ()
    """The dotted paths of the inputs whose change replaces the resource."""
    update: Callable[[str, Document, Document], Document] = lambda *_: {}
    """Takes the ID, the old outputs and the new inputs. Returns the outputs that changed."""
    delete: Callable[[str, Document], None] = lambda *_: None
    exists: Callable[[str, Document], bool] = lambda *_: True
    reread: Callable[[Document], Document] = lambda inputs: inputs
    """Takes the inputs, with secrets still marked. Returns the inputs that a refresh finds."""
    imported: Callable[[str], tuple[str, Document, Document]] | None = None
    """Takes the user's import ID. Returns the resource's ID, inputs and outputs."""
    is_due: Callable[[Document], bool] = lambda _: False
    """Whether these outputs need an update with no change of inputs."""
    recomputed: tuple[str, ...] = ()
    """Outputs that are unknown in the preview of an update."""
    previewed: Callable[[Document], Document] = lambda _: {}
    """Takes the old outputs. Returns those that the preview of an update keeps."""
    delete_first: bool = False


@dataclass(frozen=True)
class Function:
    arguments: Shape
    call: Callable[[Document], Document]


@dataclass
class Plugin:
    """One configured provider."""

    resources: Mapping[str, Resource] = field(default_factory=dict)
    functions: Mapping[str, Function] = field(default_factory=dict)

    def configure(self, settings: Document) -> None:
        return None

    def replaced_by(self, olds: Document, news: Document) -> list[str]:
        """The changed provider settings that force all its resources to be replaced."""
        return []

    @property
    def skips_everything(self) -> bool:
        """Whether the provider keeps each resource as in the state, whatever the program asks."""
        return False

    def resource(self, token: str) -> Resource | None:
        return self.resources.get(token)


@dataclass
class WithToken(Plugin):
    setting: str = ""
    token: str = ""

    def configure(self, settings: Document) -> None:
        if settings.get(self.setting) != self.token:
            raise Refusal("401 Invalid authentication token")
