"""A real `kube-apiserver` on a real etcd, with the CA and admission settings that were applied."""

import shutil
import subprocess
import threading
from base64 import b64decode, b64encode
from collections.abc import Sequence
from datetime import UTC, datetime
from urllib.parse import urlsplit

from talos_stack.clients.kubernetes.api import KubernetesApi, Refused
from talos_stack.common.documents import Document, dump
from talos_stack.common.manifests import Ref
from talos_stack.common.waiting import NotYet, wait_for
from talos_stack.rehearsal.certificates import KeyPair, Trust
from talos_stack.rehearsal.network.background import LOOPBACK
from talos_stack.rehearsal.talos.configuration import Configuration
from talos_stack.rehearsal.workspace import Workspace, free_port

# These admission plugins need a controller manager, or would call pods.
_ADMISSION_OFF = (
    *("ServiceAccount", "StorageObjectInUseProtection", "TaintNodesByCondition"),
    *("MutatingAdmissionWebhook", "ValidatingAdmissionWebhook"),
)
_CONTROLLERS = (
    *("daemonset", "deployment", "disruption", "garbagecollector"),
    *("job", "replicaset", "statefulset"),
)
# Under this name, the API server presents the lab's own certificate, which is never rotated.
_OWN_HOST = "localhost"


def timestamp() -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"


def kubeconfig(configuration: Configuration, days: int = 365) -> str:
    trust = configuration.kubernetes_trust
    cluster = {
        "server": configuration.get("cluster.controlPlane.endpoint"),
        "certificate-authority-data": b64encode(b"".join(trust.accepted)).decode(),
    }
    return _kubeconfig(configuration.get("cluster.clusterName"), cluster, trust.issuer, days)


def _kubeconfig(name: str, cluster: Document, authority: KeyPair, days: int = 365) -> str:
    certificate, key = authority.issue("admin", "system:masters", days=days).encoded
    user = {"client-certificate-data": certificate, "client-key-data": key}
    return dump(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": "admin", "user": user}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": "admin"}}],
            "current-context": name,
        }
    )


