"""Partitions of the install disk, the add-on `localPath`, and Longhorn's backups."""

import json
import subprocess

import pytest

from support.configurations import configure
from support.stacks import GONE, edited, hetzner, problems, settings, single_node
from talos_stack.addons.install import Object, Release, Secrets
from talos_stack.references import secret_of
from talos_stack.render.platform import PlatformRendering

DISKS = "pools.control.disks"
BACKUP = "addons.longhorn.backup"
ONE_DISK = {
    DISKS: {
        "install": "/dev/nvme0n1",
        "ephemeralSize": "100GiB",
        "longhorn": {"partition": "500GiB"},
        "localPath": {"partition": "100GiB"},
    },
    "addons.localPath": {},
    "addons.longhorn": {"backup": {"bucket": "volumes", "endpoint": "https://s3.example.com/"}},
}


def one_disk(changes=None):
    return edited(single_node(ONE_DISK), changes)


def steps(key, kind, changes=None):
    install = PlatformRendering(settings(one_disk(changes))).installs[key]
    return [step for step in install.steps if isinstance(step, kind)]


def test_talos_takes_one_encrypted_disk_in_three_parts():
    config = configure(one_disk({"cluster.diskEncryption": True}), "cp1")
    volumes = {
        volume["name"]: volume for volume in config.of_kind("VolumeConfig", "UserVolumeConfig")
    }
    assert {volume["encryption"]["provider"] for volume in volumes.values()} == {"luks2"}
    assert volumes["EPHEMERAL"]["provisioning"] == {"maxSize": "100GiB"}
    for name, size in (("longhorn", "500GiB"), ("local-path", "100GiB")):
        wanted = {"diskSelector": {"match": "system_disk"}, "minSize": size, "maxSize": size}
        assert volumes[name]["provisioning"] == wanted


def test_local_path_takes_a_whole_disk_and_no_add_on_takes_nothing():
    changes = {f"{DISKS}.localPath": {"serial": "S1"}, "addons.longhorn": GONE}
    (volume,) = configure(one_disk(changes), "cp1").of_kind("UserVolumeConfig")
    match = '!system_disk && glob("S1", disk.serial)'
    assert (volume["name"], volume["provisioning"]["diskSelector"]) == (
        "local-path",
        {"match": match},
    )


def test_nothing_makes_longhorns_folder_on_the_system_disk():
    stack = settings(one_disk())
    _, patch = stack.needs["longhorn"].node_patches(stack.nodes[0])
    assert patch["machine"].keys() == {"nodeLabels", "nodeAnnotations"}
    assert patch["machine"]["nodeLabels"] == {"node.longhorn.io/create-default-disk": "config"}
    disks = json.loads(patch["machine"]["nodeAnnotations"]["node.longhorn.io/default-disks-config"])
    assert disks == [{"path": "/var/mnt/longhorn", "allowScheduling": True}]


