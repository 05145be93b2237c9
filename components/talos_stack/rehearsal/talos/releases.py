"""Where Talos 1.12, 1.13 and 1.14 differ, according to their source code.

The product has its own tables. The lab must never derive these from the product's.
"""

from talos_stack.rehearsal.steps import Refusal
from talos_stack.rehearsal.talos.configuration import Configuration, Image
from talos_stack.rehearsal.talos.kinds import Series

# `CanApplyImmediate` of 1.12 and 1.13. Everything outside `machine` is immediate too.
_IMMEDIATE = """
    acceptedCAs ca certSANs controlPlane install kernel kubelet logging network nodeAnnotations
    nodeLabels nodeTaints pods registries seccompProfiles sysctls sysfs time
    features.hostDNS features.imageCache features.kubePrism features.kubernetesTalosAPIAccess
    features.nodeAddressSortAlgorithm
"""
# pkg/machinery/compatibility
_KUBERNETES_MINORS = {(1, 12): range(30, 36), (1, 13): range(31, 37), (1, 14): range(32, 38)}


def mode_taken(asked: str, series: Series, old: Configuration | None, new: Configuration) -> str:
    """The mode that `ApplyConfiguration` really uses for the requested mode."""
    if old is None:
        if asked == "staged" or (asked == "no-reboot" and series < (1, 13)):
            reason = f"apply configuration --mode='{asked}' is not supported in maintenance mode"
            raise Refusal(reason, "UNIMPLEMENTED")
        return "no-reboot"
    if asked == "reboot" and series >= (1, 14):
        reason = "the REBOOT mode is not supported, please use AUTO or NO_REBOOT modes instead"
        raise Refusal(reason, "UNIMPLEMENTED")
    fields = _IMMEDIATE.split()
    is_immediate = series >= (1, 14) or old.machine_without(fields) == new.machine_without(fields)
    if asked == "auto":
        return "no-reboot" if is_immediate else "reboot"
    if asked in ("no-reboot", "try") and not is_immediate:
        reason = "this config change can't be applied in immediate mode"
        raise Refusal(f"{reason}\ndiff:\n{new.difference_from(old)}", "INVALID_ARGUMENT")
    return asked


def check_upgrade(host: Image, target: Image) -> None:
    """An installer takes a host from two minor versions before its own to one after."""
    if host.series[1] < target.series[1] - 2:
        raise Refusal(f"host version {host.version} is too old to upgrade to {target.version}")
    if host.series[1] > target.series[1] + 1:
        raise Refusal(f"host version {host.version} is too new to downgrade to {target.version}")


def check_kubernetes(minor: int, host: Image, client: Series) -> None:
    """The client holds the compatibility table, so it knows no Talos newer than itself."""
    if host.series > client or host.series not in _KUBERNETES_MINORS:
        raise Refusal(f"compatibility with version {host.version} is not supported")
    if minor not in (supported := _KUBERNETES_MINORS[host.series]):
        age = "old" if minor < supported.start else "new"
        raise Refusal(f"Kubernetes 1.{minor} is too {age} to be used with Talos {host.version}")
