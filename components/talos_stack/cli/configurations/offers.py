"""The running Helm releases, as lines of a stack file that would adopt them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from talos_stack.addons.install import Release
from talos_stack.cli.configurations.hiding import Hidden
from talos_stack.cli.configurations.sections import reading_of
from talos_stack.cli.stack_writing.layout import yaml_text
from talos_stack.cli.stack_writing.marks import with_references
from talos_stack.clients.kubernetes.helm_records import Revision
from talos_stack.common.documents import Document, merge, without_empty
from talos_stack.lifecycle.platform.versions import addon_of
from talos_stack.render.platform import PlatformRendering
from talos_stack.settings.pins import Chart
from talos_stack.settings.registry import ADDONS
from talos_stack.settings.stack import full_key, providers_of


class Offers(NamedTuple):
    comment: str
    """The lines for the end of the stack file, each turned off by a `#`."""
    files: dict[str, str]
    """Each release's values, by their path in the project."""
    lines: list[str]
    """What the user is told of each release."""


def offers(
    releases: Mapping[str, Revision], sections: Mapping[str, Document], stack: str, hidden: Hidden
) -> Offers:
    offered: dict[str, Document] = {"addons": {}, "releases": {}}
    files, lines = {}, []
    for path, running in sorted(releases.items()):
        namespace, name = path.split("/")
        subject = f"{path} ({running.chart_name} {running.chart_version})"
        if running.is_of_flux:
            lines.append(f"{subject}: is left to Flux, which manages it.")
            continue
        if name in offered["releases"]:
            lines.append(f"{subject}: is left out, since a stack has one release of each name.")
            continue
        file = f"values/{stack}/{name}.yaml"
        if running.values:
            files[file] = with_references(yaml_text(hidden.hide(running.values, owner=name)))
        given = without_empty(
            version=running.chart_version, values=f"@{file}" if running.values else None
        )
        if key := _addon_for(path, running, sections):
            offered["addons"][key] = given
            is_network = key in providers_of("podNetwork")
            lines.append(f"{subject}: as addons.{key}{f', with `cni: {key}`' * is_network}.")
        else:
            origin = {"chart": running.chart_name, "repository": "CHANGE", "namespace": namespace}
            offered["releases"][name] = origin | given
            lines.append(f"{subject}: as releases.{name}, once you have named its repository.")
    config = {full_key(section): entries for section, entries in offered.items() if entries}
    text = "".join(f"  # {line}\n" for line in yaml_text(config).splitlines())
    heading = "  # These releases run already. Remove the `# ` before one to have it adopted.\n"
    return Offers(heading + text if text else "", files, lines)


def _addon_for(path: str, running: Revision, sections: Mapping[str, Document]) -> str | None:
    """The add-on that would install this very release in the imported stack."""
    kind = addon_of(Chart(running.chart_name, running.chart_version))
    if not (key := next((key for key, addon in ADDONS.items() if addon is kind), None)):
        return None
    with_it = merge(_without_patches(dict(sections)), {"addons": {key: {}}})
    if key in providers_of("podNetwork"):
        with_it["cluster"]["cni"] = key
    if not (reading := reading_of(with_it)).is_valid:
        return None
    steps = PlatformRendering(reading.settings).installs[key].steps
    return key if any(isinstance(step, Release) and step.path == path for step in steps) else None


def _without_patches(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_patches(inner) for key, inner in value.items() if key != "patches"}
    return list(map(_without_patches, value)) if isinstance(value, list) else value
