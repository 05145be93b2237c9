"""Runs every check at once, and always cleans up afterwards."""

import signal
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, cast

from talos_stack.addons.base import Addon
from talos_stack.addons.checks import Check, RunningCluster, Skipped
from talos_stack.cli.operations.live import LiveStack
from talos_stack.cli.verify.deadline import Deadline, Final, OutOfTime
from talos_stack.cli.verify.live_cluster import LiveCluster
from talos_stack.cli.verify.network import Network
from talos_stack.cli.verify.readiness import readiness_checks
from talos_stack.cli.verify.report import NEEDS_PODS, Outcome, Result
from talos_stack.cli.verify.scratch import ScratchNamespace
from talos_stack.cli.verify.volumes import volume_checks
from talos_stack.clients.kubernetes.api import KubernetesApi
from talos_stack.common.documents import dig
from talos_stack.common.errors import StackError
from talos_stack.common.manifests import Ref
from talos_stack.common.masking import masked
from talos_stack.common.waiting import progress

CLUSTER = "cluster"
_INTERRUPTS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_BETWEEN_TRIES = 3


@dataclass(frozen=True)
class Options:
    timeout: int
    outside_name: str
    image: str


def verify_stack(live: LiveStack, options: Options) -> list[Result]:
    with KubernetesApi(live.outputs["kubeconfig"]) as api:
        try:
            nodes = api.list(Ref("v1", "Node"))
        except StackError as error:
            hint = f"`talos-stack status {live.selection}` asks the nodes and etcd why."
            return [Result(CLUSTER, "API", "failed", f"{error}. {hint}")]
        # A real kubelet always names its container runtime.
        runtimes = [dig(node, "status.nodeInfo.containerRuntimeVersion") for node in nodes]
        runs_pods = not nodes or any(runtimes)

        deadline = Deadline(options.timeout)
        scratch = ScratchNamespace(api, options.image, deadline)
        cluster = LiveCluster(live, api, scratch)
        own = [
            *readiness_checks(live.settings, api),
            *Network(live.settings, nodes, scratch, options.outside_name).checks(),
            *volume_checks(live.settings, scratch),
        ]
        checks = [(CLUSTER, check) for check in own]
        for key in live.settings.install_order:
            addon = cast(Addon, live.settings.platform[key])
            checks += [(key, check) for check in addon.checks(live.settings)]

        def outcome_of(part: str, check: Check) -> Result:
            if check.needs_pods and not runs_pods:
                return Result(part, check.name, "skipped", NEEDS_PODS)
            return run_check(part, check, cluster, deadline)

        progress(f"Running {len(checks)} checks, for up to {options.timeout} s.")
        pool = ThreadPoolExecutor(64)
        results: list[Result] = []
        try:
            with _on_interrupts(signal.default_int_handler):
                results += pool.map(outcome_of, *zip(*checks, strict=True))
        finally:
            deadline.cancel()
            pool.shutdown(wait=False, cancel_futures=True)
            results += _clean_up(scratch)
        return results


def run_check(part: str, check: Check, cluster: RunningCluster, deadline: Deadline) -> Result:
    """A cluster that has just come up is still settling, so a failure is tried again."""
    start, failure = time.monotonic(), ""

    def result(outcome: Outcome, message: str) -> Result:
        text = masked(" ".join(message.split()))
        return Result(part, check.name, outcome, text, round(time.monotonic() - start, 1))

    while True:
        try:
            return result("passed", check.run(cluster))
        except Skipped as reason:
            return result("skipped", str(reason))
        except OutOfTime as error:
            # A try that was finished says more than one that was cut short.
            return result("failed", failure or str(error))
        except Final as error:
            return result("failed", str(error))
        except StackError as error:
            failure = str(error)
        except Exception as error:  # A fault in one add-on's check must not hide the others.
            return result("failed", f"The check itself has a fault: {error!r}")
        if not deadline.pause(_BETWEEN_TRIES):
            return result("failed", failure)


def _clean_up(scratch: ScratchNamespace) -> Iterator[Result]:
    if not scratch.was_used:
        return
    try:
        # A second Ctrl-C may cut the wait short, but not the deletion.
        with _on_interrupts(signal.SIG_IGN):
            scratch.delete()
        scratch.wait_until_gone()
    except StackError as error:
        message = f"{error}. The next `verify` tries again to delete the namespace {scratch.name}."
        # A run that was interrupted prints no results.
        progress(f"warning: {message}")
        yield Result(CLUSTER, "clean-up", "failed", message)


@contextmanager
def _on_interrupts(handler: Any) -> Iterator[None]:
    before = {number: signal.signal(number, handler) for number in _INTERRUPTS}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)
