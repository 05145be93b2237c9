"""What Talos itself knows to be wrong with a node."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from talos_stack.clients.talos.errors import CallFailed, UntrustedNode
from talos_stack.clients.talos.tables import rows
from talos_stack.clients.talos.talosctl import Talosctl
from talos_stack.common.documents import dig
from talos_stack.common.masking import masked_log
from talos_stack.common.waiting import in_parallel

_TIMEOUT = 10
_LONGEST_FAULT = 600
_CONTROL_PLANE = ("kube-apiserver", "kube-controller-manager", "kube-scheduler")
# Talos reboots after a failed installation, and keeps neither the configuration nor the log.
_BLANK = "it has no configuration. If it had taken one, its console says why it could not install"
# What the container runtime writes in front of each line of a container's log.
_LOG_PREFIX = re.compile(r"^\S+: (\S+ std(out|err) [FP] ?)?")


@dataclass(frozen=True)
class Diagnosis:
    stage: str
    """A stage such as `booting`, `running` or `maintenance`. Empty if the node does not answer."""
    faults: tuple[str, ...] = ()

    @property
    def is_well(self) -> bool:
        return self.stage == "running" and not self.faults

    def lines(self, name: str) -> list[str]:
        stage = f"is in the stage `{self.stage}`" if self.stage else "does not answer"
        return [f"{name} {stage}", *(f"{name}: {fault}" for fault in self.faults)]


def diagnose(talosctl: Talosctl, address: str, secrets: Collection[str] = ()) -> Diagnosis:
    """Never raises, since it is called when something has gone wrong already."""

    def ask(*arguments: str) -> str:
        return talosctl.run(address, *arguments, timeout=_TIMEOUT).stdout

    try:
        stage = dig(talosctl.get(address, "machinestatus", timeout=_TIMEOUT), "machine.stage", "")
    except CallFailed as failure:
        # A machine in maintenance mode has a self-signed certificate.
        is_blank = isinstance(failure, UntrustedNode) and talosctl.in_maintenance(address)
        return Diagnosis("maintenance", (_BLANK,)) if is_blank else Diagnosis("")
    faults: list[str] = []
    # Until there is a system disk, Talos calls its own volumes failed.
    volumes = () if stage == "installing" else _volumes(talosctl, address)
    for source in (_services(ask), volumes, _containers(ask)):
        with suppress(CallFailed):
            faults.extend(source)
    return Diagnosis(stage, tuple(masked_log(fault, secrets)[:_LONGEST_FAULT] for fault in faults))


def explained(
    reason: str,
    talosctl: Talosctl,
    addresses: Mapping[str, str],
    secrets: Collection[str],
    named: Collection[str] = (),
) -> str:
    """Why a wait is stuck, with a report on each of these nodes that is unhealthy or `named`."""
    diagnoses = in_parallel(lambda name: diagnose(talosctl, addresses[name], secrets), addresses)
    reported = (name for name in addresses if name in named or not diagnoses[name].is_well)
    return "\n  ".join(
        [reason, *(line for name in reported for line in diagnoses[name].lines(name))]
    )


def _services(ask: Callable[..., str]) -> Iterator[str]:
    columns = "SERVICE", "STATE", "HEALTH", "LAST EVENT"
    for row in rows(ask("service"), *columns):
        name, state, health, event = (row[column] for column in columns)
        if health != "OK" and event.startswith("Started") and (crash := _last_crash(ask, name)):
            yield f"the service {name} has crashed and is starting again ({crash})"
        elif health == "Fail" or state not in ("Running", "Finished", "Skipped"):
            condition = "unhealthy" if state == "Running" else state.lower()
            has_crashed = state == "Failed" or "going to restart" in event
            log = _last_line(ask, name) if has_crashed else ""
            yield f"the service {name} is {condition} ({event}){log}"


def _last_crash(ask: Callable[..., str], service: str) -> str:
    """The crash before the current start. A service in a crash loop mostly shows as starting."""
    events = re.findall(r"(?m)^(?:EVENTS)? +\[\w+\]: (.*) \(\S+ ago\)$", ask("service", service))
    return next((event for event in events[1:2] if "going to restart" in event), "")


def _volumes(talosctl: Talosctl, address: str) -> Iterator[str]:
    for name, volume in talosctl.get(address, "volumestatus", timeout=_TIMEOUT).items():
        # Talos lists some volumes that a node need not have as missing, with no error.
        if error := volume.get("errorMessage"):
            yield f"the volume {name} is {volume['phase']} ({error})"
        elif volume["phase"] not in ("ready", "missing", "closed"):
            yield f"the volume {name} is {volume['phase']}"


def _containers(ask: Callable[..., str]) -> Iterator[str]:
    containers = rows(ask("containers", "--kubernetes"), "ID", "STATUS")
    # An ID is `kube-system/POD:CONTAINER:ID`, behind a branch of the pod's tree.
    statuses = {row["ID"].split()[-1]: row["STATUS"] for row in containers}
    for name in _CONTROL_PLANE:
        # Earlier starts stay listed.
        states = {
            identity: state for identity, state in statuses.items() if f":{name}:" in identity
        }
        if states and "CONTAINER_RUNNING" not in states.values():
            yield f"the container {name} has exited{_last_line(ask, '--kubernetes', max(states))}"


def _last_line(ask: Callable[..., str], *source: str) -> str:
    with suppress(CallFailed):
        lines = [
            _LOG_PREFIX.sub("", raw_line)
            for raw_line in ask("logs", "--tail=5", *source).splitlines()
        ]
        for line in filter(None, map(str.strip, reversed(lines))):
            return f", and its log ends in: {line}"
    return ""
