"""Who still uses an API that the next Kubernetes removes."""

import gzip
import json
from base64 import b64encode

from support.plans import state_of
from support.stacks import homelab, settings
from talos_stack.common.documents import dump
from talos_stack.common.manifests import Ref, manifest
from talos_stack.common.waiting import NotYet
from talos_stack.lifecycle.removed_apis import still_in_use
from talos_stack.render.nodes import Rendering
from talos_stack.render.platform import PlatformRendering
from talos_stack.settings.values import Version

GONE = manifest(Ref("storagemigration.k8s.io/v1alpha1", "StorageVersionMigration", "a"))
GONE_LATER = manifest(Ref("networking.k8s.io/v1beta1", "ServiceCIDR", "a"))
METRIC = (
    'apiserver_requested_deprecated_apis{{group="{}",removed_release="{}",resource="{}",'
    'subresource="",version="v1alpha1"}} 1\n'
)


class Api:
    """The second control plane has had the requests, and the third does not answer."""

    def list(self, *_, **__):
        packed = gzip.compress(json.dumps({"manifest": dump(GONE, GONE_LATER)}).encode())
        metadata = {"name": "a", "namespace": "apps", "labels": {"name": "web"}}
        data = {"release": b64encode(b64encode(packed))}
        return [{"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}]

    def request(self, _, path):
        if "192.0.2.13" in path:
            raise NotYet("no answer")
        later = METRIC.format("b.k8s.io", "1.37", "others") + METRIC.format("", "", "endpoints")
        return later + METRIC.format("a.k8s.io", "1.36", "things") * ("192.0.2.12" in path)


def test_requests_releases_and_manifests_are_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.yaml").write_text(dump(GONE))
    sections = homelab({"cluster.kubernetesVersion": "v1.36.0", "manifests.old.path": "./old.yaml"})
    stack = settings(sections)
    renderings = Rendering(stack), PlatformRendering(stack)
    assert still_in_use(Api(), state_of(sections), Version(1, 35, 4), *renderings) == [
        "Kubernetes 1.36 removes StorageVersionMigration in storagemigration.k8s.io/v1alpha1, "
        "which is still used by the release apps/web, the manifests old.",
        "Kubernetes 1.36 removes things in a.k8s.io/v1alpha1, which is still used by requests to "
        "the API.",
    ]
