"""The Talos API of every machine, as one gRPC server behind the proxy."""

import ssl
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache, partial
from typing import Any

import grpc

from talos_stack.common.documents import Document
from talos_stack.rehearsal.archives import tar_gz
from talos_stack.rehearsal.certificates import KeyPair, Trust, is_for_clients
from talos_stack.rehearsal.kubernetes.control_plane import ControlPlane, kubeconfig
from talos_stack.rehearsal.network.proxy import Route
from talos_stack.rehearsal.steps import Refusal
from talos_stack.rehearsal.talos import files
from talos_stack.rehearsal.talos.configuration import Configuration
from talos_stack.rehearsal.talos.fleet import TRY_SECONDS, Fleet
from talos_stack.rehearsal.talos.machine import Machine, Stage
from talos_stack.rehearsal.talos.messages import MESSAGES
from talos_stack.rehearsal.talos.own_pods import ETCD_FOLDER
from talos_stack.rehearsal.talos.resources import Resources
from talos_stack.rehearsal.talos.services import containers, log, services
from talos_stack.rehearsal.workspace import Workspace

Call = tuple[Callable[..., Any], str, str]
"""The handler of a call, and the names of its request and response messages."""

PORT = 50000
_MODES = ("reboot", "auto", "no-reboot", "staged", "try")
_ANSWERS = {
    "reboot": "Applied configuration with a reboot",
    "staged": "Staged configuration to be applied after the next reboot",
}
_IN_MAINTENANCE = ("ApplyConfiguration", "Disks", "Get", "List", "Version")
_NOT_IN_MAINTENANCE = "API is not implemented in maintenance mode"
_CHUNK = 1 << 20


