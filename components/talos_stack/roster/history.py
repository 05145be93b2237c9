"""What a stack's state holds, read before the program registers its first resource."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from talos_stack import engine
from talos_stack.documents import Document, dig
from talos_stack.roster import stored
from talos_stack.roster.generations import Generations
from talos_stack.roster.state import Record

_OUR_SECRETS = "TalosCluster$talos:machine/secrets:Secrets::"
_DYNAMIC = "pulumi-python:dynamic/talos-stack:"


@dataclass(frozen=True)
class History:
    resources: Mapping[str, Document] = field(default_factory=dict, repr=False)
    """Each resource's outputs by its URN, with the secrets in clear text."""
    prefix: str = ""
    """What the names of one cluster's resources start with. Lookups leave it out."""

    @classmethod
    def of_this_stack(cls) -> "History":
        import pulumi

        stack, organization = pulumi.get_stack(), pulumi.get_organization()
        # A backend of one's own has no organizations, and its older layout no projects either.
        is_own_backend = organization == "organization"
        name = stack if is_own_backend else f"{organization}/{pulumi.get_project()}/{stack}"
        if is_own_backend and _has_no_deployment(name):
            return cls()
        # The engine's own function, which needs no resource and so works with `--target` too.
        found = dig(_ask_engine("readStackResourceOutputs", stackName=name), "outputs", {})
        return cls({urn: one.get("outputs") or {} for urn, one in found.items()})

    @classmethod
    def of_export(cls, resources: Iterable[Document]) -> "History":
        """From `pulumi stack export --show-secrets`."""
        alive = (one for one in resources if not one.get("delete"))
        return cls({one["urn"]: _revealed(one.get("outputs") or {}) for one in alive})

    def of_cluster(self, name: str, prefix: str = "") -> "History":
        """A cluster keeps the prefix that it was made with, also if its component is renamed."""
        owners = {
            resource.removesuffix(own_name): outputs["name"]
            for kind, own_name in (("DataGuard", "data"), ("Intent", "intent"))
            for resource, outputs in self.every(_DYNAMIC + kind).items()
            if "name" in outputs
        }
        former = (one for one, owner in owners.items() if owner == name)
        return replace(self, prefix=prefix if prefix in owners else next(former, prefix))

    @cached_property
    def _by_type(self) -> dict[str, dict[str, Document]]:
        found: dict[str, dict[str, Document]] = {}
        for urn, outputs in self.resources.items():
            _, _, types, name = urn.split("::", 3)
            if name.startswith(self.prefix):
                kind = types.rpartition("$")[2]
                found.setdefault(kind, {})[name.removeprefix(self.prefix)] = outputs
        return found

    def every(self, resource_type: str) -> dict[str, Document]:
        """By name."""
        return self._by_type.get(resource_type, {})

    def dynamic(self, kind: str, name: str) -> Document | None:
        """One of our dynamic resources, of which a cluster has one."""
        return self.every(_DYNAMIC + kind).get(name)

    @property
    def roster(self) -> Document:
        return self.dynamic("Roster", "roster") or {}

    @cached_property
    def releases(self) -> dict[str, Document]:
        """By namespace and name."""
        found = (
            outputs
            for urn, outputs in self.resources.items()
            if urn.endswith(f":Release::{self.prefix}{outputs.get('name')}")
        )
        return {f"{one.get('namespace')}/{one.get('name')}": one for one in found}

    @cached_property
    def generations(self) -> Generations:
        ours = re.compile(re.escape(f"{_OUR_SECRETS}{self.prefix}secrets") + r"(?:-(\d+))?$")
        found = {
            int(match[1] or 0): secrets
            for urn, outputs in self.resources.items()
            if (match := ours.search(urn)) and (secrets := outputs.get("machineSecrets"))
        }
        reached = stored.state_in(self.roster).ca_generation if self.roster else None
        first = found.pop(0, None)
        return Generations(first, found, reached)

    @cached_property
    def record(self) -> Record:
        record = stored.record_of(self.roster or None, self.dynamic("Intent", "intent"))
        if record.state and record.state.format == 1:
            values = {name: one.get("values") or {} for name, one in self.releases.items()}
            record = replace(record, state=stored.with_stores(record.state, values))
        return replace(record, rotating_to=self.generations.unfinished)


def _ask_engine(function: str, **arguments: str) -> Any:
    import pulumi

    from talos_stack.waiting import NotYet, wait_for

    def ask() -> Any:
        try:
            return pulumi.runtime.invoke(f"pulumi:pulumi:{function}", arguments).value
        except Exception as error:
            # The engine may be writing the state at this very moment.
            if "failed to load checkpoint" in str(error):
                raise NotYet(str(error)) from None
            raise

    return wait_for("the engine to read this stack's state", ask, 10)


def _has_no_deployment(stack: str) -> bool:
    """The engine crashes when it is asked for the resources of such a stack."""
    answer = _ask_engine("readStackOutputs", name=stack)
    # Only the engine repeats the name. A program under mocks has no backend to ask.
    if not dig(answer, "name") or dig(answer, "outputs"):
        return False
    # A first run that failed leaves resources, and no outputs.
    exported = json.loads(engine.pulumi("stack", "export", "--stack", stack))
    return not dig(exported, "deployment.resources")


def _revealed(value: Any) -> Any:
    if isinstance(value, dict) and "plaintext" in value and len(value) == 2:
        return _revealed(json.loads(value["plaintext"]))
    if isinstance(value, dict):
        return {key: _revealed(inner) for key, inner in value.items()}
    return [_revealed(item) for item in value] if isinstance(value, list) else value
