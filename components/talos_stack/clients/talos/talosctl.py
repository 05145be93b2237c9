"""The Talos API, through `talosctl`."""

import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

from talos_stack.clients.talos.command import (
    QUERY_TIMEOUT,
    File,
    client_version,
    last_version_in,
    talosctl,
)
from talos_stack.clients.talos.errors import AlreadyExists, CallFailed, MaintenanceMode, failure_of
from talos_stack.clients.talos.tables import file_names, rows
from talos_stack.common.documents import dig
from talos_stack.common.pipes import served
from talos_stack.common.waiting import in_parallel
from talos_stack.settings.capabilities import Capabilities
from talos_stack.settings.values import Version

Answer = TypeVar("Answer")

ETCD_FOLDER, ETCD_PARTITION = "/var/lib/etcd", "ETCD"
# From Talos 1.14 on, each of the last four may have a partition of its own.
_SYSTEM_VOLUMES = ("STATE", "EPHEMERAL", ETCD_PARTITION, "CRI", "KUBELET", "LOG")
_LONG_TIMEOUT = 1800
# `talosctl get` asks one node after another, so a node that hangs holds up those of its call.
_NODES_PER_CALL = 25


class EtcdMember(NamedTuple):
    id: str
    name: str
    address: str
    is_learner: bool


class LiveConfiguration(NamedTuple):
    active: str
    saved: str | None
    """What the node would boot with. Talos shows it only after an apply since the last boot."""


