"""The lab: the real engine in a scratch project, with stand-ins for all that it would touch."""

import secrets
import subprocess
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path
from typing import Any, Self

from talos_stack.clients import stack_config
from talos_stack.common.errors import StackError
from talos_stack.rehearsal import buckets, control, tools
from talos_stack.rehearsal.coverage import Coverage
from talos_stack.rehearsal.dns import DnsStandIn
from talos_stack.rehearsal.environment import PROXIES, ask_for_bucket_keys, environment
from talos_stack.rehearsal.kubernetes.authentik import Issuer
from talos_stack.rehearsal.kubernetes.chart_server import ChartServer
from talos_stack.rehearsal.kubernetes.control_plane import ControlPlane
from talos_stack.rehearsal.kubernetes.downloads import Downloads
from talos_stack.rehearsal.kubernetes.lab_cluster import LabCluster
from talos_stack.rehearsal.kubernetes.observer import Observer
from talos_stack.rehearsal.kubernetes.pods import Pods
from talos_stack.rehearsal.kubernetes.releases import Releases
from talos_stack.rehearsal.kubernetes.upstream import Upstream
from talos_stack.rehearsal.network.proxy import Proxy
from talos_stack.rehearsal.network.ssh import SshServer
from talos_stack.rehearsal.network.web import Answer, Request, Web
from talos_stack.rehearsal.plugins import detour, real
from talos_stack.rehearsal.plugins.host import PluginHost
from talos_stack.rehearsal.plugins.kubernetes import KubernetesPlugin
from talos_stack.rehearsal.plugins.model import Plugin
from talos_stack.rehearsal.plugins.random import random_plugin
from talos_stack.rehearsal.plugins.talos import TalosStandIn
from talos_stack.rehearsal.project import Project
from talos_stack.rehearsal.sites.base import stand_in_for
from talos_stack.rehearsal.steps import Steps
from talos_stack.rehearsal.talos import factory
from talos_stack.rehearsal.talos.fleet import Fleet
from talos_stack.rehearsal.talos_api import TalosApi
from talos_stack.rehearsal.workspace import Workspace
from talos_stack.settings import stack_file

_ANY_ADMIN = IPv4Address("192.0.2.254")
_SETTING_UP = (("pulumi", "config"), ("pulumi", "stack"))


@dataclass(frozen=True)
class LabOptions:
    upstream: Path | None = None
    """A folder with charts, values and CRDs."""
    offline: bool = False
    """Download no chart."""
    jitter: float = 0
    """Each step takes up to this many seconds longer, at random."""
    seed: int = 0
    node_timeout: int = 90
    """Replaces `cluster.nodeTimeout`, since nothing in the lab takes minutes."""
    environment: Mapping[str, str] = field(default_factory=dict)
    secrets: Mapping[str, str] = field(default_factory=dict)
    """Secrets to use in place of random ones, for a state that another lab wrote."""
    real_plugins: bool = False
    """Use each real provider plugin that Pulumi has installed, or that lies in `plugin_folder`."""
    plugin_folder: Path | None = None


