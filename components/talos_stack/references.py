"""Values that are not known until `up`, such as a reserved address or a secret."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

MACHINE_ID = "machineId"
"""The fact that holds a `Machine`'s `id`."""
MACHINE_ANNOTATION = "talos-stack/machine"
"""It has that `id` in a node's configuration, and so shows which machine has answered."""


@dataclass(frozen=True)
class Reference:
    kind: Literal["address", "secret", "generated", "machine", "fact"]
    """`machine` is what a site has learnt of one node, and `fact` any other result of a run."""
    name: str
    placeholder: Any = field(default="", compare=False)
    """What `check` and `render` use instead. It has the form of the real value."""

    def __str__(self) -> str:
        return f"${{{self.kind}:{self.name}}}"


class Pending(str):
    """Text with references in it. Until it is resolved, it reads as `${secret:NAME}` does."""

    parts: tuple[str | Reference, ...]

    def __new__(cls, *parts: str | Reference) -> Self:
        self = super().__new__(cls, "".join(map(str, parts)))
        self.parts = tuple(
            inner for part in parts for inner in getattr(part, "parts", (part,)) if inner != ""
        )
        return self


class Computed:
    """The result of a pure function whose arguments hold references."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.function, self.arguments = function, arguments


def secret_of(key: str) -> Pending:
    """A secret of the stack's configuration."""
    return Pending(Reference("secret", key, f"placeholder-{key}"))


def fact(name: str, placeholder: Any = None) -> Pending:
    return Pending(Reference("fact", name, placeholder or f"placeholder-{name}"))


def address_of(purpose: str) -> Pending:
    """The address that a site will reserve. Each placeholder is a documentation address."""
    number = 1 + sum(purpose.encode()) % 250
    return Pending(Reference("address", purpose, f"203.0.113.{number}"))


def references_in(value: Any) -> Iterator[Reference]:
    if isinstance(value, Pending):
        yield from (part for part in value.parts if isinstance(part, Reference))
    elif isinstance(value, Computed):
        yield from references_in(value.arguments)
    elif isinstance(value, dict | list | tuple):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from references_in(inner)


def resolve(value: Any, values: Mapping[Reference, Any]) -> Any:
    """A copy with each reference replaced by its value or, where none is known, its placeholder."""
    if isinstance(value, Pending):
        parts = [
            values.get(part, part.placeholder) if isinstance(part, Reference) else part
            for part in value.parts
        ]
        # A reference that stands alone may be to a list or a mapping.
        return parts[0] if len(parts) == 1 else "".join(map(str, parts))
    if isinstance(value, Computed):
        return value.function(*resolve(value.arguments, values))
    if isinstance(value, dict):
        return {key: resolve(inner, values) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [resolve(inner, values) for inner in value]
    return value
