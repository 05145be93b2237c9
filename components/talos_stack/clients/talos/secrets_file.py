"""A cluster's keys in the form that `talosctl` reads: its `secrets.yaml`."""

import re
import shutil
import subprocess
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from talos_stack.clients.talos.talosctl import Talosctl, attempt
from talos_stack.common.documents import Document, dig, dump, load_all, merge, nest
from talos_stack.common.errors import StackError
from talos_stack.settings.forms.older import whole_in_older_form

_ENCRYPTED = re.compile(rb'^\s*"?sops"?\s*:', re.MULTILINE)
# Where a control plane's configuration holds each entry of the file.
_PLACES = {
    "cluster.id": "cluster.id",
    "cluster.secret": "cluster.secret",
    "secrets.bootstraptoken": "cluster.token",
    "secrets.secretboxencryptionsecret": "cluster.secretboxEncryptionSecret",
    "secrets.aescbcencryptionsecret": "cluster.aescbcEncryptionSecret",
    "trustdinfo.token": "machine.token",
    "certs.etcd": "cluster.etcd.ca",
    "certs.k8s": "cluster.ca",
    "certs.k8saggregator": "cluster.aggregatorCA",
    "certs.k8sserviceaccount": "cluster.serviceAccount",
    "certs.os": "machine.ca",
}
FIELDS_OF_KEYS = tuple(_PLACES.values())


def is_plain_secrets_file(path: str) -> bool:
    """Whether the Talos provider can read the file as it is. It also reports a missing one."""
    if not Path(path).is_file():
        return True
    return not _is_encrypted(path) and bool(re.search(rb"(?i)trustdinfo", Path(path).read_bytes()))


def _is_encrypted(path: str) -> bool:
    return Path(path).is_file() and bool(_ENCRYPTED.search(Path(path).read_bytes()))


@cache
def imported_keys(path: str, control_planes: tuple[str, ...]) -> str:
    """The keys behind `cluster.importSecrets`. A talosconfig's are asked of a control plane."""
    text = _read(path)
    try:
        documents = [document for document in load_all(text) if isinstance(document, dict)]
    except yaml.YAMLError:
        documents = []
    if any("contexts" in document for document in documents):
        answers = (attempt(Talosctl(text).configuration, address) for address in control_planes)
        if not (live := next(filter(None, answers), None)):
            raise StackError(
                f"cluster.importSecrets = {path}: no control plane hands its configuration to this "
                "talosconfig.\n    Fix: check the addresses, and use one with the role os:admin."
            )
        documents = load_all(live.active)
    if any("trustdinfo" in map(str.lower, document) for document in documents):
        return text
    if keys := from_configuration(documents):
        return keys
    raise StackError(
        f"cluster.importSecrets = {path}: holds no keys of a cluster.\n    Fix: name its "
        "secrets.yaml, a control plane's configuration, or an administrator's talosconfig."
    )


def from_configuration(documents: list[Document]) -> str | None:
    """Makes a `secrets.yaml`, if the configuration is a control plane's and has its keys."""
    main = whole_in_older_form(documents)[0]
    if not all(dig(main, f"{authority}.ca.key") for authority in ("machine", "cluster.etcd")):
        return None
    found = ((entry, dig(main, field)) for entry, field in _PLACES.items())
    return dump(merge(*(nest(entry.split("."), value) for entry, value in found if value)))


def _read(path: str) -> str:
    """Reads the file, and decrypts it with the user's `sops` if it is encrypted."""
    subject = f"cluster.importSecrets = {path}"
    if not Path(path).is_file():
        fix = "give its path from the project's folder."
        raise StackError(f"{subject}: names a file that does not exist.\n    Fix: {fix}")
    if not _is_encrypted(path):
        return Path(path).read_text(encoding="utf-8-sig")
    if not shutil.which("sops"):
        what = "is encrypted, and there is no `sops` on PATH"
        raise StackError(f"{subject}: {what}.\n    Fix: install SOPS.")
    command = ["sops", "--decrypt", "--output-type", "yaml", str(Path(path).absolute())]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", stdin=subprocess.DEVNULL)
    if done.returncode:
        fix = f"give SOPS your key, so that `sops -d {path}` works in this shell."
        raise StackError(f"{subject}: cannot be decrypted.\n{done.stderr.strip()}\n    Fix: {fix}")
    return done.stdout


def from_provider(machine_secrets: Document) -> str:
    """Makes a `secrets.yaml` from the outputs of the Talos provider's `Secrets`."""

    def renamed(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return {
            "crt" if key == "cert" else key.lower(): renamed(inner)
            for key, inner in value.items()
            if inner
        }

    return dump(renamed(machine_secrets))
