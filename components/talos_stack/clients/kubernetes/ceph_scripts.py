"""The lines of bash that empty OSDs, purge them, or take them back in. Each may be run twice."""

from collections.abc import Iterator, Mapping, Sequence

# A key prefix in Ceph's key-value store, where an OSD's weight outlives the Job that read it.
_WEIGHT = "talos-stack/weight/osd."


def checking(devices: Mapping[str, str]) -> Iterator[str]:
    """Fails unless each OSD is on its disk, which the kernel may have renamed since Rook saw it."""
    for osd, path in devices.items():
        fault = (
            f"osd.{osd} is no longer on {path}. Fix: delete the Deployment of each OSD on that "
            "node, one at a time, and restart the operator, which then records the present disk"
        )
        yield f"facts=$(ceph osd metadata {osd})"
        is_there = f"""[[ $facts == *'"bluestore_bdev_partition_path": "{path}"'* ]]"""
        yield f"{is_there} || {{ echo '{fault}'; exit 1; }}"


def emptying(osds: Sequence[str], force: bool) -> Iterator[str]:
    """Sets each OSD's weight to 0, since one that is only `out` still counts in its host's weight.

    With few hosts, CRUSH then keeps choosing that host, and some placement groups never move.
    """
    yield "tree=$(ceph osd tree)"
    for osd in osds:
        yield f"if {_is_in_tree(osd)}; then"
        yield "  weight=${BASH_REMATCH[1]}"
        yield f'  [[ $weight != *[1-9]* ]] || ceph config-key set {_WEIGHT}{osd} "$weight"'
        yield f"  ceph osd crush reweight osd.{osd} 0"
        yield "fi"
    yield f"ceph osd out {' '.join(osds)}"
    if not force:
        yield f"until ceph osd safe-to-destroy {' '.join(osds)}; do sleep 10; done"


def refilling(osds: Sequence[str]) -> Iterator[str]:
    yield "tree=$(ceph osd tree)"
    yield "keys=$(ceph config-key ls)"
    for osd in osds:
        yield f"""if [[ $keys == *'"{_WEIGHT}{osd}"'* ]] && {_is_in_tree(osd)}; then"""
        yield f"  weight=$(ceph config-key get {_WEIGHT}{osd})"
        yield f'  ceph osd crush reweight osd.{osd} "$weight"'
        yield "fi"
        yield f"ceph config-key rm {_WEIGHT}{osd}"
    yield f"ceph osd in {' '.join(osds)}"


def purging(osds: Sequence[str]) -> Iterator[str]:
    for osd in osds:
        # Ceph refuses for as long as the OSD's pod is still stopping.
        purge = f"ceph osd down {osd} && ceph osd purge {osd} --yes-i-really-mean-it"
        yield f"until {purge}; do sleep 5; done"
        yield f"ceph config-key rm {_WEIGHT}{osd}"


def _is_in_tree(osd: str) -> str:
    """A test that also captures the OSD's weight, which stands before its name."""
    return rf"[[ $tree =~ ([0-9.]+)\ +osd\.{osd}[[:space:]] ]]"
