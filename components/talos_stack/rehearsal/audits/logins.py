"""Authentik's blueprints, and the URLs that they protect."""

import json
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

import jsonschema

from talos_stack.common.documents import Document, Tagged
from talos_stack.common.manifests import Ref
from talos_stack.rehearsal.kubernetes.authentik import blueprint_entries
from talos_stack.rehearsal.kubernetes.references import Reference
from talos_stack.rehearsal.lab import Lab

_NO_LOGIN = ("longhorn-frontend", "rook-ceph-mgr-dashboard", "-prometheus", "-alertmanager")


def problems(lab: Lab, _: Document) -> Iterator[str]:
    entries = list(blueprint_entries(lab.cluster))
    schema = lab.options.upstream and lab.options.upstream / "authentik-blueprints/schema.json"
    if entries and schema and schema.is_file():
        lab.coverage.note("Authentik's blueprint", "checked", "against its real schema")
        yield from misfits(entries, json.loads(schema.read_text()))
    elif entries:
        lab.coverage.note("Authentik's blueprint", "unchecked", "no schema")

    proxied = {
        urlsplit(attrs["external_host"]).hostname: urlsplit(attrs["internal_host"])
        for entry in entries
        if "internal_host" in (attrs := entry["attrs"])
    }
    for host, inner in proxied.items():
        name, namespace = str(inner.hostname).split(".")[:2]
        service = Reference(Ref("v1", "Service", name, namespace), inner.port, "")
        why = service.problem(lab.cluster.api)
        if why and not lab.cluster.releases.is_opaque(namespace):
            yield f"the proxy for {host} {why}"
    for route in lab.cluster.every("gateway.networking.k8s.io/v1", "HTTPRoute"):
        is_protected = proxied.keys() & set(route["spec"].get("hostnames", ()))
        for rule in route["spec"]["rules"]:
            for name in (backend["name"] for backend in rule.get("backendRefs", ())):
                if name.endswith(_NO_LOGIN) or (is_protected and name != "authentik-server"):
                    yield f"{Ref.of(route)} leads to {name} with no login"


def misfits(entries: list[Document], schema: Document) -> Iterator[str]:
    """Checks the entries more strictly than the schema, which accepts a misspelt field."""
    earlier: set[str | None] = set()
    for entry in entries:
        if (model := schema["$defs"].get(f"model_{entry['model']}")) is None:
            yield f"Authentik has no model {entry['model']}"
            continue
        fields: dict[str, Any] = entry.get("identifiers", {}) | entry["attrs"]
        closed = model | {"additionalProperties": False, "required": [], "$defs": schema["$defs"]}
        for error in jsonschema.Draft7Validator(closed).iter_errors(fields):
            if not isinstance(error.instance, Tagged):
                yield f"{entry['model']}: {error.message}"
        for value in fields.values():
            for item in value if isinstance(value, list) else [value]:
                if isinstance(item, Tagged) and item.tag == "!KeyOf" and item.value not in earlier:
                    yield f"{entry['model']} names {item.value}, which no earlier entry defines"
        earlier.add(entry.get("id"))
