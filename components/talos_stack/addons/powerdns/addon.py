"""The server's settings, and what it installs."""

import json
from collections.abc import Iterator, Mapping
from functools import partial
from importlib.resources import files
from typing import Any

from pydantic import Field

from talos_stack.addons.base import Quantity, WorkloadAddon
from talos_stack.addons.checks import Check
from talos_stack.addons.health.zones import are_served
from talos_stack.addons.install import GeneratedSecret, Install, Object, Secrets
from talos_stack.addons.powerdns.records import Zones
from talos_stack.addons.routes import ANNOUNCERS
from talos_stack.addons.workloads import RESTRICTED, digest, published, service, workload
from talos_stack.common.documents import Document
from talos_stack.common.manifests import Ref, manifest
from talos_stack.settings.addresses import ServiceRef
from talos_stack.settings.base import Secret
from talos_stack.settings.needs import Endpoint, Needs, Port
from talos_stack.settings.pins import Image
from talos_stack.settings.problems import Problem
from talos_stack.settings.stack import StackSettings

IMAGE = Image("docker.io/powerdns/pdns-auth-51", "5.1.4")
NAMESPACE = "powerdns"
DNS = "dns"
NAME_SERVER = "ns"
API = Endpoint("powerdns", "pdns", ServiceRef(NAMESPACE, "powerdns-api"), 8081)
_NAME = "powerdns"
_USER = 953
_PORT = 5353
_DATA = "/var/lib/powerdns"
_SCHEMA = "/usr/local/share/doc/pdns/schema.sqlite3.sql"


class Powerdns(WorkloadAddon):
    """A name server on its own address, with its API at `pdns.`.

    Its main object is its StatefulSet, whose volume outlives the add-on.
    """

    pins = (("version", IMAGE),)

    zones: Zones = Field(default_factory=dict)
    """The zones to serve, by name. A zone taken out of this list is kept."""
    storage_size: Quantity = "1Gi"
    """The size of its volume, for life."""

    def needs(self, stack: StackSettings) -> Needs:
        key = Secret("powerdnsServerApiKey", "this server's API key", False, r"[\w-]+")
        return Needs(
            after=ANNOUNCERS,
            requires={"certManager": "its API key must not travel in clear text"},
            volumes=True,
            namespaces={NAMESPACE: "restricted"},
            secrets=(key,),
            addresses={DNS: ServiceRef(NAMESPACE, "powerdns")},
            ports=(
                Port("dns-tcp", "tcp", (53,), "anyone"),
                Port("dns-udp", "udp", (53,), "anyone"),
            ),
            endpoints=(API,),
            records={NAME_SERVER: DNS},
        )

    def problems(self, stack: StackSettings) -> Iterator[Problem]:
        for zone, served in self.zones.items():
            yield from served.problems(zone)

    def checks(self, stack: StackSettings) -> Iterator[Check]:
        yield Check("zones", partial(are_served, stack, DNS, self.zones))

    def install(self, stack: StackSettings) -> Install:
        path = f"{NAMESPACE}/{_NAME}"
        secrets = Secrets({path: {"PDNS_AUTH_API_KEY": GeneratedSecret("powerdnsServerApiKey")}})
        seed = seed_files(self, stack)
        seeded = Object(manifest(Ref("v1", "ConfigMap", _NAME, NAMESPACE), data=seed))
        annotations = {**secrets.checksum, "talos-stack/zones": digest(seed["zones.json"])}
        running = Object(stateful_set(self, stack, annotations), after=[secrets, seeded])
        ports = [
            {"name": protocol.lower(), "protocol": protocol, "port": 53, "targetPort": _PORT}
            for protocol in ("TCP", "UDP")
        ]
        inward = service(API.service, _NAME, [{"name": "http", "port": API.port}])
        outward = service(stack.address_plan.services[DNS], _NAME, ports)
        return Install(
            Object(inward, after=[running]),
            Object(published(stack, DNS, outward), after=[running]),
            credentials={"powerdnsApiKey": secrets.value(path, "PDNS_AUTH_API_KEY")},
        )


def arguments(stack: StackSettings) -> list[str]:
    """The image turns the API on by itself, once it has a key."""
    soa = f"{NAME_SERVER}.{stack.domain} hostmaster.@ 0 10800 3600 604800 300"
    return [
        "--local-address=0.0.0.0",
        f"--local-port={_PORT}",
        f"--default-soa-content={soa}",
        "--version-string=anonymous",
    ]


def zones(settings: Powerdns, stack: StackSettings) -> dict[str, list[list[Any]]]:
    """Each zone's rows: name, type, TTL, priority and content."""
    return {
        name: [
            *(
                [name, "NS", 3600, 0, server]
                for server in zone.nameservers or [f"{NAME_SERVER}.{stack.domain}"]
            ),
            *(
                [record.name_in(name), record.type, record.ttl, *record.stored(content)]
                for record in zone.records
                for content in record.content
            ),
        ]
        for name, zone in settings.zones.items()
    }


def seed_files(settings: Powerdns, stack: StackSettings) -> dict[str, str]:
    script = files(__package__).joinpath("seed.py").read_text()
    return {"seed.py": script, "zones.json": json.dumps(zones(settings, stack))}


def stateful_set(
    settings: Powerdns, stack: StackSettings, annotations: Mapping[str, Any]
) -> Document:
    release = IMAGE.at(settings.version)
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
