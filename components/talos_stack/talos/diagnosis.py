"""What Talos itself knows to be wrong with a node."""

import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from talos_stack.documents import dig
from talos_stack.talos.command import CallFailed
from talos_stack.talos.talosctl import Talosctl
from talos_stack.waiting import in_parallel

_PATIENCE = 10
_LONGEST = 600
_CONTROL_PLANE = ("kube-apiserver", "kube-controller-manager", "kube-scheduler")
# Talos reboots after a failed installation, and keeps neither the configuration nor the log.
_BLANK = "it has no configuration. If it had taken one, its console says why it could not install"
# What the container runtime writes in front of each line of a container's log.
_LOG_PREFIX = re.compile(r"^\S+: (\S+ std(out|err) [FP] ?)?")
# A password in a URL, a join token, and a key or another long token in Base64.
_LOOKS_SECRET = re.compile(
    r"(?<=://)[^/\s@]+(?=@)|\b[a-z0-9]{6}\.[a-z0-9]{16}\b|(?=[\w+/]*[A-Z])[A-Za-z0-9+/]{40,}=*"
)


@dataclass(frozen=True)
class Diagnosis:
    stage: str
    """Such as `booting`, `running` or `maintenance`. It is empty where the node does not answer."""
    faults: tuple[str, ...] = ()

    @property
    def is_well(self) -> bool:
        return self.stage == "running" and not self.faults

    def lines(self, name: str) -> list[str]:
        stage = f"is in the stage `{self.stage}`" if self.stage else "does not answer"
        return [f"{name} {stage}", *(f"{name}: {fault}" for fault in self.faults)]


def diagnose(talosctl: Talosctl, address: str, secrets: Collection[str] = ()) -> Diagnosis:
    """It never raises, since it is asked when something has gone wrong already."""

    def ask(*arguments: str) -> str:
        return talosctl.run(address, *arguments, timeout=_PATIENCE).stdout

    try:
        stage = dig(talosctl.get(address, "machinestatus", timeout=_PATIENCE), "machine.stage", "")
    except CallFailed as failure:
        # A machine in maintenance mode has a certificate of its own making.
        is_blank = "certificate" in str(failure) and talosctl.in_maintenance(address)
        return Diagnosis("maintenance", (_BLANK,)) if is_blank else Diagnosis("")
    faults: list[str] = []
    # Until there is a system disk, Talos calls its own volumes failed.
    volumes = () if stage == "installing" else _volumes(talosctl, address)
    for found in (_services(ask), volumes, _containers(ask)):
        with suppress(CallFailed):
            faults.extend(found)
    return Diagnosis(stage, tuple(_masked(one, secrets)[:_LONGEST] for one in faults))


def explained(
    reason: str,
    talosctl: Talosctl,
    addresses: Mapping[str, str],
    secrets: Collection[str],
    named: Collection[str] = (),
) -> str:
    """Why a wait is stuck, with a report on each of these nodes that is unwell or `named`."""
    found = in_parallel(lambda name: diagnose(talosctl, addresses[name], secrets), addresses)
    told = (name for name in addresses if name in named or not found[name].is_well)
    return "\n  ".join([reason, *(line for name in told for line in found[name].lines(name))])


def _services(ask: Callable[..., str]) -> Iterator[str]:
    # An event may go on over more lines, which do not start as a row does.
    for row in re.findall(r"(?m)^\S+ +\S+ +\w+ +(?:OK|Fail|\?) .*", ask("service")):
        _, name, state, health, rest = row.split(maxsplit=4)
        event = rest.partition("ago")[2].strip()
        if health != "OK" and event.startswith("Started") and (crash := _last_crash(ask, name)):
            yield f"the service {name} has crashed and is starting again ({crash})"
        elif health == "Fail" or state not in ("Running", "Finished", "Skipped"):
            condition = "unhealthy" if state == "Running" else state.lower()
            has_crashed = state == "Failed" or "going to restart" in event
            log = _last_line(ask, name) if has_crashed else ""
            yield f"the service {name} is {condition} ({event}){log}"


def _last_crash(ask: Callable[..., str], service: str) -> str:
    """A service that keeps crashing is starting for most of the time, and looks innocent then."""
    events = re.findall(r"(?m)^(?:EVENTS)? +\[\w+\]: (.*) \(\S+ ago\)$", ask("service", service))
    return next((one for one in events[1:2] if "going to restart" in one), "")


def _volumes(talosctl: Talosctl, address: str) -> Iterator[str]:
    for name, volume in talosctl.get(address, "volumestatus", timeout=_PATIENCE).items():
        # Talos lists some volumes that a node need not have as missing, with no error.
        if error := volume.get("errorMessage"):
            yield f"the volume {name} is {volume['phase']} ({error})"
        elif volume["phase"] not in ("ready", "missing", "closed"):
            yield f"the volume {name} is {volume['phase']}"


def _containers(ask: Callable[..., str]) -> Iterator[str]:
    rows = [row.split() for row in ask("containers", "--kubernetes").splitlines()]
    for name in _CONTROL_PLANE:
        # A row ends in `kube-system/POD:CONTAINER:ID IMAGE PID STATUS`. Earlier starts stay listed.
        states = {row[-4]: row[-1] for row in rows if row[3:] and f":{name}:" in row[-4]}
        if states and "CONTAINER_RUNNING" not in states.values():
            yield f"the container {name} has exited{_last_line(ask, '--kubernetes', max(states))}"


def _last_line(ask: Callable[..., str], *source: str) -> str:
    with suppress(CallFailed):
        lines = [_LOG_PREFIX.sub("", one) for one in ask("logs", "--tail=5", *source).splitlines()]
        for line in filter(None, map(str.strip, reversed(lines))):
            return f", and its log ends in: {line}"
    return ""


def _masked(text: str, secrets: Collection[str]) -> str:
    """A log may hold a secret as it is, in quotes with escapes, or only one of its lines."""
    forms = {
        form.strip()
        for secret in secrets
        for form in (json.dumps(secret, ensure_ascii=False)[1:-1], *secret.splitlines())
    }
    for form in sorted(filter(None, forms), key=len, reverse=True):
        text = text.replace(form, "[secret]")
    return _LOOKS_SECRET.sub("[secret]", text)
