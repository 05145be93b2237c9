"""A Job in Rook's image: a restricted bash with no programs, for which the lab plays `ceph`."""

import shutil
import subprocess
import threading
from collections.abc import Callable, Iterator

from talos_stack.common.documents import Document, dig
from talos_stack.rehearsal.steps import Refusal

_TOOLBOX = "/usr/local/bin/toolbox.sh --skip-watch"
_PAUSE = 0.2
# Each call goes to the lab as one line, and comes back as its status and what it printed.
_PRELUDE = r"""
exec 3>&1 1>&2
ask() {
    local status text
    echo "$*" >&3
    read -r status text || exit 137
    if [ "$status" = 0 ]; then printf '%b\n' "$text"; else printf '%b\n' "$text" >&2; fi
    return "$status"
}
ceph() { ask ceph "$@"; }
sleep() { ask sleep "$@"; }
toolbox() { ask toolbox; }
enable -n kill
PATH=/nonexistent
set -r
"""


class Toolbox:
    def __init__(
        self, job: Document, ceph: Callable[[list[str]], str], closed: threading.Event
    ) -> None:
        self._pod, self._ceph, self._closed = job["spec"]["template"]["spec"], ceph, closed
        self._is_configured = False
        self.is_deleted = False
        self.outcome: tuple[int, str] | None = None
        """The Job's exit status and the end of its log."""
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        match self._pod["containers"][0].get("command"):
            case ["bash", "-c", str(script)]:
                self.outcome = self._interpret(script.replace(_TOOLBOX, "toolbox"))
            case other:
                self.outcome = 127, f"the lab runs only a script for bash, not {other}"

    def _interpret(self, script: str) -> tuple[int, str]:
        command = shutil.which("bash") or "bash", "--norc", "-c", _PRELUDE + script
        pipe, log = subprocess.PIPE, list[str]()
        with subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, text=True, bufsize=1, env={}
        ) as bash:
            assert bash.stdin and bash.stdout and bash.stderr
            reader = threading.Thread(target=log.extend, args=[bash.stderr], daemon=True)
            reader.start()
            for call in bash.stdout:
                if self.is_deleted or self._closed.is_set():
                    bash.kill()
                    break
                status, text = self._answer(call.split())
                bash.stdin.write(f"{status} {text}".replace("\n", r"\n") + "\n")
            reader.join()
        return bash.returncode, "".join(log[-80:])

    def _answer(self, call: list[str]) -> tuple[int, str]:
        try:
            if call[0] == "sleep":
                self._closed.wait(_PAUSE)
            elif call[0] == "toolbox":
                for missing in self._missing():
                    raise Refusal(f"toolbox.sh: {missing}")
                self._is_configured = True
            elif not self._is_configured:
                raise Refusal("Error initializing cluster client: no /etc/ceph/ceph.conf")
            else:
                return 0, self._ceph(call[1:])
        except Refusal as refusal:
            return 1, str(refusal)
        return 0, ""

    def _missing(self) -> Iterator[str]:
        """Yields what the image's script needs and the pod does not provide."""
        container = self._pod["containers"][0]
        volumes = {volume["name"]: volume for volume in self._pod.get("volumes", ())}
        files: dict[str, object] = {}
        for mount in container.get("volumeMounts", ()):
            volume = volumes[mount["name"]]
            source = volume.get("secret") or volume.get("configMap") or {}
            files[mount["mountPath"]] = "emptyDir" in volume and not mount.get("readOnly")
            for item in source.get("items", ()):
                origin = source.get("secretName") or source["name"], item["key"]
                files[f"{mount['mountPath']}/{item['path']}"] = origin
        for path, wanted in {
            "/etc/ceph": True,
            "/etc/rook/mon-endpoints": ("rook-ceph-mon-endpoints", "data"),
            "/var/lib/rook-ceph-mon/secret.keyring": ("rook-ceph-mon", "ceph-secret"),
        }.items():
            if files.get(path) != wanted:
                yield f"{path}: No such file or directory"
        given = {
            variable["name"]: dig(variable, "valueFrom.secretKeyRef")
            for variable in container.get("env", ())
        }
        if given.get("ROOK_CEPH_USERNAME") != {"name": "rook-ceph-mon", "key": "ceph-username"}:
            yield "the keyring names no user"
