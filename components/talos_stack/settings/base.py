"""The base of every settings model."""

import ast
import inspect
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    ModelWrapValidatorHandler,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic.alias_generators import to_camel

from talos_stack.common.errors import StackError

SALVAGE = {"salvage": True}
Found = TypeVar("Found")


class Unreadable(Exception):
    """A rule asked a salvaged model for a value that was invalid."""


def while_valid(find: Callable[..., Iterable[Found]], *arguments: Any) -> Iterator[Found]:
    """Yields from `find` until it needs an invalid value, which has been reported already."""
    try:
        yield from find(*arguments)
    except Unreadable:
        return


def if_valid(read: Callable[[], Found]) -> Found | None:
    return next(while_valid(lambda: [read()]), None)


@dataclass(frozen=True)
class Secret:
    """A secret that a stack takes from Pulumi's configuration."""

    key: str
    purpose: str
    required: bool = True
    pattern: str = r"(?s).*\S.*"
    example: str = "{}"
    """A value that fits the pattern once 64 hexadecimal digits are put into it."""
    parse: Callable[[str], object] = str
    """Raises a `StackError` for a value that fits the pattern but is still unusable."""

    def fits(self, value: str) -> bool:
        try:
            self.parse(value)
        except StackError:
            return False
        return bool(re.fullmatch(self.pattern, value))


class Settings(BaseModel):
    """Frozen and strict. Keys are camelCase in a stack file and snake_case in Python.

    Validated with the context `SALVAGE`, a model keeps its valid fields and drops the rest, so
    that one bad value does not hide the rules on the others.
    """

    model_config = ConfigDict(
        alias_generator=to_camel,
        defer_build=True,
        extra="forbid",
        frozen=True,
        json_schema_extra=lambda schema, model: _describe(schema, model),
        validate_by_name=True,
    )

    # This is a slot, since a field or a private attribute would count in comparisons.
    __slots__ = ("_arguments",)

    switches: ClassVar[tuple[str, ...]] = ()
    """Keys for which `false` means the same as leaving them out."""

    @classmethod
    def expand(cls, data: Any) -> Any:
        """Turn a short form that people type into the full mapping."""
        return data

    @classmethod
    def fields_by_key(cls) -> dict[str, str]:
        """Each key of the stack file, with its field's name."""
        return {field.alias or name: name for name, field in cls.model_fields.items()}

    @classmethod
    @cache
    def meanings(cls) -> dict[str, str]:
        """Each field's docstring, parsed on demand. Pydantic would parse them at every start."""
        docstrings = {}
        for owner in reversed(cls.__mro__[: cls.__mro__.index(Settings)]):
            # A model that was made at run time has no source.
            with suppress(OSError, TypeError):
                (definition,) = ast.parse(inspect.getsource(owner)).body
                for field, text in pairwise(getattr(definition, "body", ())):
                    if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr):
                        meaning = ast.literal_eval(text.value)
                        docstrings[ast.unparse(field.target)] = " ".join(meaning.split())
        return docstrings

    @model_validator(mode="wrap")
    @classmethod
    def _read(
        cls, data: Any, handler: ModelWrapValidatorHandler[Self], info: ValidationInfo
    ) -> Self:
        data = cls.expand(data)
        if not isinstance(data, dict):
            return handler(data)
        fields = cls.fields_by_key()
        data = {
            key: value
            for key, value in data.items()
            if key not in fields or not (value is None or (value is False and key in cls.switches))
        }
        try:
            model = handler(data)
        except ValidationError:
            if info.context != SALVAGE:
                raise
            return cls._salvage(data)
        object.__setattr__(model, "_arguments", data)
        return model

    def as_given(self) -> dict[str, Any]:
        """The arguments that the model was made from. A copy has only their parsed values."""
        with suppress(AttributeError):
            return dict(object.__getattribute__(self, "_arguments"))
        return {name: getattr(self, name) for name in self.model_fields_set}

    @classmethod
    def _salvage(cls, data: dict[str, Any]) -> Self:
        given = {name: data[key] for key, name in cls.fields_by_key().items() if key in data}
        valid = {}
        for name, value in given.items():
            with suppress(ValidationError):
                valid[name] = _adapter(cls, name).validate_python(value, context=SALVAGE)
        model = cls.model_construct(**valid)
        for name in given.keys() - valid.keys():
            model.__dict__.pop(name, None)
        return model

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name in type(self).model_fields:
                raise Unreadable(name)
            return super().__getattr__(name)


def _describe(schema: dict[str, Any], model: type[Settings]) -> None:
    for key, name in model.fields_by_key().items():
        if meaning := model.meanings().get(name):
            schema["properties"][key]["description"] = meaning


@cache
def _adapter(model: type[BaseModel], name: str) -> TypeAdapter[Any]:
    field = model.model_fields[name]
    annotation: Any = Annotated[field.annotation, None, *field.metadata]
    return TypeAdapter(annotation)
