"""`pulumi-kubernetes`: Helm releases, and objects of any kind."""

from functools import partial
from typing import Any

from pulumi.runtime import rpc

from talos_stack.clients.kubernetes.api import KubernetesApi
from talos_stack.clients.kubernetes.helm_records import revisions
from talos_stack.common.documents import Document, dig, load_all, without_empty
from talos_stack.common.errors import StackError
from talos_stack.common.manifests import Ref, manifest
from talos_stack.rehearsal.kubernetes.lab_cluster import LabCluster
from talos_stack.rehearsal.kubernetes.releases import Release
from talos_stack.rehearsal.plugins.model import Plugin, Resource
from talos_stack.rehearsal.steps import Refusal

_RELEASE = {
    **dict.fromkeys(("chart", "name", "namespace", "version", "compat"), str),
    **dict.fromkeys(("timeout?", "maxHistory?"), int),
    **dict.fromkeys(("atomic?", "resetValues?", "takeOwnership?", "skipAwait?"), bool),
    **dict.fromkeys(("replace?", "disableWebhooks?"), bool),
    "repositoryOpts?": {"repo": str},
    "values?": dict,
    "description?": str,
}
_IMMUTABLE = {
    "DaemonSet": ("spec.selector",),
    "Deployment": ("spec.selector",),
    "PersistentVolumeClaim": ("spec.storageClassName", "spec.accessModes"),
    "RuntimeClass": ("handler",),
    "Secret": ("type",),
    "StorageClass": ("parameters", "provisioner"),
}
_MANAGER = "pulumi-kubernetes"