class ControlPlane:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._folder = workspace.root / "control-plane"
        self._servers: list[subprocess.Popen[bytes]] = []
        self._etcd = ""
        self._flags: list[str] = []
        self._login: list[str] = []
        self._api: KubernetesApi | None = None
        self._starting = threading.Lock()
        self._own_authority = KeyPair.new_authority("the lab")
        self._hosts: list[str] = []
        self._trust: Trust | None = None
        self._issuers: set[KeyPair] = set()
        self.port = 0
        self.makes_pods = False
        """Also runs the controller manager, for clients that wait on workloads."""
        self.kubeconfig_file = self._folder / "kubeconfig"
        """The lab's own kubeconfig, which needs no API address, quorum or CA of the stack."""

    @property
    def is_up(self) -> bool:
        return self._api is not None

    @property
    def api(self) -> KubernetesApi:
        # A restore may stop the API server in the middle of a tick, and the tick must survive.
        if (api := self._api) is None:
            raise NotYet("etcd has not been bootstrapped")
        return api

    def set_status(self, ref: Ref, status: Document) -> None:
        self.api.patch(ref, {"status": status}, "status")

    def stop(self) -> None:
        self._api = None
        while self._servers:
            self._workspace.stop(self._servers.pop())

    def start(
        self, configuration: Configuration, addresses: Sequence[str], snapshot: bytes | None
    ) -> None:
        """One API server plays every control plane, so its certificate has all their addresses."""
        with self._starting:
            self.stop()
            shutil.rmtree(self._folder, ignore_errors=True)
            self._folder.mkdir()
            self._start_etcd(snapshot)
            self._start_api_server(configuration, addresses)
            direct = self._direct_kubeconfig(_OWN_HOST, self._own_authority, self._own_authority)
            self.kubeconfig_file.write_text(direct)
            api = KubernetesApi(direct, trust_env=False)
            wait_for("kube-apiserver to start", api.check_ready, 120)
            self._api = api
            if self.makes_pods:
                self._start_controllers()

    def take_login(self, configuration: Configuration) -> None:
        """Restarts the API server if its OIDC flags have changed."""
        with self._starting:
            if self.is_up and (login := _login_flags(configuration)) != self._login:
                self._servers.remove(self._api_server)
                self._workspace.stop(self._api_server)
                self._serve_api(login)
                wait_for("kube-apiserver to restart", self.api.check_ready, 120)

    def take_trust(self, trust: Trust) -> None:
        """Takes the CAs of the API server that restarted last. The real one reloads its files."""
        if not self.is_up or trust == self._trust:
            return
        self._write_certificates(trust)

        def has_read_them() -> None:
            for issuer in self._issuers:
                if self._admits(issuer, trust.issuer) != (issuer.certificate in trust.accepted):
                    raise NotYet("it judges clients as it did before")

        wait_for("kube-apiserver to read its new certificates", has_read_them, 90)

    def _admits(self, clients_of: KeyPair, server_of: KeyPair) -> bool:
        with KubernetesApi(
            self._direct_kubeconfig(LOOPBACK, server_of, clients_of), trust_env=False
        ) as api:
            try:
                api.check_ready()
            except Refused:
                return False
        return True

    def _direct_kubeconfig(self, host: str, server_of: KeyPair, clients_of: KeyPair) -> str:
        """A kubeconfig that bypasses the lab's proxy."""
        cluster = {
            "server": f"https://{host}:{self.port}",
            "certificate-authority-data": server_of.encoded[0],
        }
        return _kubeconfig("lab", cluster, clients_of)

    def _write_certificates(self, trust: Trust) -> None:
        self._trust = trust
        self._issuers.add(trust.issuer)
        clients = b"".join((*trust.accepted, self._own_authority.certificate))
        (self._folder / "client-ca").write_bytes(clients)
        for file, pair in (
            ("serving", trust.issuer.issue("kube-apiserver", hosts=self._hosts)),
            ("own-serving", self._own_authority.issue("kube-apiserver", hosts=[_OWN_HOST])),
        ):
            (self._folder / file).write_bytes(pair.certificate + pair.key)

    def snapshot(self) -> bytes:
        with self._workspace.files() as folder:
            save = "snapshot", "save", folder / "db"
            self._workspace.run("etcdctl", f"--endpoints={self._etcd}", *save)
            return (folder / "db").read_bytes()

    def _start_controllers(self) -> None:
        flags = (
            f"--kubeconfig={self.kubeconfig_file}",
            f"--controllers={','.join(_CONTROLLERS)}",
            *("--leader-elect=false", "--secure-port=0"),
            *("--kube-api-qps=200", "--kube-api-burst=400"),
        )
        self._servers.append(self._workspace.serve("kube-controller-manager", *flags))

    def _start_etcd(self, snapshot: bytes | None) -> None:
        self._etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        member = (
            f"--data-dir={self._folder / 'etcd'}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        )
        if snapshot:
            with self._workspace.files(db=snapshot) as folder:
                self._workspace.run("etcdctl", "snapshot", "restore", folder / "db", *member)
        listen = (
            f"--listen-peer-urls={peer}",
            f"--listen-client-urls={self._etcd}",
            f"--advertise-client-urls={self._etcd}",
        )
        quick = "--unsafe-no-fsync", "--heartbeat-interval=10", "--election-timeout=100"
        self._servers.append(self._workspace.serve("etcd", *member, *listen, *quick))

    def _start_api_server(self, configuration: Configuration, addresses: Sequence[str]) -> None:
        self.port = free_port()
        endpoint = configuration.get("cluster.controlPlane.endpoint")
        services = configuration.get("cluster.network.serviceSubnets")
        self._hosts = ["127.0.0.1", urlsplit(endpoint).hostname, *addresses]
        self._hosts += configuration.get("cluster.apiServer.certSANs", ())
        self._write_certificates(configuration.kubernetes_trust)
        # kube-apiserver starts only with an address in the family of the first service range.
        of_that_family = (
            address for address in addresses if (":" in address) == (":" in services[0])
        )
        account_key = b64decode(configuration.get("cluster.serviceAccount.key"))
        admission = {
            "apiVersion": "apiserver.config.k8s.io/v1",
            "kind": "AdmissionConfiguration",
            "plugins": configuration.get("cluster.apiServer.admissionControl", []),
        }
        files = {
            "admission-control-config-file": dump(admission).encode(),
            "service-account-key-file": account_key,
            "service-account-signing-key-file": account_key,
        }
        for flag, content in files.items():
            (self._folder / flag).write_bytes(content)
        flags = {
            **{flag: self._folder / flag for flag in files},
            "advertise-address": next(of_that_family, addresses[0]),
            "allow-privileged": "true",
            "anonymous-auth": configuration.get(
                "cluster.apiServer.extraArgs.anonymous-auth", False
            ),
            "authorization-mode": "Node,RBAC",
            "bind-address": "127.0.0.1",
            "client-ca-file": self._folder / "client-ca",
            "disable-admission-plugins": ",".join(_ADMISSION_OFF),
            "enable-priority-and-fairness": "false",
            "endpoint-reconciler-type": "none",
            "etcd-servers": self._etcd,
            "secure-port": self.port,
            "service-account-issuer": endpoint,
            "service-cluster-ip-range": ",".join(services),
            "tls-cert-file": self._folder / "serving",
            "tls-private-key-file": self._folder / "serving",
            "tls-sni-cert-key": "{0},{0}:{1}".format(self._folder / "own-serving", _OWN_HOST),
            "watch-cache": "false",
        }
        self._flags = [f"--{flag}={value}" for flag, value in flags.items()]
        self._serve_api(_login_flags(configuration))

    def _serve_api(self, login: list[str]) -> None:
        self._login = login
        self._api_server = self._workspace.serve("kube-apiserver", *self._flags, *login)
        self._servers.append(self._api_server)


def _login_flags(configuration: Configuration) -> list[str]:
    """The OIDC flags, except those that name a file, which only a node would have."""
    given = configuration.get("cluster.apiServer.extraArgs", {})
    wanted = (name for name in given if name.startswith("oidc-") and not name.endswith("-file"))
    return [f"--{name}={given[name]}" for name in sorted(wanted)]