@dataclass(frozen=True)
class Talosctl:
    talosconfig: str = field(repr=False)

    def version(self, address: str) -> Version:
        return last_version_in(self.run(address, "version", "--short").stdout)

    def answers(self, address: str) -> bool:
        return attempt(self.version, address) is not None

    def in_maintenance(self, address: str) -> bool:
        try:
            self.run(address, "version", "--short", "--insecure")
        except CallFailed as failure:
            return isinstance(failure, MaintenanceMode)
        return True

    def boot_id(self, address: str) -> str:
        return self.run(address, "read", "/proc/sys/kernel/random/boot_id").stdout.strip()

    def etcd_members(self, address: str) -> list[EtcdMember]:
        output = self.run(address, "etcd", "members").stdout
        return [
            EtcdMember(
                row["ID"],
                # A member has no name until it has started.
                row["HOSTNAME"] or row["ID"],
                urlsplit(row["PEER URLS"].split(",")[0]).hostname or "",
                row["LEARNER"] == "true",
            )
            for row in rows(output, "ID", "HOSTNAME", "PEER URLS", "LEARNER")
        ]

    def leads_etcd(self, address: str) -> bool:
        """Whether this node's etcd member is the leader. Raises unless the member is healthy."""
        for row in rows(self.run(address, "etcd", "status").stdout, "MEMBER", "LEADER", "ERRORS"):
            if row["ERRORS"] or not row["LEADER"].strip("0"):
                raise CallFailed(row["ERRORS"] or "it has no leader")
            return row["MEMBER"] == row["LEADER"]
        raise CallFailed("it gave no status")

    def etcd_state(self, address: str) -> str:
        """The state of the etcd service, which is `Preparing` for as long as etcd has no data."""
        services = rows(self.run(address, "service").stdout, "SERVICE", "STATE")
        return next((row["STATE"] for row in services if row["SERVICE"] == "etcd"), "Waiting")

    def holds_etcd_data(self, address: str) -> bool:
        return any(
            name != "." for name in file_names(self.run(address, "list", ETCD_FOLDER).stdout)
        )

    def bootstrap(self, address: str) -> None:
        # An earlier run may have got this far, and been stopped before it could say so.
        with suppress(AlreadyExists):
            self.run(address, "bootstrap")

    def get(
        self, address: str, kind: str, *flags: str, timeout: float = QUERY_TIMEOUT
    ) -> dict[str, Any]:
        """Each resource's `spec` by its ID."""
        output = self.run(address, "get", kind, "--output=json", *flags, timeout=timeout).stdout
        return {
            str(resource["metadata"]["id"]): resource["spec"] for resource in _resources_in(output)
        }

    def get_from_many(
        self, through: str, addresses: Sequence[str], kind: str
    ) -> dict[str, dict[str, Any]]:
        """`get` for many nodes, proxied by a control plane. A node with no answer is left out."""

        def ask(start: int) -> str:
            # `talosctl` looks the kind up on the first node, and gives up if that one is down.
            nodes = dict.fromkeys((through, *addresses[start : start + _NODES_PER_CALL]))
            with suppress(CallFailed), self._talosconfig() as flag:
                target = flag, "-e", through, "-n", ",".join(nodes)
                arguments = "get", kind, "--output=json", *target
                return talosctl(
                    *arguments, timeout=QUERY_TIMEOUT, address=through, check=False
                ).stdout
            return ""

        answers: dict[str, dict[str, Any]] = {}
        for output in in_parallel(ask, range(0, len(addresses), _NODES_PER_CALL)).values():
            for resource in _resources_in(output):
                answers.setdefault(resource["node"], {})[str(resource["metadata"]["id"])] = (
                    resource["spec"]
                )
        return answers

    def hostname(self, address: str) -> str:
        return str(dig(self.get(address, "hostname"), "hostname.hostname", ""))

    def schematic(self, address: str) -> str:
        """The ID of the node's schematic, or empty if its image is not from an Image Factory."""
        extensions = (spec["metadata"] for spec in self.get(address, "extensions").values())
        return next(
            (
                str(extension["version"])
                for extension in extensions
                if extension["name"] == "schematic"
            ),
            "",
        )

    def static_pod_versions(self, address: str) -> dict[str, dict[str, str]]:
        """For each pod of the control plane, the annotations by which its newest form is known."""
        return {
            name: {
                key: value
                for key, value in dig(pod, "metadata.annotations", {}).items()
                if key.startswith("talos.dev/")
            }
            for name, pod in self.get(address, "staticpods").items()
            if name in ("kube-apiserver", "kube-controller-manager", "kube-scheduler")
        }

    def kubeconfig(self, address: str) -> str:
        return self.run(address, "kubeconfig", "-").stdout

    def configuration(self, address: str) -> LiveConfiguration:
        specs = self.get(address, "machineconfig")
        return LiveConfiguration(specs["v1alpha1"], specs.get("persistent"))

    def install(self, address: str, configuration: str) -> None:
        """Configures a machine in maintenance mode, which has no certificate of ours yet."""
        self._apply(address, configuration, "--insecure")

    def validate(self, address: str, configuration: str) -> None:
        self._apply(address, configuration, "--mode=staged", "--dry-run")

    def configure(self, address: str, configuration: str, mode: str, *flags: str) -> None:
        """Never pass the mode `auto`: some releases then reboot with no drain, others never do."""
        self._apply(address, configuration, f"--mode={mode}", *flags)

    def _apply(self, address: str, configuration: str, *flags: str) -> None:
        try:
            self.run(address, "apply-config", File("--file=", configuration), *flags, timeout=60)
        except CallFailed as failure:
            # A refusal ends with a diff of the configuration, which includes secrets.
            raise failure_of(failure.said.partition("diff:")[0]) from None

    def pull(self, address: str, installer: str) -> None:
        self.run(address, "image", "pull", "--namespace=system", installer, timeout=_LONG_TIMEOUT)

    def upgrade(self, address: str, installer: str) -> None:
        # We drain and wait ourselves, with etcd checked.
        own_drain = ["--drain=false"] if _client().drains_by_itself else []
        flags = f"--image={installer}", "--wait=false", *own_drain
        self.run(address, "upgrade", *flags, timeout=_LONG_TIMEOUT)

    def upgrade_kubernetes(self, address: str, version: Version) -> None:
        flags = ["--with-docs=false", "--with-examples=false"]
        flags += ["--manifests-no-prune"] if _client().prunes_manifests else []
        self.run(
            address, "upgrade-k8s", f"--to={str(version)[1:]}", *flags, timeout=4 * _LONG_TIMEOUT
        )

    def reboot(self, address: str) -> None:
        self.run(address, "reboot", "--wait=false")

    def restart_kubelet(self, address: str) -> None:
        self.run(address, "service", "kubelet", "restart", timeout=120)

    def forfeit_leadership(self, address: str) -> None:
        self.run(address, "etcd", "forfeit-leadership")

    def leave_etcd(self, address: str) -> None:
        self.run(address, "etcd", "leave", timeout=120)

    def remove_member(self, through: str, member: EtcdMember) -> None:
        self.run(through, "etcd", "remove-member", member.id)

    def snapshot(self, address: str, file: Path) -> None:
        self.run(address, "etcd", "snapshot", str(file), timeout=_LONG_TIMEOUT)

    def recover(self, address: str, snapshot: bytes) -> None:
        self.run(address, "bootstrap", File("--recover-from=", snapshot), timeout=_LONG_TIMEOUT)

    def system_partitions(self, address: str) -> list[str]:
        """The labels of the system partitions that hold the cluster's data."""
        statuses = self.get(address, "volumestatuses")
        return [label for label in _SYSTEM_VOLUMES if dig(statuses, (label, "location"))]

    def reset(self, address: str) -> None:
        """Returns the node to maintenance mode. Data disks and the installed system stay."""
        self.wipe(address, self.system_partitions(address))

    def wipe(self, address: str, partitions: Sequence[str]) -> None:
        # With no label, Talos would wipe every disk.
        if not partitions:
            raise CallFailed("it has not found its partitions yet")
        wipe = f"--system-labels-to-wipe={','.join(partitions)}"
        self.run(address, "reset", "--graceful=false", "--reboot", "--wait=false", wipe)

    def run(
        self, address: str, *arguments: str | File, timeout: float = QUERY_TIMEOUT
    ) -> "subprocess.CompletedProcess[str]":
        """Ask the node itself, never through another that may be the one in trouble."""
        with self._talosconfig() as flag:
            target = flag, "-e", address, "-n", address
            return talosctl(*arguments, *target, timeout=timeout, address=address)

    @contextmanager
    def _talosconfig(self) -> Iterator[str]:
        # A descriptor would fail: `talosctl` may read this twice, and macOS shares the offset.
        with (
            tempfile.TemporaryDirectory() as folder,
            served(Path(folder, "talosconfig"), self.talosconfig) as pipe,
        ):
            yield f"--talosconfig={pipe}"


def _resources_in(output: str) -> list[Any]:
    """`talosctl` prints one indented object after another."""
    return list(json.loads("[{}]".format(output.replace("\n}\n{", "\n},{"))))


def _client() -> Capabilities:
    return Capabilities(client_version().series)


def attempt(question: Callable[[str], Answer], address: str) -> Answer | None:
    """The node's answer, or None where it gave none."""
    try:
        return question(address)
    except CallFailed:
        return None
