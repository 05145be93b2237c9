"""The sharing.io cluster, composed by hand from the components."""

import pulumi
import pulumi_equinix_metal as metal
import pulumi_kubernetes as k8s
import pulumiverse_talos as talos
import yaml

import talos_stack as ts

config, token = pulumi.Config("sharing"), pulumi.Config("equinix-metal").require_secret("authToken")
project, metro, plan = config.require("projectId"), "hk", "c3.medium.x86"
site = {"provider": "equinix-metal", "projectId": project, "metro": metro}
pool = {"role": "controlplane", "plan": plan, "nodes": ["node1", "node2", "node3"]}
common = ts.ClusterSettings(
    talos_version="v1.13.9",
    kubernetes_version="v1.35.4",
    cni="flannel",
    extensions=["iscsi-tools", "mdadm", "zfs"],
    admin_cidrs=[config.require("adminCidr")],
    firewall={"allow": [{"name": "metallb", "ports": [7946], "from": "nodes"}]},
    allow_local_state=config.get_bool("allowLocalState", False),
)
secrets = {"equinix-metal:authToken": token}
spec = ts.build_stack("sharing-io", cluster=common, site=site, pools={"all": pool}, secrets=secrets)

# 1. Floating IPs.
addresses = {
    purpose: ts.FloatingIp(purpose, ts.EquinixReservedIp(project, metro)).address
    for purpose in ("api", "ingress")
}

# 2. Servers that boot Talos. Each becomes a TalosNode, with routes to its BGP neighbors.
image = spec.stack.image_of(spec.stack.nodes[0])
registered = talos.imagefactory.Schematic("image", schematic=yaml.dump(image.schematic))
nodes = {}
for node in spec.stack.nodes:
    device = metal.Device(
        node.name,
        project_id=project,
        metro=metro,
        plan=plan,
        hostname=node.name,
        billing_cycle="hourly",
        operating_system="custom_ipxe",
        ipxe_script_url=spec.stack.site.boot_image(image),
        opts=pulumi.ResourceOptions(depends_on=[registered]),
    )
    session = metal.BgpSession(node.name, device_id=device.id, address_family="ipv4")
    neighbors = ts.equinix_bgp_neighbors(device, session)
    machine = ts.Machine(device.access_public_ipv4, bgp_neighbors=neighbors)
    nodes[node.name] = ts.TalosNode(f"sharing-{node.name}", ts.NodeSettings(machine))

cluster = ts.TalosCluster(
    "sharing", ts.TalosClusterSettings(spec, nodes=nodes, addresses=addresses)
)
provider = k8s.Provider("sharing", kubeconfig=cluster.kubeconfig, cluster_identifier="sharing-io")


def after(*first: pulumi.Resource) -> pulumi.ResourceOptions:
    return pulumi.ResourceOptions(provider=provider, depends_on=first, deleted_with=cluster.roster)


# 3. Secrets that must exist before their workloads.
ts.Namespace("cert-manager", "restricted", after())
tsig = {"cert-manager/rfc2136": {"key": ts.Generated(length=32, base64=True)}}
keys = ts.BootstrapSecrets("dns", ts.BootstrapSecretsSettings(tsig), after())

# 4. Helm releases.
chart = ts.Chart("oci://quay.io/jetstack/charts/cert-manager", "v1.21.1")
settings = ts.ReleaseSettings(chart, "cert-manager", values={"crds": {"enabled": True}})
ts.HelmRelease("cert-manager", settings, after(keys))

chart = ts.Chart("flux2", "2.18.3", "https://fluxcd-community.github.io/helm-charts")
ts.HelmRelease("flux", ts.ReleaseSettings(chart, "flux-system", "restricted"), after())

chart = ts.Chart("metallb", "0.16.1", "https://metallb.github.io/metallb")
settings = ts.ReleaseSettings(chart, "metallb-system", "privileged", {"frrk8s": {"enabled": False}})
metallb = ts.HelmRelease("metallb", settings, after())


def announce(kind: str, name: str, version: str = "v1beta1", **fields: object) -> None:
    metadata = {"name": name, "namespace": "metallb-system"}
    head = {"apiVersion": f"metallb.io/{version}", "kind": kind, "metadata": metadata}
    ts.KubernetesObject(head | {"spec": fields}, after(metallb))


announce("IPAddressPool", "ingress", addresses=[pulumi.Output.concat(addresses["ingress"], "/32")])
announce("BGPAdvertisement", "services")
for index in range(2):
    peer = neighbors.apply(lambda each, index=index: each[index].address)
    session = {"myASN": 65000, "peerASN": 65530, "ebgpMultiHop": True}
    announce("BGPPeer", f"router-{index + 1}", "v1beta2", peerAddress=peer, **session)

pulumi.export("kubeconfig", cluster.kubeconfig)
pulumi.export("talosconfig", cluster.talosconfig)
pulumi.export("addresses", addresses)
