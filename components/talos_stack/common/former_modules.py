"""The modules by which the states of releases 0.1.0 to 0.2.3 name their dynamic providers.

Pulumi pickles a provider into the state, and loads it by that name to refresh or delete.
"""

import sys
from functools import partial
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

MOVED = {
    "dns.providers": "runtime.dns_providers",
    "handover": "runtime.handover",
    "kubernetes.providers": "runtime.cluster_resources",
    "manifests": "runtime.user_manifests",
    "roster.resources": "runtime.roster",
    "safeguard": "runtime.safeguard",
    "talos.backup_key": "runtime.backup_key",
    "talos.roster": "runtime.roster",
}
_FORMER_PACKAGES = "kubernetes", "roster", "talos"


def register() -> None:
    """Registers each former module as an alias that loads its successor when a provider is used."""
    for name in _FORMER_PACKAGES:
        package = sys.modules[f"talos_stack.{name}"] = ModuleType(f"talos_stack.{name}")
        package.__path__ = []
    for former, present in MOVED.items():
        module = ModuleType(f"talos_stack.{former}")
        vars(module)["__getattr__"] = partial(_provider, f"talos_stack.{present}")
        sys.modules[module.__name__] = module


def _provider(module: str, name: str) -> Any:
    if not name.endswith("Provider"):
        raise AttributeError(f"{name} has moved to {module}")
    return resolve_name(f"{module}:{name}")
