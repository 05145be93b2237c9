"""A scratch copy of the user's project, with nothing in it that leads to anything real."""

import re
import shutil
import sys
from ipaddress import IPv4Network
from pathlib import Path

import yaml

from talos_stack.clients import stack_config
from talos_stack.common.documents import dump, load_all
from talos_stack.common.errors import StackError
from talos_stack.common.yaml_parsing import compose_all
from talos_stack.settings import stack_file
from talos_stack.settings.local_paths import files_in, path_in
from talos_stack.settings.networks import is_dns_name
from talos_stack.settings.pulumi_yaml import PulumiResolver, local_paths
from talos_stack.settings.stack import StackSettings, full_key

_LEFT_OUT = shutil.ignore_patterns(
    *(".*", "node_modules", "__pycache__", "Pulumi.*.yaml"),
    *("kubeconfig", "talosconfig", "secrets.yaml", "*.snap.age"),
)
_NO_SUBNET = IPv4Network("198.18.0.0/16")


def _left_out(folder: str, names: list[str]) -> set[str]:
    environments = {name for name in names if Path(folder, name, "pyvenv.cfg").exists()}
    return _LEFT_OUT(folder, names) | environments


class _Writer(PulumiResolver, yaml.SafeDumper):
    yaml_implicit_resolvers = PulumiResolver.yaml_implicit_resolvers


class Project:
    def __init__(self, source: Path, stack: str, folder: Path, node_timeout: int) -> None:
        if not (source / "Pulumi.yaml").is_file():
            raise StackError("There is no Pulumi.yaml here. Run this in the project's folder.")
        self.folder = folder
        self.file = stack_file.path_of(stack, folder)
        original = stack_file.path_of(stack, source)
        self._settings = stack_config.read_file(original).settings
        self._read = b""
        self.secret_keys = stack_config.config_of(original).secret_keys
        """The secrets that the user's stack has. Their values never enter the lab."""

        shutil.copytree(
            source, folder, ignore=_left_out, dirs_exist_ok=True, ignore_dangling_symlinks=True
        )
        project = load_all((source / "Pulumi.yaml").read_text(encoding="utf-8-sig"))[0]
        for leading_outside in ("backend", "plugins", "stackConfigDir"):
            project.pop(leading_outside, None)
        project["runtime"] = {"name": "python", "options": {"virtualenv": sys.prefix}}
        (folder / "Pulumi.yaml").write_text(dump(project))
        self.file.write_text(self._lab_stack_file(original, node_timeout), encoding="utf-8")

    def settings(self) -> StackSettings:
        """The stack file as it is now or, while it is invalid, as it last was valid."""
        if (text := self.file.read_bytes()) != self._read:
            try:
                self._settings = stack_file.read_file(self.file).settings
            except StackError:
                return self._settings
            self._read = text
        return self._settings

    def _lab_stack_file(self, original: Path, node_timeout: int) -> str:
        """Edits YAML nodes, so that Pulumi still reads each value as the user typed it."""
        root = stack_file.with_inherited(original, stack_config.merged)
        root.value = [(key, value) for key, value in root.value if key.value == "config"]
        config = root.value[0][1]
        config.value = [
            pair for pair in config.value if full_key(pair[0].value) not in self.secret_keys
        ]
        for key, section in config.value:
            if full_key(key.value) == full_key("cluster"):
                forced = {"allowLocalState": True, "nodeTimeout": node_timeout}
                dropped = (*forced, "importSecrets")
                section.value = [pair for pair in section.value if pair[0].value not in dropped]
                section.value += next(compose_all(dump(forced))).value
        _give_addresses(root, self._settings)
        _anchor_patch_files(root, original.parent.resolve())
        self._bring_local_paths(root, original.parent.resolve())
        return str(yaml.serialize(root, Dumper=_Writer, allow_unicode=True))

    def _bring_local_paths(self, root: yaml.Node, source: Path) -> None:
        """Copies local charts, manifests and values. Any outside the project is read in place."""
        for node in set(local_paths(root)):
            path = (source / path_in(node.value)).resolve()
            mark = "@" if node.value.strip().startswith("@") else ""
            if not path.is_relative_to(source):
                node.value = f"{mark}{path}"
                continue
            if mark:
                # The path may go through a link or a folder that the copy does not have.
                node.value = f"{mark}{path.relative_to(source)}"
            for file in files_in(path):
                copy = self.folder / file.relative_to(source)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)


def _give_addresses(root: yaml.Node, stack: StackSettings) -> None:
    """The lab resolves no names, so a node that has one gets a free address of its subnet."""
    addresses = {node.name: stack.site.addresses_of(node)[0] for node in stack.nodes}
    given: dict[str, str] = {}
    for node in (node for node in stack.nodes if is_dns_name(addresses[node.name])):
        subnets = (net for net in stack.site.subnets(node) if net.version == 4)
        hosts = map(str, next(subnets, _NO_SUBNET).hosts())
        taken = f"{yaml.serialize(root)} {' '.join(given.values())} "
        free = (host for host in hosts if not re.search(rf"{re.escape(host)}\b", taken))
        given[addresses[node.name]] = next(free)
    pending = [root]
    for holder in pending:
        for key, value in holder.value if isinstance(holder, yaml.MappingNode) else ():
            if key.value == "address" and isinstance(value, yaml.ScalarNode):
                value.value = given.get(value.value.lower().removesuffix("."), value.value)
            pending += value.value if isinstance(value, yaml.SequenceNode) else [value]


def _anchor_patch_files(node: yaml.Node, source: Path, in_patches: bool = False) -> None:
    """Points to the original of each patch file that the copy leaves out."""
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            _anchor_patch_files(value, source, key.value == "patches")
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _anchor_patch_files(item, source, in_patches)
    elif in_patches and node.value.startswith("@"):
        path = Path(node.value[1:].strip())
        if any(_LEFT_OUT("", [part]) for part in path.parts):
            node.value = f"@{source / path}"
