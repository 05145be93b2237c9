"""The shell that our dynamic resources and their providers share.

State names each provider by its module and class, and `destroy` loads it by that name. A provider
therefore holds no attributes, and one that moves needs a line in `common/former_modules.py`.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from pulumi import ResourceOptions, dynamic

from talos_stack.common.errors import StackError

Props = dict[str, Any]
_PICKLE = "__provider"


class Provider(dynamic.ResourceProvider):
    """Subclasses say how to bring a thing about, remove it and look at it."""

    serialize_as_secret_always = False
    replaced_by: ClassVar[tuple[str, ...]] = ()
    computed: ClassVar[tuple[str, ...]] = ()
    """Outputs that are not inputs."""
    ignored: ClassVar[tuple[str, ...]] = ()
    """Inputs whose change alone is no reason for an update."""
    secret: ClassVar[tuple[str, ...]] = ()
    """Props that are secret as outputs too."""

    def identify(self, props: Props) -> str:
        return str(props["name"])

    def converge(self, olds: Props | None, news: Props) -> Props | None:
        """Creates or updates the resource, even after an interrupted run.

        Returns the computed outputs.
        """
        return None

    def remove(self, props: Props) -> None:
        return None

    def observe(self, props: Props) -> Props | None:
        """The props as they are in the world, or None when the thing is gone."""
        return props

    def diff(self, _id: str, _olds: Props, _news: Props) -> dynamic.DiffResult:
        keys = (_olds.keys() | _news.keys()) - {_PICKLE, *self.computed, *self.ignored}
        changed = {key for key in keys if _olds.get(key) != _news.get(key)}
        replaces = sorted(changed.intersection(self.replaced_by))
        return dynamic.DiffResult(bool(changed), replaces, delete_before_replace=True)

    def create(self, props: Props) -> dynamic.CreateResult:
        with _plain_errors():
            return dynamic.CreateResult(
                self.identify(props), props | (self.converge(None, props) or {})
            )

    def update(self, _id: str, _olds: Props, _news: Props) -> dynamic.UpdateResult:
        with _plain_errors():
            return dynamic.UpdateResult(_news | (self.converge(_olds, _news) or {}))

    def delete(self, _id: str, _props: Props) -> None:
        with _plain_errors():
            self.remove(_props)

    def read(self, id_: str, props: Props) -> dynamic.ReadResult:
        with _plain_errors():
            observed = self.observe(props)
        return dynamic.ReadResult("", {}) if observed is None else dynamic.ReadResult(id_, observed)


class Resource(dynamic.Resource):
    """A subclass gives the name of its type in the state, and its provider."""

    _made_by: ClassVar[type[Provider]]

    def __init_subclass__(cls, name: str, provider: type[Provider]) -> None:
        super().__init_subclass__(module="talos-stack", name=name)
        cls._made_by = provider

    def __init__(self, name: str, props: Props, opts: ResourceOptions) -> None:
        secret = [key for key in self._made_by.secret if key in props]
        opts = opts.merge(ResourceOptions(additional_secret_outputs=secret))
        super().__init__(self._made_by(), name, dict(props), opts)


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except StackError as error:
        # Pulumi prints whatever `traceback` makes of an error. This leaves the message alone.
        sys.tracebacklimit = 0
        raise StackError(str(error)) from None