class KubernetesPlugin(Plugin):
    def __init__(self, cluster: LabCluster, proxy: str) -> None:
        super().__init__()
        self._cluster, self._proxy = cluster, proxy
        self._settings: Document = {}
        self._unreachable: str | None = "the provider has no kubeconfig"

    def configure(self, settings: Document) -> None:
        """Like the real plugin, decides only once, here, whether the API is reachable."""
        self._settings = settings
        if "kubeconfig" in settings:
            # The real plugin also leaves a copy of the kubeconfig behind.
            copy = self._cluster.releases.workspace.folder("tmp") / f"kubeconfig{id(self)}"
            copy.write_text(settings["kubeconfig"])
            try:
                with KubernetesApi(settings["kubeconfig"], proxy=self._proxy) as api:
                    api.check_ready()
                self._unreachable = None
            except StackError as error:
                self._unreachable = str(error)

    @property
    def skips_everything(self) -> bool:
        is_set_up = "kubeconfig" in self._settings and self._settings["kubeconfig"] != rpc.UNKNOWN
        return is_set_up and bool(self._unreachable) and self._is_on("skipUpdateUnreachable")

    def replaced_by(self, olds: Document, news: Document) -> list[str]:
        if "clusterIdentifier" in olds and "clusterIdentifier" in news:
            same = olds["clusterIdentifier"] == news["clusterIdentifier"]
            return [] if same else ["clusterIdentifier"]
        before, after = olds.get("kubeconfig", "{}"), news.get("kubeconfig", "{}")
        same = after != rpc.UNKNOWN and _clusters(before) == _clusters(after)
        return [] if same else ["kubeconfig"]

    def resource(self, token: str) -> Resource:
        if token == "kubernetes:helm.sh/v3:Release":
            return Resource(
                _RELEASE,
                self._create_release,
                replaced_by=("name", "namespace"),
                update=lambda _, __, news: self._install(news),
                delete=self._uninstall,
                exists=self._has_release,
                imported=self._import_release,
            )
        kind = token.rpartition(":")[2]
        is_patch = kind.endswith("Patch")
        return Resource(
            dict,
            partial(self._create, is_patch),
            replaced_by=("metadata.name", "metadata.namespace", *_IMMUTABLE.get(kind, ())),
            update=lambda _, __, news: self._apply(news),
            delete=partial(self._delete, is_patch),
            exists=lambda _, outputs: self._exists(Ref.of(outputs)),
            delete_first=True,
            reread=self._reread,
        )

    def _reached(self) -> LabCluster:
        if self._unreachable:
            raise Refusal(f"configured Kubernetes cluster is unreachable: {self._unreachable}")
        if not self._cluster.fleet.etcd.has_quorum:
            raise Refusal("etcdserver: request timed out")
        return self._cluster

    def _is_on(self, setting: str) -> bool:
        return str(self._settings.get(setting)).lower() == "true"

    def _has_release(self, _: str, props: Document) -> bool:
        cluster = self._reached()
        release = cluster.releases.installed.get((props["namespace"], props["name"]))
        if release and not release.rendered:
            return True
        return bool(revisions(cluster.api, f"{props['namespace']}/{props['name']}"))

    def _create_release(self, inputs: Document) -> tuple[str, Document]:
        path = f"{inputs['namespace']}/{inputs['name']}"
        history = revisions(self._reached().api, path) if inputs.get("replace") else []
        replaces = bool(history) and history[-1].status in ("failed", "uninstalled")
        if not replaces and self._has_release("", inputs):
            raise Refusal("cannot re-use a name that is still in use")
        return path, self._install(inputs, replaces)

    def _import_release(self, path: str) -> tuple[str, Document, Document]:
        """As in the real plugin, the chart is known only by its name."""
        history = revisions(self._reached().api, path) if path.count("/") == 1 else []
        if not history:
            raise Refusal(f"resource '{path}' does not exist")
        (namespace, name), last = path.split("/"), history[-1]
        inputs = {"name": name, "namespace": namespace, "compat": "true"}
        inputs |= {"chart": last.chart_name, "version": last.chart_version}
        found = inputs | without_empty(values=last.values)
        return path, found, found

    def _install(self, inputs: Document, replaces: bool = False) -> Document:
        where = (inputs[key] for key in ("name", "namespace", "chart", "version"))
        name, namespace, chart, version = where
        repository, values = dig(inputs, "repositoryOpts.repo"), inputs.get("values", {})
        before = self._reached().releases.installed.get((namespace, name))
        if before and not values and not inputs.get("resetValues"):
            # As in Helm, an upgrade with no values keeps those of the last revision.
            values = before.values
        how = bool(inputs.get("atomic")), inputs.get("description", ""), replaces
        release = Release(name, namespace, chart, version, repository, values, *how)
        self._reached().install(release)
        return {}

    def _uninstall(self, _: str, props: Document) -> None:
        cluster = self._reached()
        if release := cluster.releases.installed.get((props["namespace"], props["name"])):
            cluster.uninstall(release)

    def _exists(self, ref: Ref) -> bool:
        return self._reached().api.find(ref) is not None

    def _reread(self, inputs: Document) -> Document:
        """As in the real plugin, a refresh reads the live value of each field that was set."""
        live = self._reached().api.find(Ref.of(inputs)) or {}
        managers = {entry["manager"] for entry in dig(live, "metadata.managedFields", ())}
        # With no other manager, values could differ only in how the API normalizes them.
        is_shared = any(name not in (_MANAGER, "operator") for name in managers)
        return dict(_as_live(inputs, live)) if is_shared else inputs

    def _create(self, is_patch: bool, inputs: Document) -> tuple[str, Document]:
        ref = Ref.of(inputs)
        if not is_patch and not self._is_on("upsertExistingObjects") and self._exists(ref):
            raise Refusal(f"{ref} already exists")
        return f"{ref.namespace}/{ref.name}".lstrip("/"), self._apply(inputs)

    def _apply(self, inputs: Document) -> Document:
        self._reached().apply(inputs, _MANAGER, force=self._is_on("enablePatchForce"))
        return {}

    def _delete(self, is_patch: bool, _: str, outputs: Document) -> None:
        if is_patch:
            self._reached().api.apply(manifest(Ref.of(outputs)), _MANAGER)
            self._cluster.objects.pop(Ref.of(outputs), None)
        else:
            self._reached().delete(outputs)


def _clusters(kubeconfig: str) -> object:
    return [document.get("clusters") for document in load_all(kubeconfig)]


def _as_live(sent: Any, live: Any) -> Any:
    """A secret value is left as it is, and so is one that the API does not return."""
    if live is None or rpc.is_rpc_secret(sent):
        return sent
    if isinstance(sent, dict) and isinstance(live, dict):
        return {key: _as_live(value, live.get(key)) for key, value in sent.items()}
    if isinstance(sent, list) and isinstance(live, list) and len(sent) == len(live):
        return list(map(_as_live, sent, live))
    return live
