"""A node's installer as talhelper names it, and the `image` setting that names the same one."""

import re

from talos_stack.cli.stack_writing.installers import image_setting
from talos_stack.cli.stack_writing.reading import refusal
from talos_stack.cli.talhelper import templates
from talos_stack.cli.talhelper.project import Project
from talos_stack.cli.talhelper.talconfig import TalconfigNode
from talos_stack.common.documents import Document, Plain, without_empty
from talos_stack.settings.images import FACTORY
from talos_stack.settings.problems import NO_VALUE, Invalid
from talos_stack.settings.schematics import normalised, schematic_id

_INSTALLER = (
    "{{.RegistryURL}}/{{.Mode}}-installer{{if .Secureboot}}-secureboot{{end}}/{{.ID}}:{{.Version}}"
)
_NOT_TEXT = {"key", "sectorSize", "includeWellKnownCertificates", "options"}


def installer(project: Project, node: TalconfigNode) -> str:
    if node.talos_image_url:
        return f"{node.talos_image_url}:{project.talos_version}"
    factory = project.config.image_factory
    fields = {
        ".RegistryURL": factory.registry_url or FACTORY,
        ".Mode": node.machine_spec.mode,
        ".Secureboot": node.machine_spec.secureboot,
        ".ID": schematic_id(_schematic(node)),
        ".Version": project.talos_version,
    }
    template = factory.installer_url_tmpl or _INSTALLER
    try:
        return templates.render(template, fields)
    except templates.Unsupported as action:
        what, fix = f"has {action}, which cannot be evaluated", "give each node a talosImageURL."
        raise refusal("imageFactory.installerURLTmpl", template, what, fix) from None


def setting(project: Project, node: TalconfigNode, reference: str) -> Document:
    schematic = _schematic(node)
    # Every overlay is for an ARM board, and talhelper needs no `arch` to name an installer.
    arch = node.machine_spec.arch or ("arm64" if "overlay" in schematic else "amd64")
    image = {} if arch == "amd64" else {"arch": arch}
    named = image_setting(reference.removesuffix(f":{project.talos_version}"))
    if "installer" in named:
        return image | named | without_empty(secureBoot=node.machine_spec.secureboot or None)
    identity = named.pop("schematic")
    if identity == schematic_id(schematic):
        return _contents(schematic) | image | named
    if node.schematic:
        project.leave_out("schematic", "an installer with another ID replaces it in talhelper too.")
    return {"schematic": identity} | image | named


def _schematic(node: TalconfigNode) -> Document:
    try:
        return dict(normalised(_typed(node.schematic, may_convert=False)))
    except Invalid as error:
        raise refusal(
            f"the schematic of {node.hostname}", NO_VALUE, error.what, error.fix
        ) from None


def _typed(value: object, may_convert: bool) -> object:
    """Gives the few fields that are not text their types, which the ID depends on."""
    if isinstance(value, dict):
        return {key: _typed(inner, may_convert or key in _NOT_TEXT) for key, inner in value.items()}
    if isinstance(value, list):
        return [_typed(inner, may_convert) for inner in value]
    if not isinstance(value, Plain):
        return value
    if may_convert and re.fullmatch(r"0x[0-9a-fA-F]+|0|[1-9][0-9]*", value):
        return int(value, 0)
    return value == "true" if may_convert and value in ("true", "false") else str(value)


def _contents(schematic: Document) -> Document:
    """The `extensions` setting is sorted, so a list in another order stays a whole schematic."""
    customization = dict(schematic.get("customization", {}))
    arguments = customization.pop("extraKernelArgs", [])
    extensions = customization.pop("systemExtensions", {}).get("officialExtensions", [])
    names = [name.removeprefix("siderolabs/") for name in extensions]
    is_sorted = extensions == [f"siderolabs/{name}" for name in sorted(set(names))]
    is_unique = len(set(arguments)) == len(arguments)
    if customization or "owner" in schematic or not is_sorted or not is_unique:
        return {"schematic": schematic}
    return without_empty(extensions=names, kernelArgs=arguments, overlay=schematic.get("overlay"))
