"""What the audits learn from the state, so that they know as much when a plugin is real."""

import json
import re
from collections.abc import Iterator

from talos_stack.common.documents import Document, dig, mappings_in
from talos_stack.common.manifests import Ref
from talos_stack.rehearsal.lab import Lab
from talos_stack.rehearsal.plugins.model import revealed

# By a resource's package: the keys, at any depth of its outputs, that hold a secret.
_SECRET_KEYS = {
    "command": ("privateKey",),
    "pulumi-python": ("identity", "secret"),
    "random": ("base64", "result"),
    "talos": ("key", "secret", "token", "clientKey", "bootstrapToken", "secretboxEncryptionSecret"),
}


def learn_from_state(lab: Lab) -> None:
    state = revealed(json.loads(lab.pulumi("stack", "export", "--show-secrets")))
    resources = state["deployment"].get("resources", ())
    if "kubernetes" in lab.real_plugins:
        made = [one["inputs"] for one in resources if one["type"].startswith("kubernetes:")]
        lab.cluster.objects = {Ref.of(one): one for one in made if "kind" in one}
    lab.handed_out.update(secret for one in resources for secret in _secrets_of(one) if secret)


def _secrets_of(resource: Document) -> Iterator[str]:
    keys = _SECRET_KEYS.get(resource["type"].partition(":")[0], ())
    for mapping in mappings_in(resource.get("outputs")):
        yield from (mapping[key] for key in keys if isinstance(mapping.get(key), str))
    yield from re.findall(r"client-key-data: (\S+)", dig(resource, "outputs.kubeconfigRaw", ""))
    # Shorter ones are names, which may well stand elsewhere.
    values = dig(resource, "inputs.stringData", {}).values()
    yield from (one for one in values if re.fullmatch(r"[\w+/=]{40,}", one))
