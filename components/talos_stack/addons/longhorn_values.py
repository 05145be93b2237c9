"""What the stack reads from Longhorn's values."""

import json
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from talos_stack.addons.chart_values import ChartValues, Expected, is_true
from talos_stack.addons.prometheus_crds import installs_unknown_things
from talos_stack.addons.storage import holders, mount_path, rival_default
from talos_stack.common.documents import Document
from talos_stack.settings.problems import Problem
from talos_stack.settings.stack import StackSettings

DISKS_ANNOTATION = "node.longhorn.io/default-disks-config"
_V2 = "defaultSettings.v2DataEngine"
_V2_MODULES = ("nvme_tcp", "vfio_pci", "uio_pci_generic")
_V2_MEMORY_MIB, _HUGE_PAGE_MIB = 2048, 2
_FENCED = "leads to the dashboard, which has no login and so admits only Authentik"
_PROTECT = "remove it, and add `longhorn` to addons.authentik.protect."
_EXPECTED = (
    Expected(
        "defaultSettings.createDefaultDiskLabeledNodes",
        True,
        "has Longhorn keep volumes on the system disk of each node that has no disk for it",
    ),
    Expected(
        "defaultSettings.defaultDataPath",
        mount_path("longhorn"),
        "is not where Talos mounts `disks.longhorn`",
        warning=True,
    ),
    Expected("ingress.enabled", False, _FENCED, _PROTECT, warning=True),
    Expected("httproute.enabled", False, _FENCED, _PROTECT, warning=True),
    Expected("service.ui.type", "ClusterIP", _FENCED, _PROTECT, warning=True),
)


def second_engine(values: ChartValues) -> Iterator[Document]:
    """The Talos patch for a node that runs the V2 data engine, where that is on."""
    if not values.is_on(_V2):
        return
    machine: Document = {"kernel": {"modules": [{"name": name} for name in _V2_MODULES]}}
    if is_true(_for_v2(values, "dataEngineHugepageEnabled", True)):
        size = str(_for_v2(values, "dataEngineMemorySize", _V2_MEMORY_MIB))
        pages = math.ceil((int(size) if size.isdecimal() else _V2_MEMORY_MIB) / _HUGE_PAGE_MIB)
        machine["sysctls"] = {"vm.nr_hugepages": str(pages)}
    yield {"machine": machine}


def _for_v2(values: ChartValues, setting: str, default: object) -> Any:
    """Longhorn takes one value for both engines, or JSON with a value for each."""
    value = values.get(f"defaultSettings.{setting}", default)
    with suppress(ValueError, TypeError):
        value = json.loads(value)
    return value.get("v2", default) if isinstance(value, dict) else value


def problems(values: ChartValues, stack: StackSettings) -> Iterator[Problem]:
    yield from values.departures(_EXPECTED)
    yield from _engine_problems(values, stack)
    if values.is_on(path := "persistence.createStorageClass", True):
        key, is_default = "persistence.defaultClass", values.is_on("persistence.defaultClass")
        yield from rival_default(stack, f"{values.key}.{key}", "longhorn", is_default)
    elif not stack.default_storage_class:
        fix = "remove it, or name a class of your own in cluster.defaultStorageClass."
        yield values.problem(path, "leaves the stack with no StorageClass", fix, warning=True)
    count, copies = len(holders(stack, "longhorn")), "persistence.defaultClassReplicaCount"
    shares_nodes = values.is_on("defaultSettings.replicaSoftAntiAffinity")
    is_number = values.is_given(copies) and str(values.get(copies)).isdecimal()
    if is_number and 0 < count < int(values.get(copies)) and not shares_nodes:
        what = f"is more than the {count} nodes with a disk, so every volume would stay degraded"
        yield values.problem(copies, what, "remove it, and set addons.longhorn.replicas.")
    if values.is_on(path := "defaultSettings.storageNetwork") and "multus" not in stack.addons:
        fix = "add `multus: {}` to addons."
        yield values.problem(path, "needs Multus", fix, installs_unknown_things(stack))


def _engine_problems(values: ChartValues, stack: StackSettings) -> Iterator[Problem]:
    engine = values.get("persistence.dataEngine", "v1")
    has_first = is_true(values.get(path := "defaultSettings.v1DataEngine", True))
    if engine == "v1" and not has_first and values.is_on("persistence.createStorageClass", True):
        fix = "remove it, or set persistence.dataEngine to v2."
        yield values.problem(path, "turns off the engine of the StorageClass longhorn", fix)
    if engine == "v2" and not values.is_on(_V2):
        fix = f"remove it, or set {_V2} to true."
        yield values.problem("persistence.dataEngine", "is an engine that is turned off", fix)
    annotations = (stack.patched_value(node, "machine.nodeAnnotations") for node in stack.nodes)
    listed = (by_name.get(DISKS_ANNOTATION) for by_name in annotations if isinstance(by_name, dict))
    if values.is_on(_V2) and not any('"block"' in str(disks) for disks in listed):
        what = "needs a raw block disk on the nodes, and `disks.longhorn` holds a file system"
        fix = (
            f"remove it, or have a patch set the node annotation {DISKS_ANNOTATION} to "
            '[{"path": "/dev/sdc", "diskType": "block", "allowScheduling": true}].'
        )
        yield values.problem(_V2, what, fix, warning=engine != "v2")
