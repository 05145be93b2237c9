"""The actions that apply a firewall to servers, and take it off them."""

from talos_stack.common.documents import Document
from talos_stack.rehearsal.sites.hetzner.cloud import Cloud, CloudRefusal

_MOST_ON_A_SERVER = 5


def apply(cloud: Cloud, identity: str, resources: list[Document]) -> None:
    firewall = cloud.things[identity]
    for resource in resources:
        if resource["type"] == "server":
            server = _server(cloud, resource)
            if int(identity) in server["firewallIds"]:
                raise CloudRefusal("firewall was already applied", "firewall_already_applied")
            server["firewallIds"] = [*server["firewallIds"], int(identity)]
            server["needs"].append(identity)
        else:
            selector = resource["labelSelector"]["selector"]
            firewall["selectors"] = [*firewall.get("selectors", ()), selector]
    if any(
        len(cloud.firewalls_of(each)) > _MOST_ON_A_SERVER for each in cloud.of("server").values()
    ):
        firewall["selectors"] = []
        raise CloudRefusal("too many firewalls on a server", "resource_limit_exceeded")


def remove(cloud: Cloud, identity: str, resources: list[Document]) -> None:
    firewall = cloud.things[identity]
    for resource in resources:
        if resource["type"] != "server":
            if (selector := resource["labelSelector"]["selector"]) not in firewall["selectors"]:
                raise CloudRefusal("resource not found", "firewall_resource_not_found")
            firewall["selectors"] = [other for other in firewall["selectors"] if other != selector]
        elif int(identity) in (server := _server(cloud, resource))["firewallIds"]:
            server["firewallIds"] = [key for key in server["firewallIds"] if key != int(identity)]
            server["needs"].remove(identity)
        elif identity in cloud.firewalls_of(server):
            raise CloudRefusal("applied by a label selector", "firewall_managed_by_label_selector")


def _server(cloud: Cloud, resource: Document) -> Document:
    if server := cloud.of("server").get(str(resource["server"]["id"])):
        return server
    raise CloudRefusal("resource not found", "firewall_resource_not_found")
