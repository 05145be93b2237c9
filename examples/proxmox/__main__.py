"""A cluster on Proxmox VE 9, with no stack file. See docs/any-provider.md before you run it."""

import pulumi
import pulumi_proxmoxve as proxmox

from talos_stack import BootImages, Cluster, Machine, build_stack

HOST, NETWORK, DATASTORE = "pve", "192.0.2", "local-lvm"
# Each node's number is the end of its address, and of its VM's ID.
CONTROL_PLANES = {"cp1": 11, "cp2": 12, "cp3": 13}
WORKERS = {"w1": 21, "w2": 22}
# A change of these would replace a VM with its disks.
REPLACING = ["vmId", "nodeName", "clone", "efiDisk", "tpmState", "amdSev"]
# A change of these may do so too, or else detach a disk or cut a running node off.
FIXED = [*REPLACING, "disks", "initialization", "networkDevices"]

# This comes before any VM, since it stops an edit that the cluster cannot take.
pool = {"image": {"platform": "nocloud"}, "disks": {"install": "/dev/sda"}}
spec = build_stack(
    "proxmox",
    cluster={
        "talosVersion": "v1.13.9",
        "kubernetesVersion": "v1.35.4",
        "allowLocalState": pulumi.Config("example").get_bool("allowLocalState"),
    },
    site={"provider": "program", "subnet": f"{NETWORK}.0/24", "apiAddress": f"{NETWORK}.10"},
    pools={
        "control": {"role": "controlplane", "nodes": list(CONTROL_PLANES), **pool},
        "workers": {"role": "worker", "nodes": list(WORKERS), **pool},
    },
)
images = BootImages("images", spec)


def download(file_name: str, node: str) -> proxmox.download.File:
    return proxmox.download.File(
        file_name,
        node_name=HOST,
        datastore_id="local",
        content_type="import",
        url=images.url(node, "qcow2"),
        file_name=file_name,
        overwrite=False,
    )


def machine(name: str, number: int, disk: proxmox.download.File) -> Machine:
    vm = proxmox.VmLegacy(
        name,
        name=name,
        node_name=HOST,
        vm_id=1000 + number,
        bios="ovmf",
        machine="q35",
        efi_disk={"datastore_id": DATASTORE, "type": "4m", "pre_enrolled_keys": False},
        cpu={"cores": 4, "type": "x86-64-v2-AES"},
        memory={"dedicated": 8192, "floating": 0},
        scsi_hardware="virtio-scsi-pci",
        disks=[
            {"interface": "scsi0", "datastore_id": DATASTORE, "import_from": disk.id, "size": 40}
        ],
        network_devices=[{"bridge": "vmbr0"}],
        initialization={
            "datastore_id": DATASTORE,
            "dns": {"servers": [f"{NETWORK}.1"]},
            "ip_configs": [
                {"ipv4": {"address": f"{NETWORK}.{number}/24", "gateway": f"{NETWORK}.1"}}
            ],
        },
        # Otherwise an edit of the CPU or the memory restarts every VM at once, with no drain.
        reboot_after_update=False,
        stop_on_destroy=True,
        delete_unreferenced_disks_on_destroy=False,
        opts=pulumi.ResourceOptions(ignore_changes=FIXED),
    )
    # A VM that is made again gets the same ID and address, and only its MAC address is new.
    identity = pulumi.Output.concat(vm.id, "/", vm.network_devices[0].mac_address)
    address = vm.initialization.ip_configs[0].ipv4.address
    return Machine(address.apply(lambda cidr: cidr.partition("/")[0]), id=identity)


machines = {}
disks: dict[str, proxmox.download.File] = {}
for node in spec.stack.nodes:
    image = spec.stack.image_of(node)
    file_name = f"talos-{image.version}-{image.schematic_id[:8]}-{image.arch}.qcow2"
    disks[file_name] = disks.get(file_name) or download(file_name, node.name)
    number = (CONTROL_PLANES | WORKERS)[node.name]
    machines[node.name] = machine(node.name, number, disks[file_name])
Cluster("proxmox", spec, machines=machines).export()
