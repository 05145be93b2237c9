"""Renders an imported stack, and finds how each node would differ from its original."""

from collections.abc import Mapping, Sequence

from talos_stack.cli.configurations.original import Original
from talos_stack.clients.talos.secrets_file import FIELDS_OF_KEYS, from_configuration
from talos_stack.common.documents import dump
from talos_stack.common.waiting import in_parallel
from talos_stack.lifecycle.observer import compare
from talos_stack.references import Reference
from talos_stack.render.dry_run import DryRun
from talos_stack.render.generator import Generator
from talos_stack.render.nodes import Rendering
from talos_stack.settings.problems import join_names
from talos_stack.settings.stack import StackSettings


def differences_from(
    originals: Sequence[Original],
    stack: StackSettings,
    secrets: Mapping[str, str],
    generator: Generator,
) -> list[str]:
    """One line for each field, with its nodes. It names no value, since any may be a secret."""
    keys = next(filter(None, (from_configuration(node.documents) for node in originals)), None)
    rendering = Rendering(stack)
    values = {Reference("secret", name): value for name, value in secrets.items()}
    dry_run = DryRun(rendering, values, keys, generator)
    rendered = {node.node.hostname: node for node in rendering.nodes.values()}
    by_name = {name: node for node in originals if (name := node.name.lower()) in rendered}

    def differences_of(name: str) -> list[str]:
        # The factory serves one image under both names.
        theirs = dump(*by_name[name].documents).replace("/metal-installer", "/installer")
        ours = dry_run.configuration(rendered[name]).replace("/metal-installer", "/installer")
        found = compare(theirs, ours)
        return [str(each) for each in found if keys or not each.field.startswith(FIELDS_OF_KEYS)]

    nodes_by_field: dict[str, list[str]] = {}
    for name, fields in in_parallel(differences_of, by_name).items():
        for field in fields:
            nodes_by_field.setdefault(field, []).append(name)
    return [f"{field}: on {join_names(names)}" for field, names in sorted(nodes_by_field.items())]
