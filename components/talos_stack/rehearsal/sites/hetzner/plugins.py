"""`pulumi-hcloud`, whose IDs are text and whose references are numbers."""

from collections.abc import Callable
from dataclasses import replace
from uuid import uuid4

from talos_stack.common.documents import Document
from talos_stack.rehearsal.plugins.model import Plugin, Resource, WithToken
from talos_stack.rehearsal.sites.hetzner.cloud import Cloud, CloudRefusal, architecture_of

_RULE = {"direction": str, "protocol": str, "description?": str, "port?": str, "sourceIps": [str]}
_SERVER = {
    **dict.fromkeys(("name", "serverType", "location", "image", "rescue?"), str),
    "sshKeys?": [str],
    "firewallIds?": [int],
    "placementGroupId?": int,
    "networks": [{"networkId": int, "aliasIps?": [str]}],
    "labels": dict,
}


Create = Callable[[Document], tuple[str, Document]]


def hcloud(cloud: Cloud) -> Plugin:
    def thing(inputs: Document, create: Create, *replaced_by: str) -> Resource:
        def update(identity: str, _: Document, news: Document) -> Document:
            cloud.things[identity] |= news
            return {}

        return Resource(
            inputs,
            create,
            replaced_by,
            update=update,
            delete=lambda identity, _: cloud.remove(identity),
            exists=lambda identity, _: identity in cloud.things,
        )

    def plain(kind: str, *references: str) -> Create:
        def create(given: Document) -> tuple[str, Document]:
            fields = {"name": str(uuid4())} | given
            with cloud.steps.run("network", kind):
                return cloud.add(kind, fields, *(given[key] for key in references)), {}

        return create

    def addressed(kind: str, output: str) -> Create:
        def create(given: Document) -> tuple[str, Document]:
            address = {output: str(cloud.new_address("203.0.113.0"))}
            with cloud.steps.run("address", label(given), address[output]):
                return cloud.add(kind, given | address), address

        return create

    def snapshot(given: Document) -> tuple[str, Document]:
        seed = cloud.things[str(given["serverId"])]
        architecture = architecture_of(seed["serverType"])
        return plain("snapshot")(
            given | {"holds": seed["machine"].image, "architecture": architecture}
        )

    def label(given: Document) -> str:
        """The name without the cluster's prefix."""
        return str(given["name"]).removeprefix(f"{cloud.cluster}-")

    def delete_existing(identity: str, props: Document) -> None:
        """For some kinds, the real plugin fails if the resource is already gone."""
        if identity not in cloud.things:
            raise CloudRefusal(f"{props.get('name', identity)} not found", "not_found")
        cloud.remove(identity)

    def release(identity: str, props: Document) -> None:
        with cloud.steps.run("release-machine", label(props)):
            delete_existing(identity, props)

    def reread_server(inputs: Document) -> Document:
        """The real plugin, too, takes a firewall that a label applies for the server's own."""
        (live,) = (each for each in cloud.of("server").values() if each["name"] == inputs["name"])
        applied = list(map(int, cloud.firewalls_of(live)))
        return inputs | {"serverType": live["serverType"], "firewallIds": applied}

    def update_server(identity: str, olds: Document, news: Document) -> Document:
        live = cloud.things[identity]
        if olds["serverType"] != news["serverType"]:
            cloud.steps.record("unsafe", label(news), "the provider cut its power for a new type")
        live |= {key: value for key, value in news.items() if value != olds.get(key)}
        return {}

    subnet = {"networkId": int, "type": str, "networkZone": str, "ipRange": str}
    balancer = {"name": str, "loadBalancerType": str, "location": str, "deleteProtection?": bool}
    firewall = thing({"name": str, "rules": [_RULE]}, plain("firewall"))
    group = thing({"name?": str, "type": str, "labels?": dict}, plain("group"), "type")
    server = thing(
        _SERVER,
        lambda given: cloud.create_server(label(given), given),
        *("location", "image", "sshKeys"),
    )
    resources = {
        "network:Network": thing({"name": str, "ipRange": str}, plain("network"), "ipRange"),
        "networkSubnet:NetworkSubnet": thing(subnet, plain("subnet", "networkId"), *subnet),
        "firewall:Firewall": replace(firewall, delete=delete_existing),
        "sshKey:SshKey": thing({"name": str, "publicKey": str}, plain("SSH key"), "publicKey"),
        "placementGroup:PlacementGroup": replace(group, delete=delete_existing),
        "snapshot:Snapshot": thing({"serverId": int, "description?": str}, snapshot, "serverId"),
        "floatingIp:FloatingIp": thing(
            {"name": str, "type": str, "homeLocation": str},
            addressed("floating IP", "ipAddress"),
            *("type", "homeLocation"),
        ),
        "loadBalancer:LoadBalancer": thing(
            balancer, addressed("load balancer", "ipv4"), "location"
        ),
        "server:Server": replace(
            server, update=update_server, delete=release, reread=reread_server
        ),
    }
    tokens = {f"hcloud:index/{name}": resource for name, resource in resources.items()}
    return WithToken(tokens, {}, "token", cloud.token)
