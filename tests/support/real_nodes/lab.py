"""A lab whose nodes run real pods."""

import json
import os
import shutil
import ssl
import subprocess
import sys
from pathlib import Path

import httpx2

from support.labs import TALOS_STACK, DrivenLab
from support.real_nodes import programs, stand_ins, world
from support.real_nodes.cluster import RealCluster, WholeControlPlane
from support.stacks import GONE, homelab
from talos_stack.rehearsal.network import inject
from talos_stack.rehearsal.network.proxy import Route

NO_ADDRESSES = dict.fromkeys(("site.loadBalancerRange", "site.addresses", "site.bgp"), GONE)


def three_nodes(changes=None):
    """The homelab's control planes. The harness is their pod network."""
    own = {
        "cluster.talosVersion": "v1.12.6",
        "cluster.kubernetesVersion": "v1.34.3",
        "cluster.cni": "none",
        "cluster.deletionProtection": False,
        "site.nameservers": [world.NAME_SERVER],
        "pools.workers": GONE,
        "addons": {},
    }
    return homelab(own | (changes or {}))


class RealNodesLab(DrivenLab):
    control_plane_type, cluster_type = WholeControlPlane, RealCluster

    def __init__(self, folder, sections, with_addons=False, **options):
        if with_addons:
            options |= {"real_plugins": True, "plugin_folder": programs.ADDONS}
            options["upstream"] = programs.ADDONS / "upstream"
        super().__init__(folder, sections, thrifty=False, node_timeout=240, **options)

    def _build(self, source):
        super()._build(source)
        # The API server calls webhooks and kubelets itself, and not through the lab's proxy.
        kubelets = (f"{node.entry.address.v4}:10250" for node in self.project.settings().nodes)
        self.workspace.environment["no_proxy"] = ",".join([".svc", *kubelets])
        if keep := os.getenv("TALOS_STACK_LOGS"):
            self._open.callback(shutil.copytree, self.workspace.logs, keep, dirs_exist_ok=True)
        tsig, stack = self.secrets.get("talos-stack:tsigSecret"), self.project.settings()
        self.world = self._keep(world.World(self.workspace, self.web.authority, stack, tsig))
        with Path(self.environment["SSL_CERT_FILE"]).open("ab") as trusted:
            trusted.write(self.world.roots)
        real_dns = {(world.NAME_SERVER, 53): Route(53)}
        self.proxy.routers.insert(0, lambda *address: real_dns.get(address))
        # Real controllers take the place of all that the lab would play.
        volumes = self.workspace.folder("volumes")
        self.cluster.kubelets.chores[:] = [
            lambda: stand_ins.reflect(self.cluster.api),
            lambda: stand_ins.provision(self.cluster.api, volumes),
        ]
        # The lab is closed by then, so this stops the nodes.
        self._open.callback(self.cluster.kubelets.report)

    def start_verify(self, *arguments, **options):
        """The sandbox has a route to the reserved addresses, so they are not led to the proxy."""
        paths = self.environment["PYTHONPATH"].split(os.pathsep)
        paths.remove(str(Path(inject.__file__).parent))
        environment = self.environment | {"PYTHONPATH": os.pathsep.join(paths)}
        command = TALOS_STACK, "verify", "-s", self.stack_name, *arguments
        return self.start(*command, env=environment, stdout=subprocess.PIPE, **options)

    def verify(self, *arguments):
        """Each check's outcome and message, by its name. The exit code must agree with them."""
        with self.start_verify("--json", *arguments) as process:
            report = json.loads(process.stdout.read())
        for check in report["checks"]:
            print(*check.values(), sep=" | ", file=sys.stderr)
        failed = [check for check in report["checks"] if check["outcome"] == "failed"]
        assert (process.returncode, report["passed"]) == (int(bool(failed)), not failed)
        return {check["name"]: (check["outcome"], check["message"]) for check in report["checks"]}

    def failures(self, *arguments):
        results = self.verify(*arguments)
        return {name: text for name, (outcome, text) in results.items() if outcome == "failed"}

    def https(self, method, url):
        """As a visitor would, by the name server's answer."""
        tls = ssl.create_default_context(cafile=self.environment["SSL_CERT_FILE"])
        return httpx2.request(method, url, verify=tls, trust_env=False)

    def kubectl(self, *arguments, **options):
        file = self.cluster.control_plane.kubeconfig_file
        kubectl = self.workspace.programs["kubectl"], f"--kubeconfig={file}"
        return world.run(*kubectl, *arguments, env=self.workspace.environment, **options)
