"""What the Job controller and a kubelet would report of the Jobs that run Rook's image."""

from collections.abc import Callable

from talos_stack.common.documents import Document, dig
from talos_stack.common.manifests import Ref, manifest
from talos_stack.rehearsal.kubernetes.control_plane import ControlPlane, timestamp
from talos_stack.rehearsal.kubernetes.storage.toolbox import Toolbox
from talos_stack.rehearsal.steps import Steps


class Jobs:
    def __init__(
        self, control_plane: ControlPlane, steps: Steps, ceph: Callable[[list[str]], str]
    ) -> None:
        self._control_plane, self._steps, self._ceph = control_plane, steps, ceph
        self._running: dict[str, Toolbox] = {}

    def reconcile(self, namespace: str) -> None:
        jobs = {
            job["metadata"]["uid"]: job
            for job in self._control_plane.api.list(Ref("batch/v1", "Job", "", namespace))
            if "rook/ceph" in job["spec"]["template"]["spec"]["containers"][0]["image"]
        }
        for uid in self._running.keys() - jobs.keys():
            self._running.pop(uid).is_deleted = True
        for uid, job in jobs.items():
            if uid not in self._running:
                self._running[uid] = Toolbox(job, self._command, self._steps.closed)
            elif (outcome := self._running[uid].outcome) and not dig(job, "status.conditions"):
                self._finish(job, *outcome)

    def _command(self, words: list[str]) -> str:
        with self._steps.run("ceph", " ".join(words[:2]), " ".join(words[2:])):
            return self._ceph(words)

    def _finish(self, job: Document, exit_code: int, log: str) -> None:
        now = timestamp()
        if exit_code:
            self._leave_failed_pod(job, exit_code, log)
            status: Document = {"failed": 1}
            ends, reason = ("FailureTarget", "Failed"), "BackoffLimitExceeded"
        else:
            status = {"succeeded": 1, "completionTime": now}
            ends, reason = ("SuccessCriteriaMet", "Complete"), "CompletionsReached"
        conditions = [{"type": kind, "status": "True", "reason": reason} for kind in ends]
        status |= {"startTime": now, "conditions": conditions}
        self._control_plane.set_status(Ref.of(job), status)

    def _leave_failed_pod(self, job: Document, exit_code: int, log: str) -> None:
        template, metadata = job["spec"]["template"], job["metadata"]
        ref = Ref("v1", "Pod", f"{metadata['name']}-{metadata['uid'][:5]}", metadata["namespace"])
        pod = manifest(ref, labels=template["metadata"]["labels"], spec=template["spec"])
        self._control_plane.api.apply(pod, "job-controller")
        container = template["spec"]["containers"][0]
        keeps_log = container["terminationMessagePolicy"] == "FallbackToLogsOnError"
        ended = {"terminated": {"exitCode": exit_code, "message": log if keeps_log else ""}}
        states = [{"name": container["name"], "state": ended}]
        self._control_plane.set_status(ref, {"phase": "Failed", "containerStatuses": states})