class TalosApi:
    def __init__(self, fleet: Fleet, control_plane: ControlPlane, workspace: Workspace) -> None:
        self._fleet, self._control_plane, self._workspace = fleet, control_plane, workspace
        self._callers: dict[int, Machine] = {}
        self._uploads: dict[Machine, bytes] = {}
        self._stranger = KeyPair.new_authority("maintenance")
        self._context = cache(self._new_context)
        self._validated = lru_cache(64)(partial(Configuration.validated, workspace=workspace))
        calls: dict[str, Call] = {
            "ApplyConfiguration": (self._apply, "ApplyRequest", "Applied"),
            "Bootstrap": (self._bootstrap, "BootstrapRequest", "Done"),
            "Containers": (lambda machine, _: containers(machine), "Empty", "Containers"),
            "EtcdForfeitLeadership": (self._forfeit, "Empty", "Forfeited"),
            "EtcdLeaveCluster": (lambda machine, _: fleet.leave_etcd(machine), "Empty", "Done"),
            "EtcdMemberList": (self._members, "Empty", "Members"),
            "EtcdRecover": (self._upload, "Data", "Done"),
            "EtcdRemoveMemberByID": (self._remove_member, "MemberRequest", "Done"),
            "EtcdSnapshot": (self._snapshot, "Empty", "Data"),
            "EtcdStatus": (self._status, "Empty", "Status"),
            "ImagePull": (self._older_pull, "OlderPullRequest", "Done"),
            "Kubeconfig": (self._kubeconfig, "Empty", "Data"),
            "List": (self._list, "ListRequest", "FileInfo"),
            "Logs": (lambda machine, request: log(machine, request.id), "LogsRequest", "Data"),
            "Read": (self._read, "ReadRequest", "Data"),
            "Reboot": (lambda machine, _: fleet.reboot(machine), "Empty", "Done"),
            "Reset": (self._reset, "ResetRequest", "Done"),
            "ServiceList": (self._services, "Empty", "Services"),
            "ServiceRestart": (self._restart, "ServiceRequest", "Done"),
            "Shutdown": (lambda machine, _: fleet.switch_off(machine), "Empty", "Done"),
            "Upgrade": (self._upgrade, "UpgradeRequest", "Done"),
            "Version": (self._version, "Empty", "Version"),
        }
        resources = Resources(fleet.schematics)
        services: dict[str, dict[str, Call]] = {
            "cosi.resource.State": {
                "Get": (resources.get, "GetRequest", "Found"),
                "List": (resources.every, "ResourceRequest", "Found"),
            },
            "machine.MachineService": calls,
            "machine.ImageService": {"Pull": (self._pull, "PullRequest", "Pulled")},
            "machine.LifecycleService": {"Upgrade": (self._install, "InstallRequest", "Installed")},
            "storage.StorageService": {
                "BlockDeviceWipe": (self._wipe, "WipeRequest", "Done"),
                # The provider asks for these to tell whether a node is in maintenance mode.
                "Disks": (lambda *_: {}, "Empty", "Done"),
            },
        }
        handlers = [
            grpc.method_handlers_generic_handler(
                service, {name: self._handler(name, *call) for name, call in methods.items()}
            )
            for service, methods in services.items()
        ]
        self._server = grpc.server(ThreadPoolExecutor(64), handlers)
        self._port = self._server.add_insecure_port("127.0.0.1:0")
        self._server.start()

    def close(self) -> None:
        self._server.stop(None)

    def route(self, host: str, port: int) -> Route | None:
        if port != PORT:
            return None
        machine = self._fleet.answering_at(host)
        trust = machine.apid_trust if machine.configuration else None
        return Route(
            self._port,
            self._context(host, trust),
            on_connect=lambda source: self._callers.update({source: machine}),
            admits=is_for_clients,
        )

    def _new_context(self, host: str, trust: Trust | None) -> ssl.SSLContext:
        own = (trust.issuer if trust else self._stranger).issue(host, hosts=[host])
        context = own.server_context(trust.accepted if trust else ())
        context.set_alpn_protocols(["h2"])
        return context

    def _handler(self, name: str, call: Callable[..., Any], asked: str, answered: str) -> Any:
        def handle(requests: Iterator[Any], context: Any) -> Iterator[Any]:
            machine = self._callers[int(context.peer().rpartition(":")[2])]
            metadata = dict(context.invocation_metadata())
            try:
                if target := metadata.get("node") or metadata.get("nodes"):
                    machine = self._fleet.running_at(target)
                if machine.stage is Stage.MAINTENANCE and name not in _IN_MAINTENANCE:
                    raise Refusal(_NOT_IN_MAINTENANCE, "UNIMPLEMENTED")
                result = call(machine, requests if asked == "Data" else next(requests))
            except Refusal as refusal:
                context.abort(grpc.StatusCode[refusal.code], str(refusal))
            if answered == "Data":
                for start in range(0, len(result), _CHUNK):
                    yield MESSAGES["Data"](bytes=result[start : start + _CHUNK])
            elif isinstance(result, list):
                is_marked = answered == "FileInfo" and "nodes" in metadata
                origin = {"metadata": {"hostname": metadata["nodes"]}} if is_marked else {}
                yield from (MESSAGES[answered](**origin, **fields) for fields in result)
            elif f"{answered}List" not in MESSAGES:
                yield MESSAGES[answered](**result)
            else:
                node = {"hostname": metadata["nodes"]} if "nodes" in metadata else None
                yield MESSAGES[f"{answered}List"](messages=[{"metadata": node, **(result or {})}])

        return grpc.stream_stream_rpc_method_handler(
            handle, MESSAGES[asked].FromString, lambda message: message.SerializeToString()
        )

    def _apply(self, machine: Machine, request: Any) -> Document:
        asked = _MODES[request.mode]
        # Any other apply cancels a try's rollback, even a dry run or an invalid configuration.
        if asked != "try":
            machine.cancel_rollback()
        new, old = Configuration(request.data.decode()), machine.configuration
        same = old is not None and new.means_the_same_as(old)
        if not same:
            new = self._validated(new.text)
        mode = self._fleet.mode_for(machine, new, asked)
        details = _ANSWERS.get(mode, "Applied configuration without a reboot")
        if request.dry_run:
            with self._fleet.steps.run("validate", machine.label):
                diff = "No changes." if same else new.difference_from(old or Configuration(""))
            details = f"Dry run summary:\n{details} (skipped in dry-run).\nConfig diff:\n\n{diff}"
        else:
            seconds = request.timeout.seconds + request.timeout.nanos / 1e9
            self._fleet.configure(machine, new, asked, seconds or TRY_SECONDS)
            if mode == "try":
                details += "\nThe config is applied in 'try' mode and will be automatically "
                details += f"reverted back in {seconds or TRY_SECONDS:g}s"
        return {"mode": _MODES.index(mode), "mode_details": details}

    def _bootstrap(self, machine: Machine, request: Any) -> None:
        if request.recover_etcd and machine not in self._uploads:
            raise Refusal("no snapshot was uploaded", "FAILED_PRECONDITION")
        self._fleet.bootstrap(machine, self._uploads[machine] if request.recover_etcd else None)

    def _forfeit(self, machine: Machine, _: Any) -> Document:
        member = self._fleet.etcd.member_on(machine)
        with self._fleet.steps.run("forfeit", machine.label):
            return {"member": self._fleet.etcd.forfeit(member)}

    def _members(self, machine: Machine, _: Any) -> Document:
        self._fleet.etcd.member_on(machine)
        members = [
            {
                "id": member.id,
                "hostname": member.name,
                "peer_urls": [f"https://{member.address}:2380"],
                "client_urls": [f"https://{member.address}:2379"],
            }
            for member in list(self._fleet.etcd.members.values())
        ]
        return {"members": members}

    def _status(self, machine: Machine, _: Any) -> Document:
        etcd = self._fleet.etcd
        status = {"member_id": etcd.member_on(machine).id, "leader": etcd.leader}
        return {"member_status": status | {"protocol_version": "3.6", "storage_version": "3.6"}}

    def _services(self, machine: Machine, _: Any) -> Document:
        return services(machine, any(member.machine is machine for member in self._fleet.etcd.up))

    def _remove_member(self, machine: Machine, request: Any) -> None:
        self._fleet.etcd.member_on(machine)
        self._fleet.remove_member(request.member_id)

    def _upload(self, machine: Machine, chunks: Iterator[Any]) -> None:
        self._uploads[machine] = b"".join(chunk.bytes for chunk in chunks)

    def _snapshot(self, machine: Machine, _: Any) -> bytes:
        self._fleet.etcd.member_on(machine)
        with self._fleet.steps.run("snapshot", machine.label):
            self._fleet.on_snapshot(snapshot := self._control_plane.snapshot())
            return snapshot

    def _kubeconfig(self, machine: Machine, _: Any) -> bytes:
        if not machine.is_control_plane:
            raise Refusal("kubeconfig is only available on control plane nodes", "UNIMPLEMENTED")
        return tar_gz(
            {"kubeconfig": kubeconfig(machine.config, days=self._fleet.kubeconfig_days).encode()}
        )

    def _older_pull(self, machine: Machine, request: Any) -> None:
        with self._fleet.steps.run("pull", machine.label, request.image_ref):
            self._fleet.pull(machine, request.image_ref)

    def _pull(self, machine: Machine, request: Any) -> Document:
        _since_1_13(machine, "machine.ImageService")
        self._older_pull(machine, request)
        return {"name": request.image_ref}

    def _install(self, machine: Machine, request: Any) -> Document:
        _since_1_13(machine, "machine.LifecycleService")
        self._fleet.install_for_next_boot(machine, request.source.image_name)
        return {"progress": {"exit_code": 0}}

    def _read(self, machine: Machine, request: Any) -> bytes:
        if request.path.startswith(files.MOUNTS):
            return files.read(machine, request.path)
        if request.path != "/proc/sys/kernel/random/boot_id":
            raise Refusal(f"the lab's machines have no file {request.path}", "NOT_FOUND")
        return f"{machine.boot_id}\n".encode()

    def _list(self, machine: Machine, request: Any) -> list[Document]:
        if machine.stage is Stage.MAINTENANCE:
            raise Refusal(_NOT_IN_MAINTENANCE, "UNIMPLEMENTED")
        if request.root.startswith(files.MOUNTS):
            entries = files.names_in(machine, request.root)
            return [{"name": f"{request.root}/{name}", "relative_name": name} for name in entries]
        if request.root != ETCD_FOLDER:
            raise Refusal(f"the lab's machines have no folder {request.root}", "NOT_FOUND")
        names = [".", "member"] if machine.etcd_id else ["."]
        return [
            {"name": f"{ETCD_FOLDER}/{name}", "relative_name": name, "is_dir": True}
            for name in names
        ]

    def _restart(self, machine: Machine, request: Any) -> None:
        if request.id != "kubelet":
            raise Refusal(f'service "{request.id}" doesn\'t support stop operation via API')
        self._fleet.restart_kubelet(machine)

    def _reset(self, machine: Machine, request: Any) -> None:
        wipe = [partition.label for partition in request.partitions if partition.wipe]
        for label in (label for label in wipe if label not in machine.provision().partitions):
            raise Refusal(f'failed to reset: volume "{label}" is not located')
        self._fleet.reset(machine, wipe, request.graceful, request.reboot)

    def _wipe(self, machine: Machine, request: Any) -> None:
        drives = {drive.path: drive for drive in machine.hardware.drives}
        for name in (entry.device for entry in request.devices):
            if not (drive := drives.get(f"/dev/{name}")):
                raise Refusal(f'blockdevice "{name}" not found', "NOT_FOUND")
            volumes = machine.provision()
            for label, partition in volumes.partitions.items():
                if partition.drive == drive and volumes.is_ready(label):
                    in_use = f'blockdevice "{name}" is in use by volume "{label}"'
                    raise Refusal(in_use, "FAILED_PRECONDITION")
            volumes.wipe((), drive)
            self._fleet.steps.record("disk-wiped", machine.label, drive.path)

    def _upgrade(self, machine: Machine, request: Any) -> None:
        self._fleet.upgrade(machine, request.image, not (request.force or request.preserve))

    def _version(self, machine: Machine, _: Any) -> Document:
        # Before 1.13, only an administrator on SideroLink got an answer in maintenance mode.
        if machine.stage is Stage.MAINTENANCE and machine.image.series < (1, 13):
            raise Refusal(_NOT_IN_MAINTENANCE, "UNIMPLEMENTED")
        version = {"tag": machine.image.version, "os": "linux", "arch": machine.hardware.arch}
        return {"version": version}


def _since_1_13(machine: Machine, service: str) -> None:
    if machine.image.series < (1, 13):
        raise Refusal(f"unknown service {service}", "UNIMPLEMENTED")
