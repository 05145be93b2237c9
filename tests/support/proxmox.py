"""A stand-in for `pulumi-proxmoxve`, with the edits by which it replaces or restarts a VM.

They are those of bpg/terraform-provider-proxmox 0.111.1, in `proxmoxtf/resource/vm/vm.go`.
"""

from itertools import count

from support.stacks import ROOT
from talos_stack.common.documents import dig
from talos_stack.rehearsal.plugins.model import Plugin, Resource
from talos_stack.rehearsal.sites.program import ProgramMachines
from talos_stack.rehearsal.steps import Refusal

EXAMPLE = ROOT / "examples/proxmox/__main__.py"
_DISK = {"interface": "scsi0", "size": 40}
# Each edit is the SDK's arguments that change.
REPLACING = {
    "vm_id": {"vm_id": 9000},
    "node_name": {"node_name": "other"},
    "clone": {"clone": {"vm_id": 100}},
    "a disk's file_id": {"disks": [_DISK | {"file_id": "local:iso/other.img"}]},
    "initialization.type": {"initialization": {"type": "configdrive2"}},
    **{
        f"initialization.{name}": {"initialization": {name: "local:snippets/other"}}
        for name in (f"{kind}_data_file_id" for kind in ("meta", "network", "user", "vendor"))
    },
    "efi_disk.type": {"efi_disk": {"type": "2m"}},
    "tpm_state.version": {"tpm_state": {"version": "v1.2"}},
    "amd_sev": {"amd_sev": {"type": "es"}},
}
HARMING = {
    "a disk that is left out is detached": {"disks": []},
    "disks[*].speed always shows as changed": {"disks": [_DISK | {"speed": {"read": 0}}]},
    "another address": {"initialization": {"ip_configs": [{"ipv4": {"address": "dhcp"}}]}},
    "another bridge": {"network_devices": [{"bridge": "vmbr1"}]},
}
RESTARTING = {
    "cpu": {"cpu": {"cores": 8, "type": "host"}},
    "memory": {"memory": {"dedicated": 16384}},
    "agent": {"agent": {"enabled": True}},
    "bios": {"bios": "seabios"},
    "machine": {"machine": "pc"},
    "boot order": {"boot_orders": ["scsi0"]},
    "controller": {"scsi_hardware": "virtio-scsi-single"},
    "PCI": {"hostpcis": [{"device": "hostpci0", "mapping": "gpu"}]},
}
_REPLACED_BY = ("vmId", "nodeName", "clone", "disks", "efiDisk.type", "tpmState.version", "amdSev")
_CLOUD_INIT = ("type", *(f"{kind}DataFileId" for kind in ("meta", "network", "user", "vendor")))
_RESTARTED_BY = (
    *("cpu", "memory", "initialization", "agent", "bios", "machine"),
    *("bootOrders", "scsiHardware", "hostpcis"),
)


class Proxmox(ProgramMachines):
    program = None

    def __post_init__(self):
        super().__post_init__()
        self.files, self._macs = {}, count(1)

    def plugins(self):
        replaced_by = *_REPLACED_BY, *(f"initialization.{key}" for key in _CLOUD_INIT)
        resources = {
            "proxmoxve:download/file:File": Resource(
                dict,
                self._download,
                ("url", "fileName", "nodeName", "datastoreId"),
                delete=lambda identity, _: self.files.pop(identity),
                exists=lambda identity, _: identity in self.files,
            ),
            "proxmoxve:index/vmLegacy:VmLegacy": Resource(
                dict,
                self._create,
                replaced_by,
                update=self._update,
                # A MAC address is optional and computed, so a plan keeps the one in the state.
                previewed=lambda olds: {"networkDevices": olds["networkDevices"]},
                delete=lambda identity, _: self.delete(identity),
                exists=lambda identity, _: identity in self.made,
                # Two VMs cannot have one ID.
                delete_first=True,
            ),
        }
        return {"proxmoxve": lambda: Plugin(resources)}

    def _download(self, inputs):
        identity = f"{inputs['datastoreId']}:{inputs['contentType']}/{inputs['fileName']}"
        if identity in self.files:
            raise Refusal(f"{identity} exists already")
        self.files[identity] = inputs["url"]
        return identity, {}

    def _create(self, inputs):
        identity, source = str(inputs["vmId"]), inputs["disks"][0]["importFrom"]
        if identity in self.made:
            raise Refusal(f"VM {identity} exists already")
        if not self.files.get(source, "").endswith("/nocloud-amd64.qcow2"):
            raise Refusal(f"{source} is no image that reads cloud-init's address")
        address = inputs["initialization"]["ipConfigs"][0]["ipv4"]["address"]
        self.make(identity, inputs["name"], self.files[source], address)
        mac = {"macAddress": f"BC:24:11:00:00:{next(self._macs):02X}"}
        return identity, {"networkDevices": [inputs["networkDevices"][0] | mac]}

    def _update(self, identity, olds, news):
        needs_restart = any(dig(olds, key) != dig(news, key) for key in _RESTARTED_BY)
        if needs_restart and news.get("rebootAfterUpdate", True):
            self.fleet.reboot(self.made[identity])
        return {"networkDevices": olds["networkDevices"]}
