"""Nodes as people patch them: each patch is on all nodes, on one role or on a few."""

from support.round_trips import hostname


def document(kind, **fields):
    return {"apiVersion": "v1alpha1", "kind": kind, **fields}


def machine(**fields):
    return {"machine": fields}


FOR_ANY_NODE = (
    machine(sysctls={"vm.swappiness": "1", "fs.inotify.max_user_watches": "1048576"}),
    machine(sysctls={"vm.nr_hugepages": "1024"}),
    machine(env={"GRPC_GO_LOG_SEVERITY_LEVEL": "error"}),
    machine(nodeLabels={"example.com/rack": "01", "example.com/on": "true"}),
    machine(nodeAnnotations={"example.com/note": "a: b # c ${HOME} 'd'"}),
    machine(certSANs=["talos.example.com", "192.0.2.10"]),
    machine(kernel={"modules": [{"name": "nbd"}, {"name": "zfs", "parameters": ["a=1"]}]}),
    machine(kubelet={"extraConfig": {"maxPods": 200, "featureGates": {"UserNamespaces": True}}}),
    machine(kubelet={"nodeIP": {"validSubnets": ["192.0.2.0/24"]}}),
    machine(kubelet={"defaultRuntimeSeccompProfileEnabled": False}),
    machine(features={"hostDNS": {"forwardKubeDNSToHost": False, "resolveMemberNames": True}}),
    machine(features={"kubePrism": {"$patch": "delete"}}),
    machine(time={"servers": ["time.example.com", "192.0.2.3"]}),
    machine(install={"wipe": True, "disk": "/dev/nvme0n1"}),
    machine(registries={"mirrors": {"docker.io": {"endpoints": ["https://m.example.com"]}}}),
    machine(files=[{"path": "/var/a", "op": "create", "permissions": 420, "content": "é\n\ty "}]),
    machine(udev={"rules": ['SUBSYSTEM=="drm", KERNEL=="renderD*", MODE="0660"']}),
    {"cluster": {"discovery": {"registries": {"kubernetes": {"disabled": False}}}}},
    document("WatchdogTimerConfig", device="/dev/watchdog0", timeout="3m0s"),
    document("KmsgLogConfig", name="remote", url="udp://192.0.2.7:514/"),
    document("VolumeConfig", name="EPHEMERAL", provisioning={"maxSize": "40GiB"}),
)
FOR_CONTROL_PLANES = (
    {"cluster": {"allowSchedulingOnControlPlanes": True}},
    {"cluster": {"apiServer": {"certSANs": ["k8s.example.com"]}}},
    {"cluster": {"apiServer": {"auditPolicy": {"rules": [{"level": "None"}]}}}},
    {"cluster": {"apiServer": {"extraArgs": {"event-ttl": "3h"}}}},
    {"cluster": {"etcd": {"advertisedSubnets": ["192.0.2.0/24"]}}},
    {"cluster": {"scheduler": {"extraArgs": {"bind-address": "0.0.0.0"}}}},
    {"cluster": {"coreDNS": {"disabled": True}}},
    {"cluster": {"extraManifests": ["https://example.com/a.yaml"]}},
    machine(nodeLabels={"$patch": "delete"}),
)
FOR_THE_CLUSTER = (
    {"cluster": {"network": {"cni": {"name": "none"}}, "proxy": {"disabled": True}}},
    {"cluster": {"network": {"podSubnets": ["10.42.0.0/16"], "serviceSubnets": ["10.43.0.0/16"]}}},
    {"cluster": {"network": {"dnsDomain": "home.arpa"}}},
)


def links(address, takes_documents):
    """Each way to give a node its address."""
    routes = [{"network": "0.0.0.0/0", "gateway": "192.0.2.1"}]
    static = {"addresses": [f"{address}/24"], "routes": routes}
    for interface in (
        {"interface": "eth0", **static},
        {"deviceSelector": {"busPath": "0*"}, "dhcp": True},
        {"interface": "eth0", "vlans": [{"vlanId": 20, **static}]},
        {"interface": "bond0", "bond": {"mode": "802.3ad", "interfaces": ["a", "b"]}, **static},
    ):
        yield [machine(network={"interfaces": [interface]})]
    yield []
    static = {"addresses": [{"address": f"{address}/24"}], "routes": [{"gateway": "192.0.2.1"}]}
    if takes_documents:
        yield [document("LinkConfig", name="enp1s0", mtu=9000, **static)]
        yield [document("DHCPv4Config", name="enp1s0")]
        yield [
            document("LinkAliasConfig", name="net0", selector={"match": 'link.driver == "igb"'}),
            document("VLANConfig", name="net0.20", vlanID=20, parent="net0", **static),
        ]


def random_nodes(random, takes_documents):
    """Each node's name, role, address and patches."""
    control_planes = [f"cp{number}" for number in range(random.choice((1, 3)))]
    names = [*control_planes, *(f"w{number}" for number in range(random.randint(0, 4)))]
    groups = (names, control_planes, names[len(control_planes) :], random.sample(names, 1))
    holders = [(patch, random.choice(groups)) for patch in random.sample(FOR_ANY_NODE, 9)]
    holders += [(patch, control_planes) for patch in random.sample(FOR_CONTROL_PLANES, 3)]
    holders += [(patch, names) for patch in random.sample(FOR_THE_CLUSTER, 1)]
    usual = random.random()
    for host, name in enumerate(names, 11):
        ways = list(links(address := f"192.0.2.{host}", takes_documents))
        own = ways[int(len(ways) * (usual if random.random() < 0.7 else random.random()))]
        named = hostname(name) if takes_documents else machine(network={"hostname": name})
        patches = [named, *own, *(patch for patch, group in holders if name in group)]
        yield name, "controlplane" if name in control_planes else "worker", address, patches
