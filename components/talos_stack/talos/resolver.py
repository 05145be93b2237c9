"""The one place where a rendering's references become Pulumi's Outputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pulumi

from talos_stack.references import references_in, resolve
from talos_stack.secrets import Secrets


@dataclass(frozen=True)
class Resolver:
    addresses: Mapping[str, pulumi.Output[str]]
    secrets: Secrets

    def resolve(
        self, value: Any, machine: Mapping[str, pulumi.Input[Any]] | None = None
    ) -> pulumi.Output[Any]:
        """It waits for all that it refers to, and is secret where it refers to a secret."""
        sources: dict[str, Mapping[str, Any]] = {
            "address": self.addresses,
            "machine": machine or {},
            "secret": self.secrets,
        }
        references = list(dict.fromkeys(references_in(value)))
        known = pulumi.Output.from_input([sources[one.kind][one.name] for one in references])
        return known.apply(lambda each: resolve(value, dict(zip(references, each, strict=True))))
