"""The same tests run on the lab and, with `make test-real`, on real machines."""

import os
from pathlib import Path

import pytest
import yaml

from support.contract import Target, stack_of
from support.labs import DrivenLab
from support.real_machines import RealMachines, describe, own_address
from support.stacks import edited
from talos_stack.common.errors import StackError
from talos_stack.rehearsal.environment import PROXIES

UPGRADES = {
    "cluster.talosVersion": "UPGRADE_TALOS",
    "cluster.kubernetesVersion": "UPGRADE_KUBERNETES",
}


def in_the_lab(folder):
    entries = [
        {
            "address": f"192.0.2.{n}",
            "interface": {"name": "enp1s0"},
            "disks": {"install": "/dev/sda"},
        }
        for n in (11, 12, 13)
    ]
    site = {"subnet": "192.0.2.0/24", "gateway": "192.0.2.1", "apiAddress": "192.0.2.10"}
    lab = DrivenLab(folder, stack_of(entries, site, "v1.12.5", "198.51.100.7"))
    return Target(lab, entries, dict(zip(UPGRADES, ("v1.12.6", "v1.34.3"), strict=True)))


def on_real_machines(folder, addresses):
    try:
        entries, sites, versions = zip(*map(describe, addresses), strict=True)
    except StackError as error:
        pytest.exit(f"Every machine must answer in maintenance mode. {error}", 2)
    disks = ", ".join(f"{entry['disks']['install']} of {entry['address']}" for entry in entries)
    if input(f"\nThis wipes {disks}. Type `wipe` to go on: ").strip() != "wipe":
        pytest.exit("Nothing was touched.", 2)
    site = sites[0] | ({"apiAddress": address} if (address := os.getenv("API_ADDRESS")) else {})
    sections = stack_of(entries, site, versions[0], own_address(addresses[0]))
    if file := os.getenv("SETTINGS"):
        sections = edited(sections, yaml.safe_load(Path(file).read_text()))
    plugins = os.getenv("TALOS_STACK_PLUGINS")
    options = {
        "node_timeout": int(os.getenv("TIMEOUT", "900")),
        "plugin_folder": plugins and Path(plugins),
    }
    lab = RealMachines(folder, sections, **options)
    print(f"Real provider plugins: {', '.join(lab.real_plugins) or 'none'}")
    upgrades = {key: os.environ[name] for key, name in UPGRADES.items() if os.getenv(name)}
    return Target(lab, list(entries), upgrades)


@pytest.fixture(scope="module")
def machines(request, tmp_path_factory, talosctl_on_path):
    folder, addresses = tmp_path_factory.mktemp("contract"), request.config.option.machines.split()
    target = on_real_machines(folder, addresses) if addresses else in_the_lab(folder)
    with target.lab as lab, pytest.MonkeyPatch.context() as patch:
        # The tests call `talosctl` and Kubernetes by the same way as the program does.
        for name in ("PATH", *PROXIES, "no_proxy", "NO_PROXY"):
            patch.setenv(name, lab.environment.get(name, ""))
        try:
            yield target
        finally:
            if addresses:
                target.reset()


@pytest.fixture
def cluster(machines):
    """One control plane that is up. The stack file is put back afterwards, come what may."""
    if not machines.is_up:
        machines.up()
    file = machines.lab.project.file
    machines.base = file.read_text()
    yield machines
    if file.read_text() != machines.base:
        file.write_text(machines.base)
        if machines.is_up:
            machines.up(None, "--skip-preview")
