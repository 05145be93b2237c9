"""Follows releases in Helm's records, since the real Kubernetes plugin tells the lab nothing."""

import gzip
import json
from base64 import b64decode

from talos_stack.clients.kubernetes.helm_records import objects_in
from talos_stack.common.documents import Document
from talos_stack.common.errors import StackError
from talos_stack.common.manifests import Ref
from talos_stack.rehearsal.kubernetes.chart_server import ChartServer
from talos_stack.rehearsal.kubernetes.lab_cluster import LabCluster
from talos_stack.rehearsal.kubernetes.releases import Release
from talos_stack.settings.pins import Chart

_NAMES_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"


class Observer:
    def __init__(self, cluster: LabCluster, charts: ChartServer) -> None:
        self._cluster, self._charts = cluster, charts
        self._seen: set[str] = set()

    def tick(self) -> None:
        cluster = self._cluster
        query = {"labelSelector": "owner=helm"}
        listed = cluster.api.request("GET", "/api/v1/secrets", params=query, accept=_NAMES_ONLY)
        records = [secret["metadata"] for secret in listed["items"] or ()]
        present = {(record["namespace"], record["labels"]["name"]) for record in records}
        try:
            for key in cluster.releases.installed.keys() - present:
                cluster.uninstall(cluster.releases.installed[key])
            for record in (record for record in records if record["uid"] not in self._seen):
                self._seen.add(record["uid"])
                cluster.install(
                    self._release(Ref("v1", "Secret", record["name"], record["namespace"]))
                )
        except StackError as error:
            cluster.complaints.append(str(error))

    def _release(self, ref: Ref) -> Release:
        secret: Document = self._cluster.api.request("GET", self._cluster.api.path(ref))
        record = json.loads(gzip.decompress(b64decode(b64decode(secret["data"]["release"]))))
        header = record["chart"]["metadata"]
        as_a_folder = Chart(f"./{header['name']}", header["version"])
        chart = self._charts.served.get(header["name"], as_a_folder)
        texts = [
            record.get("manifest", ""),
            *(hook["manifest"] for hook in record.get("hooks", ())),
        ]
        return Release(
            *(record["name"], ref.namespace, chart.name, chart.version, chart.repository),
            values=record.get("config", {}),
            rendered=[document for text in texts for document in objects_in(text)],
        )
