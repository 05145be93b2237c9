"""The one generator of machine configurations, for every command and every kind of node.

A configuration is its role's *base* with the node's patches. `talosctl` makes each base, and each
distinct configuration. Nodes that differ only in names and addresses share one call. What
`talosctl` may not know is added `afterwards`.
"""

import hashlib
import json
import threading
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from functools import cache, cached_property, partial
from typing import Any, TypeVar

from talos_stack.clients.talos import offline
from talos_stack.common.documents import load_all
from talos_stack.render import afterwards
from talos_stack.render.differences import differences
from talos_stack.render.templates import Template, parse
from talos_stack.settings.stack import StackSettings

Made = TypeVar("Made")

# Each node's patches name its own image. The default image differs between `talosctl` releases, so
# the base keeps the image that the states of earlier talos-stack releases hold.
_STOCK_INSTALLER = "ghcr.io/siderolabs/installer:v1.13.0"


class Generator:
    """Threads may share a generator. Its methods raise `CallFailed` if `talosctl` refuses."""

    def __init__(
        self, saved: Mapping[str, str] | None = None, sent: Mapping[str, str] | None = None
    ) -> None:
        """`saved` is an earlier run's `to_save`, and `sent` has the roster's base for each role.

        With these, a stack that has not changed needs no `talosctl`, and so another release of
        `talosctl` cannot change it.
        """
        self._saved, self._sent = saved or {}, sent or {}
        self._kept: dict[str, str] = {}
        self._made: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.Lock] = {}
        self._parse, self._divided = cache(parse), cache(afterwards.divided)

    @cached_property
    def throw_away_keys(self) -> str:
        return offline.throw_away_secrets()

    def base(
        self, stack: StackSettings, role: str, endpoint: str, keys: str, patches: Sequence[str]
    ) -> str:
        """What all nodes of a role share. `keys` is a `secrets.yaml`."""
        options = {
            "talos_version": stack.cluster.contract_of_fields,
            "kubernetes_version": str(stack.cluster.kubernetes_version).removeprefix("v"),
            "install_image": _STOCK_INSTALLER,
        }

        def generate() -> str:
            parts = list(map(self._divided, patches))
            early = _for_talosctl(parts)
            text = offline.generate(stack.name, endpoint, role, keys, early, **options)
            text = afterwards.completed(text, parts)
            if stack.cluster.has_documents:
                text = afterwards.IN_DOCUMENTS + text
            sent = self._sent.get(role)
            # Another release of Talos may have spelt the same base in another way.
            return sent if sent and not differences(sent, text) else text

        return self._saved_or_made(
            [stack.name, endpoint, role, load_all(keys), patches, options], generate
        )

    def configuration(self, base: str, patches: Sequence[str]) -> str:
        """A node's whole configuration."""
        parts = [self._divided(text) for text in (base, *patches)]
        moved = afterwards.kinds_to_move(base, parts)
        return afterwards.completed(self.by_talosctl(base, patches), parts, moved)

    def by_talosctl(self, base: str, patches: Sequence[str]) -> str:
        """The part of a node's configuration that the `talosctl` at hand can make and check."""
        base = self._divided(base).for_talosctl
        patches = _for_talosctl(map(self._divided, patches))
        parsed = [self._parse(patch) for patch in patches]
        values = [value for patch in parsed for value in patch.values]
        likeness: Hashable = base, *(patch.shape for patch in parsed)

        def assemble() -> Template:
            return Template.of(base, patches, offline.assemble(base, patches))

        while misfits := (template := self._make_once(likeness, assemble)).misfits(values):
            # The template does not fit, so the node shares one only with nodes of equal values.
            likeness = likeness, *misfits.items()
        return template.filled(values)

    def saved_configuration(self, base: str, patches: Sequence[str]) -> str:
        """Like `configuration`, for a resource's input, whose text must stay exactly the same."""
        return self._saved_or_made([base, patches], partial(self.configuration, base, patches))

    def to_save(self, texts: Collection[str]) -> dict[str, str]:
        """These bases and saved configurations, each by a digest of all that it was made from."""
        return {digest: text for digest, text in sorted(self._kept.items()) if text in texts}

    def _saved_or_made(self, sources: object, make: Callable[[], str]) -> str:
        digest = hashlib.sha256(json.dumps(sources, sort_keys=True).encode()).hexdigest()
        text = self._kept[digest] = self._saved.get(digest) or self._make_once(digest, make)
        return text

    def _make_once(self, key: Hashable, make: Callable[[], Made]) -> Made:
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._made:
                self._made[key] = make()
        made: Made = self._made[key]
        return made


def _for_talosctl(parts: Iterable[afterwards.Divided]) -> list[str]:
    return [part.for_talosctl for part in parts if part.for_talosctl]
