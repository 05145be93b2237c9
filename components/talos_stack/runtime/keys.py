"""The resources that hold a cluster's secrets, one for each generation of its CAs."""

from typing import Any

import pulumi
import pulumiverse_talos as talos

from talos_stack.clients.talos.secrets_file import from_provider
from talos_stack.lifecycle.generations import Generations, authorities_in, with_authorities
from talos_stack.runtime import credentials
from talos_stack.runtime.component import part
from talos_stack.runtime.dynamic import Props
from talos_stack.runtime.imported_secrets import import_id
from talos_stack.settings.stack import StackSettings


class Keys:
    machine_secrets: pulumi.Output[Any]
    """With the CAs of the generation that the stack file names."""
    rotation: Props
    """The input that holds the old and the new CAs, in a run that goes from one to the other."""

    def __init__(
        self, stack: StackSettings, generations: Generations, opts: pulumi.ResourceOptions
    ) -> None:
        cluster = stack.cluster

        def secrets(name: str, source: str | None = None) -> talos.machine.Secrets:
            # A lower version would replace the CAs.
            own = pulumi.ResourceOptions(ignore_changes=["talosVersion"], import_=source)
            return talos.machine.Secrets(
                part(opts, name), talos_version=cluster.contract_of_fields, opts=opts.merge(own)
            )

        wanted, reached = cluster.ca_generation, generations.reached or cluster.ca_generation
        self.is_rotating = wanted > reached
        first = secrets("secrets", import_id(stack, generations))
        numbers = sorted({*generations.later, *([wanted] if self.is_rotating else ())})
        later = {number: secrets(f"secrets-{number}") for number in numbers}
        self.suffix = f"-{wanted}" if wanted in later else ""
        """For the name of a resource that has to be made anew for new CAs."""

        self.client = credentials.client_configuration(later.get(wanted, first))
        founding, old, new = (
            credentials.machine_secrets(generation)
            for generation in (first, later.get(reached, first), later.get(wanted, first))
        )
        self.machine_secrets = pulumi.Output.all(founding, new).apply(
            lambda both: with_authorities(*both)
        )
        self.secrets_file = self.machine_secrets.apply(from_provider)
        """`machine_secrets` in the format that `talosctl` reads."""
        change = {"old": old.apply(authorities_in), "new": new.apply(authorities_in)}
        self.rotation = {"rotation": pulumi.Output.secret(change)} if self.is_rotating else {}
