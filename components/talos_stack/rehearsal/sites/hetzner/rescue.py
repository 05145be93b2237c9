"""A server in Hetzner's rescue system. It reads the script that it is sent, and runs nothing."""

import re
from dataclasses import dataclass

from talos_stack.common.documents import Document
from talos_stack.rehearsal.sites.hetzner.cloud import Cloud
from talos_stack.rehearsal.steps import Refusal
from talos_stack.rehearsal.talos.configuration import Image

_IMAGE = re.compile(
    r"https://factory\.talos\.dev/image/(\w{64})/(v[\d.]+)/hcloud-(a\w\w64)\.raw\.xz"
)
# The rescue system boots only after the 11 dials that `pulumi-command` makes by default.
_DIALS_TO_BOOT = 11


@dataclass(frozen=True)
class RescueSystem:
    cloud: Cloud
    server: Document

    @classmethod
    def dial(cls, cloud: Cloud, host: str, port: int) -> "RescueSystem":
        for server in cloud.of("server").values():
            if server.get("rescue") and (server["machine"].boot_address, 22) == (host, port):
                server["dials"] = server.get("dials", 0) + 1
                is_up = server["dials"] > _DIALS_TO_BOOT
                if is_up and cloud.admits(server, cloud.fleet.admin_address, port):
                    return cls(cloud, server)
        raise Refusal(f"dial tcp {host}:{port}: connect: connection refused")

    def admits(self, user: str, public_key: str) -> bool:
        keys = (self.cloud.things[key_id]["publicKey"] for key_id in self.server["sshKeys"])
        return user == "root" and public_key in keys

    def run(self, command: str, stdin: str) -> None:
        if command != "bash -s":
            raise Refusal(f"the lab's rescue system takes only a script for bash, not `{command}`")
        fleet, machine, image = self.cloud.fleet, self.server["machine"], _IMAGE.search(stdin)
        if not image or image[1] not in fleet.schematics:
            raise Refusal("curl: (22) The requested URL returned error: 404")
        if (image[3] == "arm64") != self.server["serverType"].startswith("cax"):
            raise Refusal(f"{machine.label} cannot boot an image for {image[3]}")
        with fleet.steps.run("write-image", machine.label, image[2]):
            machine.image, self.server["rescue"] = Image(image[2], image[1]), None
            machine.is_installed = True
            if "reboot" in stdin:
                fleet.reboot(machine)
