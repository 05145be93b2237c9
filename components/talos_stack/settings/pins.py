"""A chart, an image or a release manifest at one exact version.

Renovate finds a pin by its class's name, so write its arguments in place, with no keywords.
"""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self


def numbers_in(version: str) -> tuple[int, ...]:
    """The version's numbers, for comparisons. A pre-release counts as its release."""
    return tuple(map(int, re.findall(r"\d+", version)[:3]))


@dataclass(frozen=True)
class Pin:
    name: str
    version: str

    def at(self, version: str | None) -> Self:
        """The pin at the user's version, with a leading `v` only if the pinned version has one."""
        prefix = "v" if self.version.startswith("v") else ""
        return replace(self, version=prefix + (version or self.version).lstrip("vV"))

    @property
    def numbers(self) -> tuple[int, ...]:
        return numbers_in(self.version)


@dataclass(frozen=True)
class Chart(Pin):
    """`name` is the chart's name in `repository`, or its whole `oci://` address."""

    repository: str | None = None


@dataclass(frozen=True, kw_only=True)
class LocalChart(Chart):
    """`name` is the folder's path from where Pulumi runs."""

    folder: Path
    digest: str
    own_name: str
    """The name in its Chart.yaml."""

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Image(Pin):
    def __str__(self) -> str:
        return f"{self.name}:{self.version}"


@dataclass(frozen=True)
class Manifest(Pin):
    """A file of a GitHub project's release or, with a folder in `file`, of its tagged source."""

    file: str

    @property
    def url(self) -> str:
        if "/" in self.file:
            return f"https://raw.githubusercontent.com/{self.name}/{self.version}/{self.file}"
        return f"https://github.com/{self.name}/releases/download/{self.version}/{self.file}"


@dataclass(frozen=True)
class UpgradeRule:
    """A project that upgrades one minor version at a time, and how far it may be downgraded."""

    project: str
    goes_back: Literal["never", "patch", "minor"]
