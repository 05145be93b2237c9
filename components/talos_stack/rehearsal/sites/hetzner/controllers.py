"""What Hetzner's cloud controller and the cluster autoscaler would do, once they are installed."""

import json
import secrets
from base64 import b64decode

from talos_stack.clients.kubernetes.api import KubernetesApi
from talos_stack.common.documents import Document, dig
from talos_stack.common.manifests import Ref
from talos_stack.rehearsal.kubernetes.releases import Releases
from talos_stack.rehearsal.sites.hetzner.cloud import Cloud
from talos_stack.rehearsal.talos.configuration import Configuration

GROUP = "hcloud/node-group"


def control_nodes(cloud: Cloud, api: KubernetesApi) -> None:
    """Gives each Node its server's ID and address, and deletes a Node whose server is gone."""
    machines = {key: server["machine"] for key, server in cloud.of("server").items()}
    servers = {machine.name: key for key, machine in machines.items()}
    for node in api.list(Ref("v1", "Node")):
        ref, has_id = Ref.of(node), dig(node, "spec.providerID")
        if ref.name in servers and not has_id:
            api.patch(ref, {"spec": {"providerID": f"hcloud://{servers[ref.name]}"}})
        elif ref.name not in servers and has_id:
            api.delete(ref)
        if ref.name in servers:
            public = {"type": "ExternalIP", "address": machines[servers[ref.name]].boot_address}
            if public not in (addresses := dig(node, "status.addresses", [])):
                api.patch(ref, {"status": {"addresses": [*addresses, public]}}, "status")


class Autoscaler:
    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self.demand: dict[str, int] = {}
        """How many servers each group's pods need. The lab runs no pods, so it has to be told."""

    def servers(self, group: str | None = None) -> dict[str, Document]:
        labelled = self._cloud.of("server").items()
        autoscaled = {
            key: server for key, server in labelled if GROUP in (server.get("labels") or ())
        }
        return {
            key: server
            for key, server in autoscaled.items()
            if group in (None, server["labels"][GROUP])
        }

    def scale(self, releases: Releases) -> None:
        if not self.demand or not self._cloud.fleet.etcd.has_quorum:
            return
        if (release := releases.of_chart("cluster-autoscaler")) is None:
            return
        ref = Ref("apps/v1", "Deployment", "", release.namespace)
        selector = "app.kubernetes.io/instance=cluster-autoscaler"
        running = releases.control_plane.api.list(ref, labelSelector=selector)
        if not any(deployment["spec"]["replicas"] for deployment in running):
            return
        for group in release.values["autoscalingGroups"]:
            wanted = min(self.demand.get(group["name"], 0), group["maxSize"])
            if len(self.servers(group["name"])) < wanted:
                self._make(group, release.values, release.namespace, releases)

    def _make(self, group: Document, values: Document, namespace: str, releases: Releases) -> None:
        """Creates a server from the autoscaler's snapshot and configuration, even if stale."""
        (mounted,) = values["extraVolumeSecrets"].values()
        secret = releases.control_plane.api.get(Ref("v1", "Secret", mounted["name"], namespace))
        config = json.loads(b64decode(dig(secret, ("data", "cluster-config"))))
        user_data = config["nodeConfigs"][group["name"]]["cloudInit"]
        configuration = Configuration.validated(user_data, releases.workspace)
        name, plan = f"{group['name']}-{secrets.token_hex(8)}", group["instanceType"]
        order = {
            "name": name,
            "serverType": plan,
            "location": group["region"],
            "image": str(config["imagesForArch"]["arm64" if plan.startswith("cax") else "amd64"]),
            "networks": [{"networkId": int(values["extraEnv"]["HCLOUD_NETWORK"])}],
            "firewallIds": [int(values["extraEnv"]["HCLOUD_FIREWALL"])],
            "labels": {GROUP: group["name"]},
        }
        identity, _ = self._cloud.create_server(name, order)
        self._cloud.fleet.configure(self._cloud.things[identity]["machine"], configuration)
