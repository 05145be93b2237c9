"""Where the programs of the nodes, of the world around them and of the add-ons come from."""

import os
from pathlib import Path

from talos_stack.rehearsal import tools

# Each of Debian's packages, with a file of it.
PACKAGES = {
    "bird2": "/usr/sbin/bird",
    "busybox-static": "/usr/share/doc/busybox-static",
    "conntrack": "/usr/sbin/conntrack",
    "containerd": "/usr/bin/containerd",
    "containernetworking-plugins": "/usr/lib/cni/ptp",
    "iproute2": "/sbin/ip",
    "nftables": "/usr/sbin/nft",
    "pdns-backend-sqlite3": "/usr/share/pdns-backend-sqlite3",
    "pdns-server": "/usr/sbin/pdns_server",
    "pebble": "/usr/bin/pebble",
    "python3": "/usr/bin/python3",
}
VARIABLE = "TALOS_STACK_ADDONS"
ADDONS = Path(os.environ.get(VARIABLE) or "/nonexistent")
"""A folder with the add-ons' programs, the `kubernetes` plugin, and whole charts in `upstream`."""


def missing_packages():
    return [name for name, file in PACKAGES.items() if not Path(file).exists()]


def install():
    """The folder with CoreDNS and `flux`. Only the first call needs the network."""
    tools.install()
    return tools.install(("coredns=1.8.4", "flux=2.8"))


def why_missing(*files):
    """The reason to skip a test that needs these files of the add-ons' folder, if any."""
    if missing := [name for name in files if not (ADDONS / name).exists()]:
        return f"needs {', '.join(missing)} in the folder that {VARIABLE} names"
    return None
