"""What a stack's state holds, read before the program registers its first resource."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from talos_stack.common.documents import Document
from talos_stack.lifecycle import stored
from talos_stack.lifecycle.generations import Generations
from talos_stack.lifecycle.packing import unpack
from talos_stack.lifecycle.recovery.restore import ABANDON, Restore
from talos_stack.lifecycle.state import Record
from talos_stack.render.generator import Generator

_OUR_SECRETS = "TalosCluster$talos:machine/secrets:Secrets::"
TALOS_CLUSTER = "talos-stack:talos:TalosCluster"
DYNAMIC = "pulumi-python:dynamic/talos-stack:"


@dataclass(frozen=True)
class History:
    resources: Mapping[str, Document] = field(default_factory=dict, repr=False)
    """Each resource's outputs by its URN, with the secrets in clear text."""
    prefix: str = ""
    """What the names of one cluster's resources start with. Lookups leave it out."""

    def of_cluster(self, name: str, prefix: str = "") -> "History":
        """A cluster keeps the prefix that it was created with, even if its component is renamed."""
        owners = {
            resource.removesuffix(own_name): outputs["name"]
            for kind, own_name in (("DataGuard", "data"), ("Intent", "intent"))
            for resource, outputs in self.every(DYNAMIC + kind).items()
            if "name" in outputs
        }
        former = (old_prefix for old_prefix, owner in owners.items() if owner == name)
        return replace(self, prefix=prefix if prefix in owners else next(former, prefix))

    @cached_property
    def _by_type(self) -> dict[str, dict[str, Document]]:
        by_type: dict[str, dict[str, Document]] = {}
        for urn, outputs in self.resources.items():
            _, _, types, name = urn.split("::", 3)
            if name.startswith(self.prefix):
                kind = types.rpartition("$")[2]
                by_type.setdefault(kind, {})[name.removeprefix(self.prefix)] = outputs
        return by_type

    def every(self, resource_type: str) -> dict[str, Document]:
        """The outputs of each resource of this type, by the resource's name."""
        return self._by_type.get(resource_type, {})

    def dynamic(self, kind: str, name: str) -> Document | None:
        """One of our dynamic resources, of which a cluster has one."""
        return self.every(DYNAMIC + kind).get(name)

    @property
    def roster(self) -> Document:
        return self.dynamic("Roster", "roster") or {}

    @property
    def roster_urn(self) -> str:
        end = f"{DYNAMIC}Roster::{self.prefix}roster"
        return next((urn for urn in self.resources if urn.endswith(end)), "")

    @cached_property
    def releases(self) -> dict[str, Document]:
        """The outputs of each Helm release, by `namespace/name`."""
        releases = (
            outputs
            for urn, outputs in self.resources.items()
            if urn.endswith(f":Release::{self.prefix}{outputs.get('name')}")
        )
        return {
            f"{release.get('namespace')}/{release.get('name')}": release for release in releases
        }

    @cached_property
    def generations(self) -> Generations:
        ours = re.compile(re.escape(f"{_OUR_SECRETS}{self.prefix}secrets") + r"(?:-(\d+))?$")
        by_generation = {
            int(match[1] or 0): secrets
            for urn, outputs in self.resources.items()
            if (match := ours.search(urn)) and (secrets := outputs.get("machineSecrets"))
        }
        reached = stored.state_in(self.roster).ca_generation if self.roster else None
        first = by_generation.pop(0, None)
        return Generations(first, by_generation, reached)

    @property
    def was_taken_over(self) -> bool:
        """The provider records this version for keys that it has imported, and we never give it."""
        secrets = self.every("talos:machine/secrets:Secrets").get("secrets", {})
        return secrets.get("talosVersion") == "v1.3"

    @cached_property
    def generator(self) -> Generator:
        """A generator that reuses what earlier runs have generated."""
        saved: dict[str, str] = {}
        # Every cluster's outputs are read, since the component may have been renamed.
        for urn, outputs in self.resources.items():
            if f"{TALOS_CLUSTER}::" in urn:
                saved |= unpack(outputs.get("generated") or {})
        return Generator(saved, self.roster.get("configurations"))

    @property
    def receipt(self) -> Document:
        return self.dynamic("Receipt", "receipt") or {}

    @property
    def last_restore(self) -> Restore | None:
        text = (self.dynamic("Intent", "intent") or {}).get("restore")
        return Restore.from_text(text) if text else None

    @property
    def unfinished_restore(self) -> Restore | None:
        last = None if os.environ.get(ABANDON) else self.last_restore
        return last if last and last.id != self.receipt.get("restored") else None

    @cached_property
    def record(self) -> Record:
        record = stored.record_of(self.roster or None, self.dynamic("Intent", "intent"))
        if record.state and record.state.format == 1:
            values = {name: release.get("values") or {} for name, release in self.releases.items()}
            record = replace(record, state=stored.with_stores(record.state, values))
        return replace(record, rotating_to=self.generations.unfinished)
