"""One node: containerd, the kubelet and kube-proxy, in namespaces of their own."""

import json
import subprocess
from base64 import b64decode
from ipaddress import ip_network

from support.real_nodes.world import BRIDGE, ROUTER, WEB, run
from talos_stack.common.documents import dump
from talos_stack.rehearsal import tools

# The kubelet writes these, and they are the whole host's. So it gets plain files in their place.
_HOST_SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/keys/root_maxbytes": 25000000,
}
_BOOT = """
set -e
hostname "$NAME"
mount --rbind var /var
mount -t tmpfs tmpfs /run
mount -t sysfs -o ro sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
for part in vm kernel fs; do mount --bind -o ro /proc/sys/$part /proc/sys/$part; done
(cd sysctls && find . -type f -exec mount --bind {} /proc/sys/{} ';')
mount --bind os-release /etc/os-release
mount --bind resolv.conf /etc/resolv.conf
mount --make-rshared /
echo 1 >/proc/sys/net/ipv4/ip_forward
keep() { while :; do "$@" >>"$LOGS-$1.log" 2>&1 || sleep 1; done; }
keep containerd --config containerd.toml &
keep kubelet --config kubelet.yaml --kubeconfig kubeconfig --node-ip "$ADDRESS" &
keep kube-proxy --config kube-proxy.yaml &
wait
"""
_CONTAINERD = """
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "registry.k8s.io/pause:3.10"
  disable_apparmor = true
  disable_cgroup = true
  restrict_oom_score_adj = true
  cni = {{bin_dir = "/usr/lib/cni", conf_dir = "/var/cni"}}
  registry.mirrors."*".endpoint = ["http://{registry}"]
"""


class Node:
    """It runs with what the lab's machine was configured with."""

    def __init__(self, machine, workspace, nameservers, taints, kubeconfig):
        self.name, self.address = machine.name, str(machine.node_addresses[0])
        self.kubelet_run = machine.kubelet_run
        self._folder = workspace.folder(f"nodes/{self.name}")
        self.etcd_folder = self._folder / "var/lib/etcd"
        self._mounts = []
        self._connect()
        self._write_files(machine, nameservers, taints)
        self._write("kubeconfig", kubeconfig)
        for label in machine.provision().errors:
            if label.startswith("u-") and machine.volumes.is_ready(label):
                self._mounts.append(workspace.folder(f"nodes/{self.name}/var/mnt/{label[2:]}"))
                run("mount", "-t", "tmpfs", "tmpfs", self._mounts[-1])
        variables = {
            "NAME": self.name,
            "ADDRESS": self.address,
            "LOGS": str(workspace.logs / self.name),
            "PATH": f"{tools.install()}:/usr/sbin:/usr/bin:/sbin:/bin",
        }
        own = "--mount", "--uts", "--ipc", "--cgroup", "--pid", "--fork", "--kill-child"
        enter = "nsenter", f"--net=/run/netns/{self.name}", "unshare", *own, "--mount-proc"
        self._process = subprocess.Popen(
            [*enter, "bash", "-c", _BOOT], cwd=self._folder, env=variables, stdin=subprocess.DEVNULL
        )

    def stop(self):
        self._process.kill()
        self._process.wait()
        for mount in self._mounts:
            run("umount", "--lazy", mount)
        run("ip", "link", "delete", self.name)
        run("ip", "netns", "delete", self.name)

    def run_static_pods(self, pods):
        """They carry Talos's names and versions. The lab's own processes do their work."""
        for pod in pods:
            manifest = pod.manifest
            idle = {"name": pod.name, "image": "registry.k8s.io/pause:3.10"}
            manifest["spec"] = {"hostNetwork": True, "containers": [idle]}
            self._write(f"var/manifests/{pod.name}.yaml", dump(manifest))

    def run_own_pods(self, pods):
        for pod in pods:
            self._write(f"var/manifests/own-{pod['metadata']['name']}.yaml", dump(pod))

    def join_pod_network(self, pod_cidr):
        """Each pod gets a link to its node, and the router knows which node has which pods."""
        ipam = {"type": "host-local", "subnet": pod_cidr, "routes": [{"dst": "0.0.0.0/0"}]}
        network = {"cniVersion": "1.0.0", "name": "lab", "plugins": [{"type": "ptp", "ipam": ipam}]}
        if self._write("var/cni/10-lab.conflist", json.dumps(network)):
            run("ip", "route", "replace", pod_cidr, "via", self.address)

    def _connect(self):
        run("ip", "netns", "add", self.name)
        peer = "peer", "name", "eth0", "netns", self.name
        run("ip", "link", "add", self.name, "up", "master", BRIDGE, "type", "veth", *peer)
        commands = f"""
            link set lo up
            link set eth0 up
            address add {self.address}/24 dev eth0
            route add default via {ROUTER}
        """
        run("ip", "-n", self.name, "-batch", "-", input=commands)

    def _write(self, name, text):
        """Says whether the file has changed."""
        file = self._folder / name
        if file.exists() and file.read_text() == text:
            return False
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return True

    def _write_files(self, machine, nameservers, taints):
        config = machine.config
        kubelet = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "authentication": {"x509": {"clientCAFile": "ca.crt"}},
            "clusterDNS": [dns_address(config)],
            "clusterDomain": config.get("cluster.network.dnsDomain"),
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "registerWithTaints": taints,
            "staticPodPath": "/var/manifests",
            "serializeImagePulls": False,
            # The rest is for a node that shares its kernel, its disk and its cgroups' limits.
            "cgroupsPerQOS": False,
            "enforceNodeAllocatable": [],
            "evictionHard": {"nodefs.available": "100Mi"},
            "failSwapOn": False,
            "imageGCHighThresholdPercent": 100,
            "localStorageCapacityIsolation": False,
            "makeIPTablesUtilChains": False,
            "oomScoreAdj": 0,
            "volumePluginDir": "/var/volume-plugins",
        }
        leave_alone = {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"}
        proxy = {
            "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
            "kind": "KubeProxyConfiguration",
            "mode": "nftables",
            "clientConnection": {"kubeconfig": "kubeconfig"},
            "clusterCIDR": config.get("cluster.network.podSubnets")[0],
            "conntrack": leave_alone,
            "oomScoreAdj": 0,
        }
        files = {
            "ca.crt": b64decode(config.get("cluster.ca.crt")).decode(),
            "containerd.toml": _CONTAINERD.format(registry=WEB),
            "kubelet.yaml": dump(kubelet),
            "kube-proxy.yaml": dump(proxy),
            "os-release": f'PRETTY_NAME="Talos ({machine.image.version})"\n',
            "resolv.conf": "".join(f"nameserver {address}\n" for address in nameservers),
            "sysctls/kernel/random/boot_id": machine.boot_id,
            **{f"sysctls/{name}": f"{value}\n" for name, value in _HOST_SYSCTLS.items()},
        }
        for name, text in files.items():
            self._write(name, text)
        for name in ("cni", "manifests"):
            (self._folder / "var" / name).mkdir(parents=True, exist_ok=True)
        (self._folder / "var/cni/10-lab.conflist").unlink(missing_ok=True)
        for own_pod in self._folder.glob("var/manifests/own-*"):
            own_pod.unlink()
        self.etcd_folder.mkdir(parents=True, exist_ok=True)
        self.etcd_folder.chmod(0o700)
        if not (self._folder / "var/run").is_symlink():
            (self._folder / "var/run").symlink_to("/run")


def dns_address(config):
    return str(ip_network(config.get("cluster.network.serviceSubnets")[0])[10])
