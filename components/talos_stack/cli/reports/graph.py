"""A stack's order, as a Mermaid flowchart."""

from collections.abc import Mapping, Sequence

from talos_stack.settings.dns import ManagedDns
from talos_stack.settings.stack import StackSettings


def order(stack: StackSettings) -> dict[str, list[str]]:
    """Maps each step to the steps that it directly waits for."""
    steps = {"Talos image": [], "Talos secrets": [], **stack.site.steps}
    if isinstance(stack.dns, ManagedDns):
        steps["DNS records"] = ["addresses", "machines"]
    steps["first configuration"] = ["Talos image", "Talos secrets", *stack.site.steps]
    steps["bootstrap and API"] = ["first configuration"]
    for key, before in stack.install_order.items():
        steps[key] = ["bootstrap and API", *before]
    if serving := [
        key
        for key, need in stack.needs.items()
        for endpoint in need.endpoints
        if endpoint.name in stack.endpoints
    ]:
        steps["routes"] = list(dict.fromkeys(["gateway", *serving]))
    return _without_implied_links(steps)


def _without_implied_links(steps: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """Drops the links that other links imply. `steps` must be in dependency order."""
    earlier: dict[str, set[str]] = {}
    direct = {}
    for step, before in steps.items():
        implied = {ancestor for other in before for ancestor in earlier[other]}
        earlier[step] = implied | set(before)
        direct[step] = [other for other in before if other not in implied]
    return direct


def mermaid(stack: StackSettings) -> str:
    steps = order(stack)
    # Steps get numbered IDs, since a name such as `end` is a keyword in Mermaid.
    ids = {step: f"s{number}" for number, step in enumerate(steps)}
    boxes = [f'{ids[step]}["{step}"]' for step in steps]
    links = [f"{ids[first]} --> {ids[step]}" for step in steps for first in steps[step]]
    return "\n    ".join(["flowchart TD", *boxes, *links]) + "\n"
