"""Reads objects and secrets from the state, so that the audits also work with real plugins."""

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
        made = [
            resource["inputs"]
            for resource in resources
            if resource["type"].startswith("kubernetes:")
        ]
        lab.cluster.objects = {
            Ref.of(document): document for document in made if "kind" in document
        }
    lab.handed_out.update(
        secret for resource in resources for secret in _secrets_of(resource) if secret
    )


def _secrets_of(resource: Document) -> Iterator[str]:
    keys = _SECRET_KEYS.get(resource["type"].partition(":")[0], ())
    for mapping in mappings_in(resource.get("outputs")):
        yield from (mapping[key] for key in keys if isinstance(mapping.get(key), str))
    yield from re.findall(r"client-key-data: (\S+)", dig(resource, "outputs.kubeconfigRaw", ""))
    # Shorter values are names, which may rightly appear elsewhere.
    values = dig(resource, "inputs.stringData", {}).values()
    yield from (value for value in values if re.fullmatch(r"[\w+/=]{40,}", value))
