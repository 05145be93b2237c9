"""A talhelper project as it was read, with what the user must be told about its import."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from talos_stack.cli.stack_writing.reading import documents_in, read_text
from talos_stack.cli.talhelper import talconfig
from talos_stack.cli.talhelper.secrets import Secrets, Source
from talos_stack.cli.talhelper.variables import ENV_FILES, Variables

# What talhelper uses where `talosVersion` is left out.
_DEFAULT_TALOS = "v1.13.9"
_SECRET_FILES = ("talsecret.sops.yml", "talsecret.yml", "talsecret.sops.yaml", "talsecret.yaml")
_CLUSTER_SETTINGS = (
    *("clusterName", "talosVersion", "kubernetesVersion", "endpoint", "domain"),
    *("clusterPodNets", "clusterSvcNets", "imageFactory"),
)
_NODE_SETTINGS = (
    *("hostname", "ipAddress", "controlPlane", "installDisk", "installDiskSelector"),
    *("nameservers", "nodeTaints", "talosImageURL", "schematic", "machineSpec"),
)


class Project:
    def __init__(self, path: Path, env_files: Sequence[Path] = ()) -> None:
        self.folder = path.parent
        self.secrets = Secrets()
        self.not_carried: dict[str, None] = {}
        self.changed: dict[str, None] = {}
        text = read_text(path, "the talconfig")
        self.variables = Variables(env_files or self._existing(ENV_FILES), self.secrets)
        # Parse the text before substitution too, so that an error names the user's own line.
        documents_in(text, path.name)
        documents = documents_in(self.variables.substitute(text, path.name), path.name)
        self.config = talconfig.validated(self._revealed(next(iter(documents), {})), path.name)
        self.talos_version = "v" + (self.config.talos_version or _DEFAULT_TALOS).removeprefix("v")
        self.secret_file = next(iter(self._existing(_SECRET_FILES)), None)
        for key in self.config.unknown_keys():
            self.leave_out(re.sub(r"\[\d+\]", "[]", key), "talhelper ignores it too.")

    def leave_out(self, what: str, why: str) -> None:
        self.not_carried[f"{what}: {why}"] = None

    def note(self, change: str) -> None:
        self.changed[change] = None

    def file(self, reference: str) -> Path:
        return self.folder / reference.removeprefix("@").strip()

    def content(self, value: str, key: str, substitute: bool) -> str:
        """The content of a machine file or an inline manifest, which may be `@file`."""
        if not value.startswith("@"):
            return value
        file = self.file(value)
        text = read_text(file, key)
        if is_encrypted(text):
            return self.secrets.mark(file.name.partition(".")[0], Source(file))
        return self.variables.substitute(text, file.name) if substitute else text

    def _existing(self, names: Sequence[str]) -> list[Path]:
        return [self.folder / name for name in names if (self.folder / name).exists()]

    def _revealed(self, document: Any) -> Any:
        if not isinstance(document, dict):
            return document
        self._reveal(document, _CLUSTER_SETTINGS, "")
        groups = {name: document.get(name) for name in ("controlPlane", "worker")}
        for key, group in (groups | _items(document, "nodes")).items():
            if isinstance(group, dict):
                self._reveal(group, _NODE_SETTINGS, f"{key}.")
                for inner, device in _items(group, "networkInterfaces").items():
                    self._reveal(device, sorted(device.keys() - {"wireguard"}), f"{key}.{inner}.")
        return document

    def _reveal(self, section: dict[str, Any], keys: Sequence[str], path: str) -> None:
        for key in keys:
            if key in section:
                section[key] = self.secrets.reveal(section[key], path + key)


def is_encrypted(text: str) -> bool:
    return bool(re.search(r'\b(sops_)?mac"?\s*[:=]\s*"?ENC\[', text))


def _items(section: dict[str, Any], key: str) -> dict[str, dict[str, Any]]:
    items = section[key] if isinstance(section.get(key), list) else []
    return {f"{key}[{index}]": item for index, item in enumerate(items) if isinstance(item, dict)}
