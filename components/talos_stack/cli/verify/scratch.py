"""The namespace in which `verify` runs its pods. It is made on first use, and deleted after."""

import secrets
import threading
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import count

from talos_stack.addons.checks import Failed
from talos_stack.addons.workloads import RESTRICTED
from talos_stack.cli.verify.causes import why_not_ready
from talos_stack.cli.verify.deadline import Deadline, OutOfTime
from talos_stack.clients.kubernetes.api import KubernetesApi, NotFound
from talos_stack.common.documents import Document, dig, without_empty
from talos_stack.common.manifests import Ref, manifest, pod_security_labels
from talos_stack.common.waiting import NotYet, wait_for

LABEL = "talos-stack/verify"
EXPIRES = "talos-stack/expires"
_NOBODY = 65534
_CLEAN_UP_SECONDS = 120


class ScriptFailed(Failed):
    """A pod's script ended with an error."""


class ScratchNamespace:
    def __init__(self, api: KubernetesApi, image: str, deadline: Deadline) -> None:
        self.api, self.deadline, self._image = api, deadline, image
        self.name = f"talos-stack-verify-{secrets.token_hex(4)}"
        self.was_used = False
        self._is_made = False
        self._to_delete = {self.name}
        self._numbers = count(1)
        self._lock = threading.Lock()

    def ref(self, kind: str, purpose: str) -> Ref:
        """A name that no other object of this run has."""
        return Ref("v1", kind, f"{purpose}-{next(self._numbers)}", self.name)

    def create(self, document: Document) -> Document:
        self._make()
        collection = self.api.path(Ref.of(document)._replace(name=""))
        return dict(self.api.request("POST", collection, document))

    def start(
        self,
        purpose: str,
        script: str,
        node: str | None = None,
        claim: str | None = None,
        tolerations: list[Document] | None = None,
        **container: object,
    ) -> Ref:
        """Starts a pod. Its script may write to /data, which is the claim's volume if given."""
        ref = self.ref("Pod", purpose)
        volume = {"persistentVolumeClaim": {"claimName": claim}} if claim else {"emptyDir": {}}
        main = {
            "name": "main",
            "image": self._image,
            # The output is then part of the pod's status, and needs no call to the kubelet.
            "command": ["sh", "-c", 'sh -c "$SCRIPT" >/dev/termination-log 2>&1'],
            # Kubernetes itself reads `$$` and `$(NAME)` in a variable's value.
            "env": [{"name": "SCRIPT", "value": script.replace("$", "$$")}],
            "resources": {"requests": {"cpu": "1m", "memory": "8Mi"}, "limits": {"memory": "64Mi"}},
            "securityContext": RESTRICTED | {"runAsUser": _NOBODY},
            "volumeMounts": [{"name": "data", "mountPath": "/data"}],
            **container,
        }
        spec = {
            **without_empty(
                nodeName=node, tolerations=[{"operator": "Exists"}] if node else tolerations
            ),
            # This ends the pod even if this program is killed.
            "activeDeadlineSeconds": int(self.deadline.seconds_left) + 30,
            "automountServiceAccountToken": False,
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "securityContext": {"fsGroup": _NOBODY},
            "containers": [main],
            "volumes": [{"name": "data", **volume}],
        }
        self.create(manifest(ref, labels={LABEL: purpose}, spec=spec))
        return ref

    def output_of(self, ref: Ref) -> str:
        """Waits for the pod's script to end, and returns what it printed."""

        def ended() -> Document:
            pod = self.pod(ref)
            if dig(pod, "status.phase") not in ("Succeeded", "Failed"):
                raise NotYet(f"A pod {why_not_ready(self.api, pod)}")
            return pod

        pod = self.deadline.wait(ended)
        (status,) = dig(pod, "status.containerStatuses") or [{}]
        output = str(dig(status, "state.terminated.message", ""))
        if pod["status"]["phase"] == "Failed":
            raise ScriptFailed(output.strip() or f"A pod {why_not_ready(self.api, pod)}")
        return output

    def pod(self, ref: Ref) -> Document:
        return dict(self.api.request("GET", self.api.path(ref)))

    def delete(self) -> None:
        """Deletes the namespace, and any that an earlier run left behind when it was killed."""
        with self._lock:
            self._to_delete.update(self._expired())
            self._release_volumes()
            for name in self._to_delete:
                self.api.delete(Ref("v1", "Namespace", name))

    def wait_until_gone(self) -> None:
        def is_gone() -> None:
            volumes = self._release_volumes()
            for name in self._to_delete:
                if namespace := self.api.get(Ref("v1", "Namespace", name)):
                    conditions = dig(namespace, "status.conditions", ())
                    causes = (
                        condition["message"]
                        for condition in conditions
                        if condition["status"] == "True"
                    )
                    raise NotYet(next(causes, f"{name} is still there"))
            if volumes:
                raise NotYet(f"the provisioner has not deleted {', '.join(volumes)}")

        wait_for("its namespace and volumes to be deleted", is_gone, _CLEAN_UP_SECONDS)

    def _make(self) -> None:
        with self._lock:
            if not self.deadline.seconds_left:
                raise OutOfTime("No time was left to start a pod.")
            if self._is_made:
                return
            self.was_used = True
            lifetime = timedelta(seconds=self.deadline.seconds_left + _CLEAN_UP_SECONDS)
            namespace = manifest(
                Ref("v1", "Namespace", self.name),
                labels={LABEL: "true", **pod_security_labels("restricted")},
                annotations={EXPIRES: (datetime.now(UTC) + lifetime).isoformat()},
            )
            self.api.apply(namespace, "talos-stack")
            self.deadline.wait(self._has_service_account)
            self._is_made = True

    def _has_service_account(self) -> None:
        if not self.api.get(Ref("v1", "ServiceAccount", "default", self.name)):
            raise NotYet("A new namespace gets no service account. Is the controller manager up?")

    def _expired(self) -> Iterator[str]:
        for namespace in self.api.list(Ref("v1", "Namespace"), labelSelector=LABEL):
            expires = dig(namespace, ("metadata", "annotations", EXPIRES))
            if expires and datetime.fromisoformat(expires) < datetime.now(UTC):
                yield Ref.of(namespace).name

    def _release_volumes(self) -> list[str]:
        """Marks the volumes of our claims for deletion, even if their class would retain them."""
        names = []
        for volume in self.api.list(Ref("v1", "PersistentVolume")):
            ref, claim = Ref.of(volume), dig(volume, "spec.claimRef", {})
            # A provisioner names a volume after its claim. Any other volume may hold data.
            if claim.get("namespace") in self._to_delete and claim.get("uid", "-/-") in ref.name:
                names.append(ref.name)
                if volume["spec"]["persistentVolumeReclaimPolicy"] != "Delete":
                    with suppress(NotFound):
                        self.api.patch(ref, {"spec": {"persistentVolumeReclaimPolicy": "Delete"}})
        return names
