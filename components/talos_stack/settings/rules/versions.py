"""Checks each pool's Talos and each add-on's version against the rest of the stack."""

from collections.abc import Iterator

from talos_stack.settings.base import while_valid
from talos_stack.settings.problems import Problem
from talos_stack.settings.stack import StackSettings
from talos_stack.settings.versions import KUBERNETES, TALOS, WorksWith


def pool_versions(stack: StackSettings) -> Iterator[Problem]:
    cluster = stack.cluster
    for name, pool in stack.pools.items():
        key, talos = f"pools.{name}.talosVersion", pool.talos_version
        if not talos or talos == cluster.talos_version:
            continue
        if pool.role == "controlplane":
            what = "is only for workers, since the control planes share one etcd"
            yield Problem(key, talos, what, "remove it, and set cluster.talosVersion.")
        elif talos.major != cluster.talos_version.major or (
            abs(talos.minor - cluster.talos_version.minor) > 1
        ):
            what = f"is more than one minor version from the cluster's {cluster.talos_version}"
            yield Problem(
                key, talos, what, "upgrade the whole cluster one minor version at a time."
            )
        else:
            yield from cluster.talos_problems(key, talos)


def mismatched_versions(stack: StackSettings) -> Iterator[Problem]:
    for key, addon in stack.platform.items():
        for requirement in addon.works_with:
            yield from while_valid(_mismatch, stack, key, requirement)


def _mismatch(stack: StackSettings, key: str, requirement: WorksWith) -> Iterator[Problem]:
    own_version = stack.platform[key].installed_version or ""
    versions = dict([_version_of(stack, requirement.part)])
    for name, pool in stack.pools.items() if requirement.part == TALOS else ():
        versions[f"pools.{name}.talosVersion"] = str(pool.talos_version or "")
    applies = requirement.holds_for(own_version) and requirement.when(stack)
    for setting, version in versions.items():
        if not (version and applies) or requirement.admits(version):
            continue
        verdict = "is not supported by" if requirement.warning else "does not work with"
        addon = f"{stack.setting_of(key)} {own_version}".strip()
        what = f"{verdict} {addon}, since {requirement.reason}"
        fix = f"use a version of {requirement.part} that is {requirement.wanted}."
        yield Problem(setting, version, what, fix, requirement.warning)


def _version_of(stack: StackSettings, part: str) -> tuple[str, str | None]:
    """The setting that chooses the part's version, and that version if the stack has the part."""
    cluster = stack.cluster
    if part == TALOS:
        return "cluster.talosVersion", str(cluster.talos_version)
    if part == KUBERNETES:
        # A version that Talos cannot run has been reported already.
        is_reported = any(
            problem.key == "cluster.kubernetesVersion" and not problem.warning
            for problem in cluster.problems()
        )
        return "cluster.kubernetesVersion", None if is_reported else str(cluster.kubernetes_version)
    addon = stack.platform.get(part)
    return f"{stack.setting_of(part)}.version", addon.installed_version if addon else None
