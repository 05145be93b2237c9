"""The differences between Talos series, by name. No other module tests for a series."""

from dataclasses import dataclass

Series = tuple[int, int]

# Each Talos series with the oldest and the newest Kubernetes series that it runs.
KUBERNETES_SUPPORT: dict[Series, tuple[Series, Series]] = {
    (1, 12): ((1, 30), (1, 35)),
    (1, 13): ((1, 31), (1, 36)),
    (1, 14): ((1, 32), (1, 37)),
}
NEWEST_TALOS = max(KUBERNETES_SUPPORT)
NEWEST_KUBERNETES = KUBERNETES_SUPPORT[NEWEST_TALOS][1]
# The fields of `machine` that apply with no reboot, like all of `cluster` and all other documents.
_LIVE_FIELDS = (
    *("ca", "acceptedCAs", "time", "certSANs", "install", "network", "sysfs", "sysctls"),
    *("logging", "controlPlane", "kubelet", "kernel", "registries", "pods", "seccompProfiles"),
    *("nodeAnnotations", "nodeLabels", "nodeTaints"),
    *("features.kubernetesTalosAPIAccess", "features.kubePrism", "features.hostDNS"),
    *("features.imageCache", "features.nodeAddressSortAlgorithm"),
)
_LIVE_SINCE_1_14 = ("udev", "baseRuntimeSpecOverrides")


@dataclass(frozen=True)
class Capabilities:
    """What a node or a `talosctl` of one series can do."""

    series: Series

    @property
    def reads_link_documents(self) -> bool:
        """Every generated configuration has documents that need Talos 1.12 or newer."""
        return self.series >= (1, 12)

    @property
    def tells_its_version_in_maintenance(self) -> bool:
        return self.series >= (1, 13)

    @property
    def drains_by_itself(self) -> bool:
        """`talosctl upgrade` drains the node, and no longer checks etcd."""
        return self.series >= (1, 13)

    @property
    def prunes_manifests(self) -> bool:
        """`talosctl upgrade-k8s` deletes the objects that Talos no longer renders."""
        return self.series >= (1, 13)

    @property
    def etcd(self) -> str:
        """The series of its etcd, which does not start in a cluster that has run a newer one."""
        return "3.7" if self.series >= (1, 14) else "3.6"

    @property
    def mounts_user_volumes_noexec(self) -> bool:
        return self.series >= (1, 14)

    @property
    def applies_dhcp_search_domains(self) -> bool:
        return self.series >= (1, 14)

    @property
    def registers_with_its_taints(self) -> bool:
        """A worker's `nodeTaints` are set as it registers, which Kubernetes allows."""
        return self.series >= (1, 14)

    def runs(self, kubernetes: Series) -> bool:
        """No upper limit is known for the newest Talos, or for any that is newer still."""
        known = min(self.series, NEWEST_TALOS)
        oldest, newest = KUBERNETES_SUPPORT.get(known, ((0, 0), (0, 0)))
        return oldest <= kubernetes and (kubernetes <= newest or known == NEWEST_TALOS)

    def applies_live(self, field: str) -> bool:
        """Whether a field of `machine` takes effect with no reboot.

        Up to 1.13, Talos refuses the others or reboots. From 1.14 it accepts them silently.
        """
        live = (*_LIVE_FIELDS, *(_LIVE_SINCE_1_14 if self.series >= (1, 14) else ()))
        return any(f"{field}.".startswith(f"machine.{name}.") for name in live)
