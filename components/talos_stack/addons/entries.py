"""What the user's own releases and manifests share: their place in the order."""

from collections.abc import Iterator, Sequence

from talos_stack.settings.problems import Problem, suggest
from talos_stack.settings.registry import ENTRIES
from talos_stack.settings.stack import StackSettings


def keys_named(stack: StackSettings, name: str, but: str) -> list[str]:
    """A bare name stands for the release and the manifest of that name, or else for an add-on."""
    own = [f"{section}.{name}" for section in ENTRIES if name in getattr(stack, section)]
    return [key for key in own if key != but] or own or [name]


def installed_before(
    stack: StackSettings, key: str, names: Sequence[str], foundation: bool = False
) -> tuple[str, ...]:
    named = (other for name in names for other in keys_named(stack, name, but=key))
    if foundation:
        addons = ((name, addon) for name, addon in stack.platform.items() if "." not in name)
        return *(name for name, addon in addons if addon.needs(stack).foundation), *named
    return "gateway", "metadataShield", *stack.storage_classes.values(), *named


def unknown_names(stack: StackSettings, setting: str, names: Sequence[str]) -> Iterator[Problem]:
    for name in names:
        if keys_named(stack, name, but="")[0] not in stack.platform:
            others = (key for key in stack.platform if key != setting.rpartition(".")[0])
            fix = suggest(name, [key.rpartition(".")[2] for key in others])
            yield Problem(setting, name, "is not a release, manifest or add-on of this stack", fix)
