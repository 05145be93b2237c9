"""Runs a command as root in namespaces of its own, with no route out. Their end ends everything.

Usage: python -m support.real_nodes.sandbox COMMAND...
"""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil

from support.real_nodes import programs

MARK = "TALOS_STACK_SANDBOX"
NAMESPACES = ("--net", "--mount", "--uts", "--ipc", "--cgroup", "--pid", "--fork", "--kill-child")
# The shell stays the first process, and so collects the containers' orphans.
_INSIDE = 'mount -t tmpfs tmpfs /run && ip link set lo up && "$@"; exit $?'


def why_unusable():
    """None inside the sandbox, where the tests may add links, routes and mounts."""
    if missing := programs.missing_packages():
        return f"needs Debian's {', '.join(missing)}"
    if os.geteuid():
        return "needs root, for the containers' user IDs"
    if MARK not in os.environ or os.environ[MARK] == os.readlink("/proc/self/ns/net"):  # noqa: PTH115
        return "runs only under `make test-platform`, in namespaces of its own"
    return None


@contextmanager
def own_cgroup():
    """The containers make cgroups, and those outlive their namespace."""
    mounts = psutil.disk_partitions(all=True)
    root = next(mount.mountpoint for mount in mounts if mount.fstype == "cgroup2")
    cgroup = Path(root, f"talos-stack-sandbox-{os.getpid()}")
    cgroup.mkdir()
    try:
        yield cgroup
    finally:
        for folder, _, _ in os.walk(cgroup, topdown=False):
            Path(folder).rmdir()


def can_start():
    return not os.geteuid() and not programs.missing_packages()


def main(command):
    if not can_start():
        # The tests then skip, and say why.
        return subprocess.run(command).returncode
    programs.install()
    environment = os.environ | {MARK: os.readlink("/proc/self/ns/net")}  # noqa: PTH115
    with own_cgroup() as cgroup:
        enter = "sh", "-c", f'echo $$ >{cgroup}/cgroup.procs && exec "$@"', "sh"
        inside = "unshare", *NAMESPACES, "--mount-proc", "bash", "-c", _INSIDE, "bash"
        with subprocess.Popen([*enter, *inside, *command], env=environment) as sandbox:
            while True:
                try:
                    return sandbox.wait()
                except KeyboardInterrupt:
                    # The command got the same signal, and is cleaning up.
                    continue


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
