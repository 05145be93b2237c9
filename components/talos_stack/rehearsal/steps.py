"""The steps that happen in the lab. Each is recorded, and can be slowed or made to fail."""

import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from talos_stack.common.errors import StackError
from talos_stack.settings.problems import suggest

STEPS = {
    "schematic": "image registered",
    "address": "addresses reserved",
    "network": "cloud network made",
    "machine": "machines provisioned",
    "write-image": "Talos written to disk",
    "bgp-session": "BGP sessions opened",
    "bgp-neighbors": "BGP neighbors listed",
    "dns-zone": "DNS zone and key written",
    "dns-record": "DNS records written",
    "validate": "configurations tried in a dry run",
    "configure": "machines configured",
    "install": "Talos installed",
    "bootstrap": "etcd bootstrapped",
    "api": "Kubernetes API started",
    "release": "charts installed",
    "crds": "operators registered CRDs",
    "object": "objects applied",
    "static-pods": "control plane pods started",
    "pull": "installer images pulled",
    "copy-data": "storage copied data",
    "failover": "Ceph monitors replaced",
    "ceph": "Ceph commands run",
    "forfeit": "etcd leadership given up",
    "upgrade": "Talos upgrades started",
    "upgrade-k8s": "Kubernetes upgraded",
    "reboot": "machines rebooted",
    "shut-down": "servers shut down",
    "resize": "servers given another type",
    "leave-etcd": "members left etcd",
    "reset": "machines reset",
    "clear-etcd": "etcd's folder emptied",
    "kubelet": "kubelets restarted",
    "snapshot": "etcd snapshot taken",
    "bucket": "objects written to a bucket",
    "uninstall": "charts and objects removed",
    "release-machine": "machines released",
}


class Refusal(StackError):
    """A stand-in refuses what the real thing would. `code` is a gRPC status."""

    def __init__(self, message: str, code: str = "UNKNOWN") -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True)
class Event:
    time: float
    step: str
    """One of `STEPS`, or what the lab observed, such as `down`, `etcd`, `fault` or `defect`."""
    subject: str
    detail: str = ""


@dataclass
class Fault:
    step: str
    subject: str | None = None
    after: bool = False
    """The step takes effect, and only its answer is lost."""
    times: int | None = None
    """How often the step fails. By default, it fails until healed."""
    message: str = "the lab was told to fail here"


class Steps:
    def __init__(self, jitter: float = 0, seed: int = 0) -> None:
        self.journal: list[Event] = []
        self.watchers: list[Callable[[Event], None]] = []
        self.closed = threading.Event()
        self._delays: dict[str, float] = {}
        self._faults: list[Fault] = []
        self._stalled: list[Callable[[], None]] = []
        self._jitter, self._seed = jitter, seed
        self._lock = threading.Lock()
        self._start = time.monotonic()

    def slow(self, step: str, seconds: float) -> None:
        self._delays[_checked_step(step)] = seconds

    def fail(self, fault: Fault) -> None:
        _checked_step(fault.step)
        self._faults.append(fault)

    def heal(self) -> None:
        """Drop every fault, and let what they stalled go on."""
        with self._lock:
            self._faults, stalled, self._stalled = [], self._stalled, []
        for resume in stalled:
            resume()

    def now(self) -> float:
        return time.monotonic() - self._start

    def record(self, step: str, subject: str, detail: str = "") -> None:
        event = Event(round(self.now(), 3), step, subject, detail)
        self.journal.append(event)
        for watcher in self.watchers:
            watcher(event)

    def as_text(self) -> str:
        lines = (
            f"{event.time:8.2f} {event.step} {event.subject} {event.detail}"
            for event in self.journal
        )
        return "".join(f"{line.rstrip()}\n" for line in lines)

    def events(self, *steps: str, since: float = 0) -> list[Event]:
        return [event for event in self.journal if event.step in steps and event.time >= since]

    @contextmanager
    def run(self, step: str, subject: str, detail: str = "") -> Iterator[None]:
        """A step that its caller waits for."""
        self.attempt(step, subject)
        yield
        self.record(step, subject, detail)
        self._raise_fault(step, subject, after=True)

    def attempt(self, step: str, subject: str) -> None:
        """Applies a step's delay and fault, without recording the step."""
        self._wait(step, subject)
        self._raise_fault(step, subject, after=False)

    def is_failing(self, step: str, subject: str) -> bool:
        """Whether a fault is set. Asking does not count against the fault's `times`."""
        faults = (fault for fault in self._faults if fault.step == step and fault.times != 0)
        return any(fault.subject in (None, subject) for fault in faults)

    def later(self, step: str, subject: str, effect: Callable[[], None], least: float = 0) -> None:
        """Runs a step in the background. Under a fault, it stalls until healed."""

        def proceed() -> None:
            self._wait(step, subject, least)
            try:
                self._raise_fault(step, subject, after=False)
            except Refusal:
                self._stalled.append(lambda: self.later(step, subject, effect))
                return
            try:
                if not self.closed.is_set():
                    effect()
                    self.record(step, subject)
            except StackError as error:
                self.record("defect", subject, str(error))

        threading.Thread(target=proceed, daemon=True).start()

    def _wait(self, step: str, subject: str, least: float = 0) -> None:
        # Seeded by the step, so that a seed means the same whatever order threads run in.
        chance = random.Random(f"{self._seed} {step} {subject}").uniform(0, self._jitter)
        self.closed.wait(max(self._delays.get(_checked_step(step), 0), least) + chance)

    def _raise_fault(self, step: str, subject: str, after: bool) -> None:
        with self._lock:
            for fault in self._faults:
                aimed = (fault.step, fault.after) == (step, after) and fault.times != 0
                if aimed and fault.subject in (None, subject):
                    fault.times = fault.times and fault.times - 1
                    break
            else:
                return
        self.record("fault", subject, step)
        raise Refusal(f"{step} {subject}: {fault.message}")


def _checked_step(step: str) -> str:
    if step not in STEPS:
        raise StackError(f"`{step}` is not a step of the lab: {suggest(step, STEPS)}")
    return step
