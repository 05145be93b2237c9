"""The state that a release wrote for each example stack. Run as a script, it adds a release."""

import gzip
import hashlib
import json
import re
import sys
from base64 import b64decode
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import yaml
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from talos_stack.rehearsal.certificates import KeyPair, is_for_clients
from talos_stack.rehearsal.lab import Lab, LabOptions
from talos_stack.rehearsal.plugins.model import revealed
from talos_stack.rehearsal.plugins.talos_secrets import client_of
from talos_stack.settings.stack_file import stacks_in

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "tests/states"
# Every secret in these states was made by the lab, and guards nothing.
PASSPHRASE = {"PULUMI_CONFIG_PASSPHRASE": "throw-away"}
# Release 0.1.0 saved no file of its secrets, so each is found in the resource that used it.
_USED_IN = {
    "hcloud:token": ("pulumi:providers:hcloud", r'"token": "(\w+)"'),
    "equinix-metal:authToken": ("pulumi:providers:equinix-metal", r'"authToken": "(\w+)"'),
    "talos-stack:tsigSecret": (":DnsRecord", r'"keyName": "homelab".*"secret": "(\w+)"'),
    "talos-stack:pdnsApiKey": (":PowerDnsZone", r'"apiKey": "(\w+)"'),
    "talos-stack:githubClientSecret": (":Secret", r"consumer_secret: \W*(\w+)"),
}


@dataclass(frozen=True)
class SavedState:
    file: Path

    def __str__(self):
        return f"{self.release}/{self.stack}"

    @property
    def release(self):
        return self.file.relative_to(FOLDER).parts[0]

    @property
    def stack(self):
        return self.file.name.removesuffix(".json.gz")

    @cached_property
    def text(self):
        return gzip.decompress(self.file.read_bytes()).decode()

    @property
    def sections(self):
        text = self.file.with_name(f"Pulumi.{self.stack}.yaml").read_text()
        config = yaml.safe_load(text)["config"]
        return {key.removeprefix("talos-stack:"): value for key, value in config.items()}

    @cached_property
    def _key(self):
        salt = json.loads(self.text)["deployment"]["secrets_providers"]["state"]["salt"]
        (passphrase,) = PASSPHRASE.values()
        salt = b64decode(salt.split(":")[1])
        return AESGCM(hashlib.pbkdf2_hmac("sha256", passphrase.encode(), salt, 1_000_000))

    @cached_property
    def resources(self):
        """Each after those that it depends on, with its secrets in clear text."""
        return _decrypted(json.loads(self.text)["deployment"]["resources"], self._key)

    def with_a_fit_client(self):
        """The text to import. The lab of 0.1.0 made a client certificate that Talos refuses.

        The real provider never did, so one like the provider's takes its place.
        """
        (keys,) = (
            resource["outputs"]
            for resource in self.resources
            if resource["type"].endswith(":Secrets")
        )
        old = [keys["clientConfiguration"][f"client{part}"] for part in ("Certificate", "Key")]
        if is_for_clients((client := KeyPair.decode(*old)).parsed):
            return self.text

        def opened(found):
            value = _decrypted({"ciphertext": found[1]}, self._key)
            return f'"plaintext": {json.dumps(json.dumps(value))}'

        new = revealed(client_of(keys["machineSecrets"], max(client.days_left, 1)))
        text = re.sub(r'"ciphertext": "(.+?)"', opened, self.text)
        return text.replace(old[0], new["clientCertificate"]).replace(old[1], new["clientKey"])

    @property
    def secrets(self):
        """Those of the stack's configuration."""
        if (file := self.file.with_name(f"{self.stack}.secrets.json")).exists():
            return json.loads(file.read_text())
        return {
            key: found[1]
            for key, (kind, pattern) in _USED_IN.items()
            for resource in self.resources
            if resource["type"].endswith(kind)
            if (found := re.search(pattern, json.dumps(resource["inputs"], sort_keys=True)))
        }


def released():
    return [SavedState(file) for file in sorted(FOLDER.glob("*/*.json.gz"))]


def _decrypted(value, key):
    if isinstance(value, dict) and "ciphertext" in value:
        nonce, data = map(b64decode, value["ciphertext"].split(":")[1:])
        return _decrypted(json.loads(key.decrypt(nonce, data, None)), key)
    if isinstance(value, dict):
        return {name: _decrypted(inner, key) for name, inner in value.items()}
    return [_decrypted(item, key) for item in value] if isinstance(value, list) else value


def save(release):
    folder = FOLDER / release
    folder.mkdir(parents=True)
    for stack in stacks_in(ROOT):
        with Lab(ROOT, stack, LabOptions(offline=True, environment=PASSPHRASE)) as lab:
            lab.pulumi("up", "--yes", "--skip-preview", "--parallel=64")
            state = gzip.compress(lab.pulumi("stack", "export").encode(), mtime=0)
        (folder / f"{stack}.json.gz").write_bytes(state)
        (folder / f"{stack}.secrets.json").write_text(json.dumps(lab.secrets, indent=2) + "\n")
        file = f"Pulumi.{stack}.yaml"
        (folder / file).write_text((ROOT / file).read_text())


if __name__ == "__main__":
    save(sys.argv[1])