class Lab:
    control_plane_type, cluster_type = ControlPlane, LabCluster

    def __init__(self, source: Path, stack: str, options: LabOptions) -> None:
        self.stack_name = stack.rpartition("/")[2]
        self.options = options
        self.steps = Steps(options.jitter, options.seed)
        self.coverage = Coverage()
        self.secrets: dict[str, str] = {}
        """The throw-away secrets of the stack's configuration."""
        self.handed_out: set[str] = set()
        """Every secret that must never be seen in clear text."""
        self._seen: object = None
        with ExitStack() as self._open:
            self._build(source)
            self._select_stack()
            self._open = self._open.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.steps.closed.set()
        self._open.close()

    def start(self, *command: str, **options: Any) -> "subprocess.Popen[str]":
        """Run a command in the scratch project, where it reaches nothing but the lab."""
        if command[:2] not in _SETTING_UP:
            self._supply_bucket_keys()
        options = {"cwd": self.project.folder, "env": self.environment, **options}
        try:
            return subprocess.Popen(command, text=True, **options)
        except OSError as error:
            raise StackError(f"Cannot run {command[0]}: {error.strerror}.") from None

    def run(
        self, *command: str, given: str = "", **options: Any
    ) -> "subprocess.CompletedProcess[str]":
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = self.start(*command, **pipes | options)
        output, errors = process.communicate(given)
        return subprocess.CompletedProcess(command, process.returncode, output, errors)

    def pulumi(self, *arguments: str, given: str = "") -> str:
        done = self.run("pulumi", *arguments, "--non-interactive", given=given)
        if done.returncode:
            raise StackError(f"`pulumi {arguments[0]}` failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    def set_secret(self, key: str, value: str) -> None:
        self.secrets[key] = value
        self.handed_out.add(value)
        self.pulumi("config", "set", "--secret", key, given=value)

    def follow_edits(self) -> None:
        """Supplies bucket keys in a shell, whose commands do not go through `start`."""

        def answer(_: Request) -> Answer:
            self._supply_bucket_keys()
            return 200, ""

        self.web.serve(buckets.KEYS_URL, answer)
        ask_for_bucket_keys(self.workspace, self.project.file)

    def _supply_bucket_keys(self) -> None:
        """An edit may add a bucket to a stack that had none, and so no keys for one."""
        if self.buckets.are_wanted:
            written = self.project.file.read_text(encoding="utf-8")
            for key in (key for key in buckets.KEYS if key not in written):
                self.set_secret(key, self.secrets.get(key) or secrets.token_hex(32))

    def _bucket_key(self, key: str) -> str:
        """If the user set a key before the lab did, the bucket accepts the user's key."""
        if key not in self.secrets:
            self.secrets[key] = self.pulumi("config", "get", key).strip()
        return self.secrets[key]

    def _keep(self, closable: Any) -> Any:
        return self._open.enter_context(closing(closable))

    def _build(self, source: Path) -> None:
        file = stack_file.path_of(self.stack_name, source)
        talos = stack_config.read_file(file).settings.newest_talos if file.exists() else None
        self.workspace: Workspace = self._keep(Workspace(tools.programs(talos)))
        folder = self.workspace.folder("project")
        self.project = Project(source, self.stack_name, folder, self.options.node_timeout)
        stack = self.project.settings()
        for key, secret in stack.secrets().items():
            if secret.required or key in self.project.secret_keys:
                self.secrets[key] = secret.example.format(secrets.token_hex(32))
        self.secrets |= self.options.secrets

        self.proxy: Proxy = self._keep(Proxy(lambda target: self.steps.record("refused", target)))
        self.web: Web = self._keep(Web())
        self.dns: DnsStandIn = self._keep(DnsStandIn(stack.dns, self.secrets, self.web, self.steps))
        self.buckets: buckets.Buckets = self._keep(
            buckets.Buckets(self.project.settings, self._bucket_key, self.web.authority, self.steps)
        )
        # The program reaches the nodes by IPv4.
        admins = [cidr for cidr in stack.cluster.admin_cidrs if isinstance(cidr, IPv4Network)]
        self.fleet = Fleet(self.steps, admins[0].network_address if admins else _ANY_ADMIN)
        site = self.site = stand_in_for(stack.site)(self.fleet, self.project.settings, self.secrets)
        if site.program:
            (folder / "__main__.py").write_text(site.program)
        self.fleet.site_defects, self.fleet.look_around = site.defects, self._look_around
        self.fleet.far_peers, self.fleet.screen = site.far_peers, site.screen
        self.fleet.pod_network = lambda: self.project.settings().cni
        self._look_around()
        for url, service in site.services().items():
            self.web.serve(url, service)

        control_plane = self.control_plane_type(self.workspace)
        helm = self.workspace.programs["helm"]
        self.upstream = Upstream(helm, self.options.upstream, not self.options.offline, folder)
        releases = Releases(control_plane, self.upstream, self.workspace, self.steps, self.coverage)
        self.cluster = self.cluster_type(
            self.fleet, control_plane, releases, site.fronts_api, site.holds
        )
        self.cluster.kubelets.chores.append(partial(site.run_controllers, releases))
        self._downloads = Downloads(self.upstream, self.coverage, self.project.settings)
        self._downloads.serve_on(self.web)
        self.web.serve(factory.URL, partial(factory.answer, self.fleet))
        self.web.serve(control.URL, partial(control.obey, self.cluster, site))
        self.issuer = Issuer(self.cluster, self.web)
        talos_api: TalosApi = self._keep(TalosApi(self.fleet, control_plane, self.workspace))
        self.proxy.routers += [
            self.dns.route,
            self.issuer.route,
            self.web.route,
            talos_api.route,
            self.cluster.route,
            self.buckets.route,
        ]

        self.talos = TalosStandIn(
            self.fleet, self.workspace, lambda: self.project.settings().cluster.node_timeout
        )
        self._install_plugins()
        self.workspace.environment |= dict.fromkeys(PROXIES, self.proxy.url)
        self.handed_out.add(passphrase := secrets.token_urlsafe())
        self.environment = environment(self.workspace, self.web.authority, passphrase)
        self.environment |= self.options.environment

    def _look_around(self) -> None:
        if (stack := self.project.settings()) is not self._seen:
            for identity in factory.named_in(stack):
                self.fleet.schematics.setdefault(identity, {})
            self._seen = stack
        self.site.look_around()

    def _install_plugins(self) -> None:
        plugins: dict[str, Callable[[], Plugin]] = {
            "kubernetes": lambda: KubernetesPlugin(self.cluster, self.proxy.url),
            "random": random_plugin,
            "talos": self.talos,
            **self.site.plugins(),
        }
        options, home = self.options, self.workspace.folder("pulumi")
        self.real_plugins = (
            real.find(plugins, options.plugin_folder) if options.real_plugins else {}
        )
        for name, path in self.real_plugins.items():
            real.install(name, path, home)
            del plugins[name]
        self.stand_in_plugins = sorted(plugins)
        self._keep(PluginHost(plugins, home))
        if "command" in self.real_plugins:
            self.web.serve(detour.URL, self._keep(SshServer(self.site.dial)))
        # The plan makes Helm fetch a chart, to see what an upgrade would delete.
        charts = ChartServer(self.upstream, self.project.settings, self._downloads)
        charts.serve_on(self.web)
        if "kubernetes" in self.real_plugins:
            cluster = self.cluster
            cluster.control_plane.makes_pods, cluster.releases.installs = True, False
            cluster.kubelets.chores += [Observer(cluster, charts).tick, Pods(cluster).tick]

    def _select_stack(self) -> None:
        self.pulumi("stack", "init", self.stack_name)
        for key, value in dict(self.secrets).items():
            self.set_secret(key, value)
