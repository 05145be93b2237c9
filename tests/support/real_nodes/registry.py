"""A registry whose images are made of this machine's programs. Each answers to any tag."""

import hashlib
import io
import json
import platform
import re
import subprocess
import tarfile
import threading
from dataclasses import dataclass, field
from pathlib import Path

from support import powerdns
from support.real_nodes import programs
from talos_stack.rehearsal.network.web import Raw

BUSYBOX = Path("/bin/busybox")
_OCI = "application/vnd.oci.image"
_POWERDNS = b"""#!/bin/sh
umask 077
printf '%s\\n' api=yes "api-key=$PDNS_AUTH_API_KEY" webserver-address=0.0.0.0 \\
  webserver-allow-from=0.0.0.0/0 launch=gsqlite3 security-poll-suffix= socket-dir=/tmp \\
  gsqlite3-database=/var/lib/powerdns/pdns.sqlite3 >/tmp/pdns.conf
exec /usr/sbin/pdns_server --config-dir=/tmp --disable-syslog "$@"
"""


@dataclass(frozen=True)
class Image:
    """BusyBox, the lab's CA, and these files: each a path on this machine, or its content."""

    files: dict = field(default_factory=dict)
    entrypoint: tuple = ()
    user: str = ""


def program(name, user="", source=None, **files):
    path = f"/usr/local/bin/{name}"
    return Image({path: source or programs.ADDONS / name, **files}, (path,), user)


def images():
    """By the end of the repository's name."""
    conda, addons, usr = programs.install(), programs.ADDONS, Path("/usr")
    python = (usr / "bin/python3").resolve()
    of_powerdns = [usr / "sbin/pdns_server", *usr.glob("lib/*/pdns"), usr / "lib" / python.name]
    proxy = {
        "/usr/local/bin/envoy": addons / "envoy",
        "/var/lib/istio/envoy/envoy_bootstrap_tmpl.json": addons / "envoy_bootstrap.json",
    }
    return {
        "pause": Image(entrypoint=("sleep", "inf")),
        "library/busybox": Image(),
        # The real one is Debian's, of which a restore uses only the shell.
        "siderolabs/kubelet": Image(),
        "coredns/coredns": program("coredns", source=conda / "coredns"),
        "fluxcd/flux-cli": program("flux", "65534", conda / "flux"),
        **{
            f"fluxcd/{name}-controller": program(f"{name}-controller", "65534")
            for name in ("source", "kustomize", "notification")
        },
        **{
            f"jetstack/cert-manager-{name}": program(f"cert-manager-{name}", "1000")
            for name in ("controller", "webhook", "cainjector", "acmesolver", "startupapicheck")
        },
        "metallb/controller": program("metallb-controller"),
        "metallb/speaker": program("metallb-speaker"),
        "istio/pilot": program("pilot-discovery", "1337:1337"),
        "istio/proxyv2": program("pilot-agent", **proxy),
        "rancher/local-path-provisioner": program("local-path-provisioner"),
        "coder/wgtunnel/tunneld": program("tunneld", "1000"),
        "powerdns/pdns-auth-51": Image(
            {
                **{str(path): path for path in of_powerdns},
                "/usr/bin/python3": python,
                "/usr/local/share/doc/pdns/schema.sqlite3.sql": powerdns.SCHEMA,
                "/start": _POWERDNS,
            },
            ("/start",),
        ),
    }


class Registry:
    def __init__(self, authority):
        applets = subprocess.check_output([BUSYBOX, "--list"], text=True).split()
        links = {f"/bin/{name}": "busybox" for name in applets if name != "busybox"}
        base = {"/bin/busybox": BUSYBOX, "/etc/ssl/certs/ca-certificates.crt": authority}
        self._blobs, self._manifests, self._lock = {}, {}, threading.Lock()
        self._base = self._store(_layer(base | links), f"{_OCI}.layer.v1.tar")
        self._images = images()

    def __call__(self, request):
        name, what, reference = request.path.removeprefix("/v2/").rsplit("/", 2)
        if reference in self._blobs:
            return 200, self._blobs[reference]
        if what != "manifests" or name not in self._images:
            return 404, {"errors": [{"code": "MANIFEST_UNKNOWN", "message": f"no image {name}"}]}
        with self._lock:
            if name not in self._manifests:
                self._manifests[name] = self._build(self._images[name])
        return 200, self._blobs[self._manifests[name]["digest"]]

    def _build(self, image):
        layers = [self._base, self._store(_layer(image.files), f"{_OCI}.layer.v1.tar")]
        run = {"Entrypoint": image.entrypoint, "User": image.user}
        config = {
            "os": "linux",
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
            "config": run | {"Env": ["PATH=/usr/local/bin:/usr/bin:/bin"]},
            "rootfs": {"type": "layers", "diff_ids": [layer["digest"] for layer in layers]},
        }
        manifest = {
            "schemaVersion": 2,
            "config": self._store(json.dumps(config).encode(), f"{_OCI}.config.v1+json"),
            "layers": layers,
        }
        return self._store(json.dumps(manifest).encode(), f"{_OCI}.manifest.v1+json")

    def _store(self, content, kind):
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        self._blobs[digest] = Raw(content, {"Content-Type": kind, "Docker-Content-Digest": digest})
        return {"mediaType": kind, "digest": digest, "size": len(content)}


def _layer(files):
    """A text stands for a symbolic link. Each program brings the libraries that it needs."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
        tmp = tarfile.TarInfo("tmp")
        tmp.type, tmp.mode = tarfile.DIRTYPE, 0o1777
        tar.addfile(tmp)
        for name, source in (_libraries(files.values()) | files).items():
            entry = tarfile.TarInfo(name.lstrip("/"))
            if isinstance(source, Path):
                tar.add(source, entry.name)
            elif isinstance(source, str):
                entry.type, entry.linkname = tarfile.SYMTYPE, source
                tar.addfile(entry)
            else:
                entry.size, entry.mode = len(source), 0o755
                tar.addfile(entry, io.BytesIO(source))
    return archive.getvalue()


def _libraries(sources):
    paths = [source for source in sources if isinstance(source, Path)]
    linked = [file for path in paths for file in (path.rglob("*.so") if path.is_dir() else [path])]
    # The shell brings the loader, which `ldd` does not name for a program that needs nothing else.
    listed = subprocess.run(["ldd", "/bin/sh", *linked], capture_output=True, text=True).stdout
    return {library: Path(library) for library in re.findall(r"(/\S+) \(0x", listed)}
