"""How a stack's cluster is doing."""

from base64 import b64decode
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

from cryptography import x509
from pulumi import RunError

from talos_stack.cli.operations.live import LiveStack
from talos_stack.cli.operations.strangers import strangers
from talos_stack.cli.operations.upkeep import Fact, upkeep
from talos_stack.clients.talos.diagnosis import diagnose
from talos_stack.common.documents import Document, load_all
from talos_stack.common.errors import StackError
from talos_stack.common.waiting import in_parallel
from talos_stack.lifecycle.forecast import Forecast
from talos_stack.lifecycle.gates import storage_faults
from talos_stack.lifecycle.history import History
from talos_stack.lifecycle.observation import Observation
from talos_stack.lifecycle.platform.recorded import attempts
from talos_stack.lifecycle.stack_plan import plan_stack
from talos_stack.lifecycle.state import NodeState
from talos_stack.render.platform import PlatformRendering
from talos_stack.sites.base import site_of

COLUMNS = ("NODE", "ROLE", "ADDRESS", "TALOS", "KUBERNETES", "ETCD", "STATE")
_RENEWAL_DAYS = 30
_CONFIGURATION_APPLY = "talos:machine/configurationApply:ConfigurationApply"


@dataclass
class Status:
    rows: list[tuple[str, ...]] = field(default_factory=list)
    facts: list[tuple[str, str]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    plan: list[str] = field(default_factory=list)
    """What `pulumi up --refresh` would do to make the cluster match the stack file."""


def survey(live: LiveStack) -> Status:
    forecast, platform = live.forecast(), PlatformRendering(live.settings)
    planned = plan_stack(
        forecast,
        live.history,
        platform,
        attempts(live.history),
        live.secret_if_set,
        asks_everything=True,
    )
    seen = planned.seen
    assert seen, "it has asked every node"
    with forecast.observer() as observer:
        reports = list(upkeep(live, None if seen.kubelets is None else observer.api))
    nodes, etcd = [node for node in forecast.wanted.by_name.values() if node.address], seen.etcd
    status = Status([_row(node, seen) for node in nodes])
    status.plan += () if planned.refusals else planned.sections()
    status.problems += [
        *_faults(nodes, seen),
        *strangers(forecast.wanted, forecast.record, seen, _lone_node_addresses(live)),
        *_diagnoses(nodes, forecast),
        *_abandoned_rules(live),
        *(f"`up` would refuse: {reason}" for reason in (*planned.refusals, *planned.unchecked)),
    ]
    if status.plan:
        status.problems.append("The cluster differs from the stack file, or a node is missing.")

    quorum = "has a quorum" if etcd.has_quorum else "has NO quorum"
    count = len(forecast.wanted.control_planes)
    status.facts.append(("etcd", f"{len(etcd.healthy)} of {count} healthy, {quorum}"))
    status.facts += [
        (f"{purpose} address", address) for purpose, address in live.outputs["addresses"].items()
    ]
    status.facts += [report for report in reports if isinstance(report, Fact)]
    status.problems += [report for report in reports if isinstance(report, str)]
    for name, end in _expiries(live.outputs):
        days = (end - datetime.now(UTC)).days
        status.facts.append((name, f"expires on {end:%Y-%m-%d}, in {days} days"))
        if days < _RENEWAL_DAYS:
            status.problems.append(f"The {name} expires soon: run `pulumi up` to renew it")
    return status


def _abandoned_rules(live: LiveStack) -> Iterator[str]:
    if not live.settings.site.has_firewall:
        return
    try:
        admissions = site_of(live.settings).admissions(live.settings, live.secret)
        for rule in admissions.abandoned() if admissions else ():
            yield f"A killed `admit` has left {rule}. The next `admit` or `up` removes it."
    except (StackError, RunError) as error:
        yield f"The site's firewall could not be asked: {error}"


def _lone_node_addresses(live: LiveStack) -> set[str]:
    """The addresses of the lone `TalosNode`s, whatever their name prefix."""
    applied = History(live.history.resources).every(_CONFIGURATION_APPLY).values()
    return {outputs.get(key, "") for outputs in applied for key in ("node", "endpoint")} - {""}


def _row(node: NodeState, seen: Observation) -> tuple[str, ...]:
    kubelet, etcd = seen.kubelet(node.name), seen.etcd
    role = "leader" if node.etcd_name == etcd.leader else "member" if node.is_control_plane else ""
    return (
        *(node.name, node.role, node.address, str(seen.machine(node).talos or "no answer")),
        str(kubelet.version or "unknown"),
        "down" if node.etcd_name in etcd.faults else role,
        "not ready" if kubelet.fault else "cordoned" if kubelet.is_cordoned else "ready",
    )


def _faults(nodes: list[NodeState], seen: Observation) -> Iterator[str]:
    if seen.kubelets is None:
        yield f"The Kubernetes API: {seen.api_fault}"
    else:
        faults = ((node.name, seen.kubelet(node.name).fault) for node in nodes)
        yield from (f"{name} {fault}" for name, fault in faults if fault)
        if not any(kubelet.takes_pods for kubelet in seen.kubelets.values()):
            yield "No node takes pods: each is tainted, cordoned or not ready"
    yield from storage_faults(seen)
    for node in nodes:
        for use, fault in seen.volume_faults(node).items():
            yield f"{node.name} has no working disks.{use}: {fault}"
    yield from (f"etcd on {name}: {fault}" for name, fault in seen.etcd.faults.items())


def _diagnoses(nodes: list[NodeState], forecast: Forecast) -> Iterator[str]:
    if talosctl := forecast.talosctl:
        diagnoses = in_parallel(
            lambda node: diagnose(talosctl, node.address, forecast.secret_texts), nodes
        )
        for node, diagnosis in diagnoses.items():
            yield from () if diagnosis.is_well else diagnosis.lines(node.name)


def _expiries(outputs: Document) -> Iterator[tuple[str, datetime]]:
    talos, kube = (load_all(outputs[name])[0] for name in ("talosconfig", "kubeconfig"))
    certificates = {
        "talosconfig": talos["contexts"][talos["context"]]["crt"],
        "kubeconfig": kube["users"][0]["user"]["client-certificate-data"],
    }
    for name, encoded in certificates.items():
        yield name, x509.load_pem_x509_certificate(b64decode(encoded)).not_valid_after_utc