@pytest.mark.parametrize(
    ("typed", "read"),
    [("500Gi", "500GiB"), ("500 gb", "500GB"), ("500G", "500GB"), ("1.5tib", "1.5TiB")],
)
def test_a_size_is_read_as_people_type_it(typed, read):
    (node,) = settings(one_disk({f"{DISKS}.longhorn.partition": typed})).nodes
    assert node.disks.partitions["longhorn"] == read


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({f"{DISKS}.ephemeralSize": GONE}, "disks.ephemeralSize: is missing, so Talos would fill"),
        ({f"{DISKS}.ephemeralSize": 100}, "= 100: is not a size. Fix: write a number and a unit"),
        ({f"{DISKS}.ephemeralSize": "100MB"}, "= 100MB: is too small. Fix: use 2GiB or more."),
        ({f"{DISKS}.longhorn.partition": "50%"}, "longhorn.partition = 50%: is not a size"),
        ({f"{DISKS}.longhorn.partition": "> 5GB"}, "is not a size"),
        ({f"{DISKS}.longhorn.partition": "500PB"}, "is larger than any disk"),
        ({f"{DISKS}.longhorn": "500GiB"}, "of the install disk, write `{partition: 500GiB}`."),
        ({f"{DISKS}.longhorn.path": "/dev/sdb"}, "is both a partition and a disk"),
        ({f"{DISKS}.localPath": "/dev/nvme0n1"}, "To share the install disk, write `{partition:"),
        ({f"{DISKS}.localPath": "/dev/nvme0n1p7"}, "localPath = /dev/nvme0n1p7: is a partition of"),
        ({f"{DISKS}.ceph": {"partition": "9GiB"}}, "ceph[0].partition = 9GiB: is not a setting"),
        ({f"{DISKS}.install": {"size": "<= 512GB"}}, "cannot hold the 700GiB of ephemeralSize"),
        ({f"{DISKS}.localPath": GONE}, "addons.localPath: has no disk on any node. Fix: give a"),
        (
            {f"{DISKS}.longhorn": "/dev/sdb", "pools.control.nodes.0.disks.localPath": "/dev/sdb"},
            "nodes[0].disks.localPath = /dev/sdb: is already used by pools.control.disks.longhorn",
        ),
        ({f"{BACKUP}.keep": 101}, "backup.keep = 101: is too large. Fix: use 100 or less."),
        ({f"{BACKUP}.schedule": "daily"}, "backup.schedule = daily: is not a schedule"),
        ({f"{BACKUP}.bucket": "s3://volumes"}, "is not a bucket. Fix: write its bare name."),
        ({"addons.longhorn.version": "1.7.3"}, "1.7.3: is too old for `backup`. Fix: use 1.8.0"),
        (
            {"addons.etcdBackup": {"bucket": "volumes", "endpoint": "https://s3.example.com"}},
            "warning: addons.longhorn.backup.bucket = volumes: is also etcdBackup's",
        ),
    ],
)
def test_a_mistake_is_one_message(changes, message):
    (told,) = problems(one_disk(changes))
    assert message in told


def test_a_hosted_server_shares_its_disk_unless_the_autoscaler_owns_it():
    disks = {"ephemeralSize": "40GiB", "localPath": {"partition": "30GiB"}}
    sections = hetzner({"addons.localPath": {}, f"{DISKS}": disks})
    assert problems(sections) == problems(hetzner())
    burst = {"role": "worker", "plan": "cx33", "min": 0, "max": 2, "disks": disks}
    told = " ".join(problems(edited(sections, {"pools.burst": burst})))
    assert "burst.disks.localPath = partition 30GiB: would lose its data whenever" in told


def test_local_path_is_the_default_class_only_alone_and_keeps_its_data():
    assert settings(one_disk()).default_storage_class == "longhorn"
    (release,) = steps("localPath", Release, {"addons.longhorn": GONE})
    assert release.values["storageClass"]["defaultClass"] is True
    assert settings(one_disk()).platform["localPath"].kept_data == "every local-path volume"


@pytest.mark.parametrize(("root", "is_made"), [("/", True), ("/mnt/local-path", False)])
def test_no_local_volume_is_made_on_the_system_disk(tmp_path, root, is_made):
    (release,) = steps("localPath", Release)
    table = tmp_path / "mountinfo"
    table.write_text(f"91 80 259:5 {root} /var/mnt/local-path rw - xfs /dev/nvme0n1p5 rw\n")
    script = release.values["configmap"]["setup"].replace("/proc/self/mountinfo", str(table))
    command = ["env", f"VOL_DIR={tmp_path}/volume", "sh", "-c", script]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (tmp_path / "volume").is_dir() == (done.returncode == 0) == is_made
    assert ("Talos has not mounted disks.localPath" in done.stderr) != is_made


def test_longhorn_backs_every_volume_up_with_the_stacks_keys():
    (release,), (secrets,) = steps("longhorn", Release), steps("longhorn", Secrets)
    assert release.values["defaultBackupStore"] == {
        "backupTarget": "s3://volumes@us-east-1/longhorn/test/",
        "backupTargetCredentialSecret": "longhorn-backup",
    }
    assert secrets.data["longhorn-system/longhorn-backup"] == {
        "AWS_ACCESS_KEY_ID": secret_of("backupAccessKeyId"),
        "AWS_SECRET_ACCESS_KEY": secret_of("backupSecretAccessKey"),
        "AWS_ENDPOINTS": "https://s3.example.com",
    }
    job = steps("longhorn", Object, {f"{BACKUP}.keep": 7})[-1]
    wanted = {"task": "backup", "cron": "0 3 * * *", "retain": 7, "groups": ["default"]}
    assert wanted.items() <= job.document["spec"].items()
    assert [type(dependency) for dependency in job.after] == [Release]
    assert settings(one_disk()).secrets()["talos-stack:backupAccessKeyId"].required
