"""What the lab checks once a stack is up. Each audit yields what it finds wrong."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from talos_stack.common.documents import Document
from talos_stack.rehearsal.audits import addresses, charts, logins, names, nodes, secrecy, workloads
from talos_stack.rehearsal.audits.state import learn_from_state
from talos_stack.rehearsal.lab import Lab

Audit = Callable[[Lab, Document], Iterable[str]]
"""An audit takes the lab and the stack's outputs."""


class Verdict(NamedTuple):
    claim: str
    problems: list[str]


WHILE_UP: dict[str, Audit] = {
    "Each configuration is valid, and fits its machine's links, disks and traffic": nodes.defects,
    "Each node runs the stack's version and image, and is ready": nodes.images,
    "Each node has the ports and modules that the charts' values call for": charts.unmet_needs,
    "Each Gateway with routes has a controller": charts.unserved_gateways,
    "kubeconfig and talosconfig work": nodes.clients,
    "Each address reaches its own service, and no other can take it": addresses.problems,
    "Each host name has a record and a certificate": names.problems,
    "Every Secret, key, Service and port that is named exists": workloads.dangling,
    "Pod templates pass their namespace's PodSecurity level": workloads.insecure,
    "Each object has one owner": workloads.shared_owners,
    "Where there is storage, one StorageClass is the default": workloads.default_storage,
    "No dashboard is served without a login": logins.problems,
}
AFTERWARDS: dict[str, Audit] = {
    "destroy left no machine, address or record behind": lambda lab, _: [
        *lab.site.leftovers(),
        *lab.dns.leftovers(),
    ],
    "No secret is in clear text in the state or the logs": secrecy.leaks,
}


def audit(lab: Lab, outputs: Document, audits: dict[str, Audit] = WHILE_UP) -> list[Verdict]:
    if audits is WHILE_UP:
        lab.cluster.play_network_installer()
        learn_from_state(lab)
    return [
        Verdict(claim, list(dict.fromkeys(look(lab, outputs)))) for claim, look in audits.items()
    ]
