"""The real programs, installed from conda-forge into a cache outside the checkout."""

import asyncio
import hashlib
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import filelock

from talos_stack.clients import programs as installed
from talos_stack.common.errors import StackError
from talos_stack.settings.values import Version

PACKAGES = (
    "pulumi-core=3.125",
    "pulumi-sdk-python=3.125",
    "talosctl=1.12.6",
    "kubernetes-server=1.34.3",
    "kubernetes-client=1.34.3",
    "kubernetes-helm=3.19",
    "etcd=3.4",
)
_ENGINE = (
    "pulumi",
    "pulumi-language-python",
    "pulumi-language-python-exec",
    "pulumi-resource-pulumi-python",
)
_OTHERS = (
    "talosctl",
    "kube-apiserver",
    "kube-controller-manager",
    "kubectl",
    "helm",
    "etcd",
    "etcdctl",
)
_VERSION_ARGUMENTS = {
    "pulumi": ["version"],
    "talosctl": ["version", "--client", "--short"],
    "kube-apiserver": ["--version"],
    "etcd": ["--version"],
}


def cache() -> Path:
    installed.cache().mkdir(parents=True, exist_ok=True)
    return installed.cache()


def install(packages: Sequence[str] = PACKAGES) -> Path:
    """The folder of these packages' programs. Only the first call needs the network."""
    prefix = cache() / f"tools-{hashlib.sha256(' '.join(packages).encode()).hexdigest()[:8]}"
    complete = prefix / ".complete"
    with filelock.FileLock(f"{prefix}.lock"):
        if not complete.exists():
            print(f"Installing {', '.join(packages)} into {prefix}", file=sys.stderr)
            if subprocess.run([sys.executable, "-m", __name__, prefix, *packages]).returncode:
                raise StackError("Cannot install the tools from conda-forge.")
            complete.touch()
        if packages == PACKAGES and installed.bundle().resolve() != (prefix / "bin").resolve():
            installed.bundle().unlink(missing_ok=True)
            installed.bundle().symlink_to(prefix / "bin")
    return prefix / "bin"


async def _download(packages: Sequence[str], prefix: Path) -> None:
    import rattler

    system = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], packages, virtual_packages=system)
    await rattler.install(records, prefix, show_progress=sys.stderr.isatty())


def programs(talos: Version | None = None) -> dict[str, Path]:
    """Each program of the lab. A newer `pulumi` or `talosctl` wins, as the commands find it."""
    bundled = install()
    paths = {name: bundled / name for name in (*_ENGINE, *_OTHERS)}
    found = {"pulumi": installed.find("pulumi"), "talosctl": installed.find_talosctl(talos)}
    for name, family in (("pulumi", _ENGINE), ("talosctl", ("talosctl",))):
        if (own := found[name]) is None:
            continue
        beside = {member: Path(own).resolve().with_name(member) for member in family}
        complete = all(path.exists() for path in beside.values())
        if complete and version_of(name, beside[name]) > version_of(name, paths[name]):
            paths |= beside
    return paths


def version_of(name: str, program: Path) -> tuple[int, ...]:
    quiet = {"PULUMI_SKIP_UPDATE_CHECK": "true", "PULUMI_HOME": str(cache() / "pulumi")}
    command = [str(program), *_VERSION_ARGUMENTS[name]]
    answer = subprocess.run(command, capture_output=True, text=True, env=quiet).stdout
    match = re.search(r"(\d+)\.(\d+)\.(\d+)", answer)
    return tuple(map(int, match.groups())) if match else ()


if __name__ == "__main__":
    # This runs in its own process and exits abruptly, because py-rattler's threads can crash
    # Python's normal exit.
    try:
        asyncio.run(_download(sys.argv[2:], Path(sys.argv[1])))
    except Exception as error:  # Its errors share no base class.
        sys.exit(str(error))
    os._exit(0)
