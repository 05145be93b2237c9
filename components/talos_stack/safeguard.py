"""The resources that stand between an edit or a `destroy` and a loss. State names these classes."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import pulumi

from talos_stack.component import part
from talos_stack.dynamic import Provider, Resource

# The process that runs dynamic providers loads this module, and needs no settings.
if TYPE_CHECKING:
    from talos_stack.lifecycle.history import History
    from talos_stack.settings.stack import StackSettings


class SafeguardProvider(Provider):
    pass


class Safeguard(Resource, name="Safeguard", provider=SafeguardProvider):
    """Makes a refused `destroy` delete nothing.

    With `--skip-preview`, the engine notices `protect` only on reaching the resource, by which
    time all that depends on it is gone. This one is protected and depends on everything.
    """

    def __init__(
        self,
        stack: "StackSettings",
        everything: Sequence[pulumi.Resource],
        opts: pulumi.ResourceOptions,
    ) -> None:
        guard = pulumi.ResourceOptions(
            depends_on=everything, protect=stack.cluster.deletion_protection
        )
        super().__init__(part(opts, "deletion-protection"), {"name": stack.name}, opts.merge(guard))


def lost_data(stack: "StackSettings", history: "History") -> Iterator[str]:
    """The refusals that follow from what the last run's `DataGuard` remembers."""
    guard = history.dynamic("DataGuard", "data")
    for key, data in guard["kept"].items() if guard else ():
        if key not in stack.platform:
            yield (
                f"Removing addons.{key} would destroy {data}. Fix: put it back. If you mean "
                "it, give it `destroyData: true`, run `pulumi up`, and then remove it."
            )


class DataGuardProvider(Provider):
    pass


class DataGuard(Resource, name="DataGuard", provider=DataGuardProvider):
    """Remembers which add-ons hold data, so that a stack file which has lost one is refused."""

    def __init__(self, stack: "StackSettings", opts: pulumi.ResourceOptions) -> None:
        kept = {key: data for key, addon in stack.platform.items() if (data := addon.kept_data)}
        props = {"name": stack.name, "installed": list(stack.platform), "kept": kept}
        super().__init__(part(opts, "data"), props, opts)
