"""The one place where a rendering's references become Pulumi's Outputs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pulumi

from talos_stack.references import Computed, Pending, references_in, resolve
from talos_stack.runtime.secrets import Secrets


@dataclass(frozen=True)
class Resolver:
    addresses: Mapping[str, pulumi.Input[str]]
    secrets: Secrets
    facts: Mapping[str, pulumi.Input[Any]] = field(default_factory=dict)
    generated: dict[str, pulumi.Output[str]] = field(default_factory=dict)
    """The generated secrets, filled in as add-ons create their Secrets."""

    def resolve(
        self, value: Any, machine: Mapping[str, pulumi.Input[Any]] | None = None
    ) -> pulumi.Output[Any]:
        """One Output for the whole value. It is secret if any part of it is."""
        sources: dict[str, Mapping[str, Any]] = {
            "address": self.addresses,
            "machine": machine or {},
            "secret": self.secrets,
            "fact": self.facts,
            "generated": self.generated,
        }
        references = list(dict.fromkeys(references_in(value)))
        for reference in references:
            if reference.name not in sources[reference.kind]:
                raise pulumi.RunError(
                    f"The stack needs the {reference.kind} value `{reference.name}`, which "
                    "nothing gives. Fix: see docs/components.md for where each kind of value comes "
                    "from."
                )
        resolved = pulumi.Output.from_input(
            [sources[reference.kind][reference.name] for reference in references]
        )
        return resolved.apply(
            lambda values: resolve(value, dict(zip(references, values, strict=True)))
        )

    def inputs(self, value: Any) -> Any:
        """The same value with an Output for each reference, so that a preview shows the rest."""
        if isinstance(value, Pending | Computed):
            return self.resolve(value)
        if isinstance(value, Mapping):
            return {key: self.inputs(inner) for key, inner in value.items()}
        return [self.inputs(item) for item in value] if isinstance(value, list | tuple) else value
