"""Imports whole configurations, renders the result, and compares the two with no help from it."""

import re
import shutil
import subprocess

import yaml

from support.labs import cli

# `render` makes up new keys each time.
KEYS = re.compile(
    r"(machine|cluster)\.(token|id|secret|secretboxEncryptionSecret)$"
    r"|(machine|cluster|cluster\.etcd)\.(ca|aggregatorCA|serviceAccount)\."
    r"|(DiscoveryIdentity|KubeEtcdEncryption|Kube\w+CA)Config/|.*\.issuer\.privateKey$"
)


def passes(*command, cwd):
    cwd.mkdir(parents=True, exist_ok=True)
    done = cli(*command, cwd=cwd)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def gen_config(folder, name, *flags, patches=(), role="controlplane", program="talosctl"):
    """One node's file, as `talosctl gen config` writes it. All files of a folder share keys."""
    folder.mkdir(parents=True, exist_ok=True)
    program, secrets = shutil.which(program), folder / "secrets.yaml"
    if not secrets.exists():
        subprocess.run([program, "gen", "secrets", "-o", secrets], check=True)
    command = [program, "gen", "config", "home", "https://192.0.2.10:6443", "-t", role, *flags]
    command += ["--with-secrets", secrets, "-o", folder / f"{name}.yaml", "--force"]
    command += [f"--config-patch={patch}" for patch in map(as_text, patches)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder / f"{name}.yaml"


def as_text(patch):
    return patch if isinstance(patch, str) else yaml.safe_dump(patch)


def hostname(name):
    return {"apiVersion": "v1alpha1", "kind": "HostnameConfig", "auto": "off", "hostname": name}


def fields(text):
    """Each value by its path. An empty section says nothing, and documents have no order."""
    result = {}
    for document in filter(None, yaml.load_all(text, yaml.BaseLoader)):
        title = f"{document['kind']}/{document.get('name', '')}." if "kind" in document else ""
        result |= _leaves(document, title)
    return {path: value for path, value in result.items() if not KEYS.match(path)}


def _leaves(mapping, prefix):
    for key, value in mapping.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        elif value != [] or key == "domains":
            yield prefix + key, value


def differences(before, after):
    """How the files of one folder differ from those of another, as `(node, path): (old, new)`."""
    found = {}
    for file in after.glob("*.yaml"):
        old, new = fields((before / file.name).read_text()), fields(file.read_text())
        for path in old.keys() | new.keys():
            if old.get(path) != new.get(path):
                found[file.stem, path] = old.get(path), new.get(path)
    return found


def round_trip(originals, project, *flags):
    """What the import prints, and how the configurations of its stack differ from the originals."""
    said = passes("import", originals, "-s", "moved", *flags, cwd=project)
    passes("render", "-s", "moved", "--to", "out", cwd=project)
    nodes = {file.name for file in originals.glob("*.yaml")} - {"secrets.yaml"}
    assert {file.name for file in (project / "out/nodes").iterdir()} == nodes
    return said, differences(originals, project / "out/nodes")
