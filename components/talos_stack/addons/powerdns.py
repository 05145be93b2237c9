"""PowerDNS in the cluster, on one SQLite volume."""

import json
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

from talos_stack import pins
from talos_stack.addons.platform import Installation
from talos_stack.addons.workloads import RESTRICTED, digest, service, workload
from talos_stack.documents import Document
from talos_stack.kubernetes.manifests import Ref, manifest
from talos_stack.settings.addons.powerdns import API, DNS, NAME_SERVER, NAMESPACE, Powerdns, Record
from talos_stack.settings.stack import StackSettings

_NAME = "powerdns"
_USER = 953
_PORT = 5353
_DATA = "/var/lib/powerdns"
_SCHEMA = "/usr/local/share/doc/pdns/schema.sqlite3.sql"
_LONGEST_STRING = 255


def arguments(stack: StackSettings) -> list[str]:
    """The image turns the API on by itself, once it has a key."""
    soa = f"{NAME_SERVER}.{stack.domain} hostmaster.@ 0 10800 3600 604800 300"
    return [
        "--local-address=0.0.0.0",
        f"--local-port={_PORT}",
        f"--default-soa-content={soa}",
        "--version-string=anonymous",
    ]


def _stored(record: Record, content: str) -> tuple[int, str]:
    """The priority and the content, as PowerDNS keeps them."""
    if record.type == "TXT":
        starts = range(0, len(content), _LONGEST_STRING)
        return 0, " ".join(json.dumps(content[at : at + _LONGEST_STRING]) for at in starts)
    if record.type in ("MX", "SRV"):
        priority, _, rest = content.partition(" ")
        return int(priority), rest.removesuffix(".")
    return 0, content.removesuffix(".")


def zones(settings: Powerdns, stack: StackSettings) -> dict[str, list[list[Any]]]:
    """Each zone's rows: name, type, TTL, priority and content."""
    return {
        name: [
            *(
                [name, "NS", 3600, 0, server]
                for server in zone.nameservers or [f"{NAME_SERVER}.{stack.domain}"]
            ),
            *(
                [record.name_in(name), record.type, record.ttl, *_stored(record, content)]
                for record in zone.records
                for content in record.content
            ),
        ]
        for name, zone in settings.zones.items()
    }


def seed_files(settings: Powerdns, stack: StackSettings) -> dict[str, str]:
    script = files(__package__).joinpath("powerdns_seed.py").read_text()
    return {"seed.py": script, "zones.json": json.dumps(zones(settings, stack))}


def stateful_set(
    settings: Powerdns, stack: StackSettings, annotations: Mapping[str, Any]
) -> Document:
    release = pins.POWERDNS.at(settings.version)
    # Each series has a repository of its own.
    series = "".join(release.version.split(".")[:2])
    common = {
        "image": f"{release.name.rpartition('-')[0]}-{series}:{release.version}",
        "securityContext": RESTRICTED | {"runAsUser": _USER},
    }
    data = {"name": "data", "mountPath": _DATA}
    seed = {
        "name": "seed",
        "command": [
            "python3",
            "/seed/seed.py",
            f"{_DATA}/pdns.sqlite3",
            _SCHEMA,
            "/seed/zones.json",
        ],
        "volumeMounts": [data, {"name": "seed", "mountPath": "/seed"}],
    }
    server = {
        "name": _NAME,
        "args": arguments(stack),
        "envFrom": [{"secretRef": {"name": _NAME}}],
        "readinessProbe": {"tcpSocket": {"port": _PORT}},
        "resources": {"requests": {"cpu": "50m", "memory": "64Mi"}},
        "volumeMounts": [data],
    }
    pod = {
        "automountServiceAccountToken": False,
        # The variables of our own Service would look like settings to the image.
        "enableServiceLinks": False,
        "securityContext": {"fsGroup": _USER},
        "initContainers": [common | seed],
        "containers": [common | server],
        "volumes": [{"name": "seed", "configMap": {"name": _NAME}}],
    }
    size = {"requests": {"storage": settings.storage_size}}
    claim = {"accessModes": ["ReadWriteOnce"], "resources": size}
    return workload(
        *("StatefulSet", _NAME, NAMESPACE, pod, annotations, settings.values),
        replicas=1,
        serviceName=API.service.name,
        volumeClaimTemplates=[{"metadata": {"name": "data"}, "spec": claim}],
    )


def install(settings: Powerdns, addon: Installation) -> None:
    stack, path = addon.stack, f"{NAMESPACE}/{_NAME}"
    secrets = addon.secrets({path: {"PDNS_AUTH_API_KEY": addon.generated("powerdnsServerApiKey")}})
    seed = seed_files(settings, stack)
    seeded = addon.apply(manifest(Ref("v1", "ConfigMap", _NAME, NAMESPACE), data=seed))
    annotations = {**secrets.checksum, "talos-stack/zones": digest(seed["zones.json"])}
    running = addon.apply(stateful_set(settings, stack, annotations), secrets, seeded)

    addon.apply(service(API.service, _NAME, [{"name": "http", "port": API.port}]), running)
    ports = [
        {"name": protocol.lower(), "protocol": protocol, "port": 53, "targetPort": _PORT}
        for protocol in ("TCP", "UDP")
    ]
    addon.publish(service(stack.address_plan.services[DNS], _NAME, ports), DNS, running)
    addon.credentials["powerdnsApiKey"] = secrets.values[path]["PDNS_AUTH_API_KEY"]
