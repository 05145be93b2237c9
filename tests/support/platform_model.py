"""A Kubernetes API in memory, with its garbage collector, an operator and Helm.

It decides by itself what a deletion takes along, and shares none of that with the product.
"""

import gzip
import json
from base64 import b64encode
from itertools import count

from talos_stack.common.documents import dig, merge
from talos_stack.common.errors import StackError
from talos_stack.common.manifests import Ref, manifest

CLAIM, CRD = "PersistentVolumeClaim", "CustomResourceDefinition"


class Api:
    def __init__(self):
        self.is_up, self.objects, self._fields, self._uids = True, {}, {}, count()

    def check_ready(self):
        if not self.is_up:
            raise StackError("no answer")

    def check_serves(self, kinds):
        pass

    def path(self, ref):
        return ref._replace(namespace="") if ref.kind in (CRD, "Namespace") else ref

    def find(self, ref):
        return self.objects.get(self.path(ref))

    get = find

    def every(self, kind):
        return [live for ref, live in self.objects.items() if ref[:2] == kind[:2]]

    def list(self, kind, labelSelector):
        name = labelSelector.rpartition("=")[2]
        return [*filter(None, [self.find(kind._replace(name=f"helm.{name}"))])]

    def apply(self, document, manager, force=True):
        """An object is the sum of what each manager last sent."""
        ref = self.path(Ref.of(document))
        fields = self._fields.setdefault(ref, {"api": {"metadata": {"uid": str(next(self._uids))}}})
        fields[manager] = document
        managed = [{"manager": name, "fieldsV1": {}} for name in fields]
        metadata = {"namespace": ref.namespace, "managedFields": managed, "resourceVersion": "1"}
        live = self.objects[ref] = merge(*fields.values(), {"metadata": metadata})
        self._operate(live)
        return live

    def request(self, method, ref, options):
        assert method == "DELETE"
        self.delete(ref)

    def delete(self, ref):
        if not (gone := self.objects.pop(ref := self.path(ref), None)):
            return
        del self._fields[ref]
        for other, live in list(self.objects.items()):
            owners = [owner["uid"] for owner in dig(live, "metadata.ownerReferences", ())]
            if (
                gone["metadata"]["uid"] in owners
                or (ref.kind, ref.name) == ("Namespace", other.namespace)
                or (ref.kind, dig(gone, "spec.names.kind")) == (CRD, other.kind)
                or (_deletes_claims(gone) and other == _claim_of(ref))
            ):
                self.delete(other)

    def _operate(self, live):
        """A Database owns a Shard, which owns a claim. A StatefulSet's claim has no owner."""
        ref = Ref.of(live)
        owner = {"apiVersion": ref.api_version, "kind": ref.kind, "name": ref.name}
        owned = {"metadata": {"ownerReferences": [owner | {"uid": live["metadata"]["uid"]}]}}
        if ref.kind == "Database":
            self.apply(merge(manifest(ref._replace(kind="Shard")), owned), "operator")
        elif ref.kind == "Shard":
            self.apply(merge(manifest(_claim_of(ref)), owned), "operator")
        elif ref.kind == "StatefulSet":
            self.apply(manifest(_claim_of(ref)), "operator")


def _claim_of(ref):
    return Ref("v1", CLAIM, f"data-{ref.name}-0", ref.namespace)


def _deletes_claims(live):
    return dig(live, "spec.persistentVolumeClaimRetentionPolicy.whenDeleted") == "Delete"


class Helm:
    def __init__(self, api):
        self._api = api

    def upgrade(self, namespace, name, objects, values):
        before = self._objects(namespace, name)
        for document in objects:
            self._api.apply(merge(document, {"metadata": {"namespace": namespace}}), "helm")
        self._delete([document for document in before if document not in objects], namespace)
        rendered = "\n---\n".join(map(json.dumps, objects))
        content = {"chart": {"metadata": {"version": "1.0.0"}}, "manifest": rendered}
        packed = gzip.compress(json.dumps(content | {"config": values}).encode())
        record = manifest(
            self._record(namespace, name),
            labels={"version": "1", "status": "deployed"},
            data={"release": b64encode(b64encode(packed)).decode()},
            objects=objects,
        )
        self._api.apply(record, "helm")

    def uninstall(self, namespace, name):
        self._delete(self._objects(namespace, name), namespace)
        self._api.delete(self._record(namespace, name))

    def _record(self, namespace, name):
        return Ref("v1", "Secret", f"helm.{name}", namespace)

    def _objects(self, namespace, name):
        return dig(self._api.find(self._record(namespace, name)), "objects", [])

    def _delete(self, objects, namespace):
        for document in objects:
            if "helm.sh/resource-policy" not in dig(document, "metadata.annotations", {}):
                self._api.delete(Ref.of(document).within(namespace))
