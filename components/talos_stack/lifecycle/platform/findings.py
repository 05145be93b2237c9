"""What the live cluster says of one change."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from talos_stack.common.documents import Document
from talos_stack.common.manifests import Ref
from talos_stack.lifecycle.platform.changes import Change, Install


@dataclass(frozen=True)
class Finding:
    fault: str = ""
    """Why the cluster could not be asked, or the new chart could not be rendered."""
    going: tuple[Ref, ...] = ()
    """The objects that exist and would be deleted."""
    data: tuple[Ref, ...] = ()
    """The data that would go with them."""
    staying: tuple[Ref, ...] = ()
    """Objects that leave the stack and stay in the cluster."""
    of_flux: tuple[Ref, ...] = ()
    """The objects in `going` that Flux has taken over."""
    running_version: str | None = None
    """The chart's version in Helm's last revision that succeeded."""
    stale_records: tuple[Ref, ...] = ()
    """Helm's record of an interrupted first install, which would make Helm refuse the next one."""
    is_name_taken: bool = False
    """Whether someone else has installed a release of that name, which Helm would not replace."""
    is_midway: bool = False
    """Whether an upgrade after `running_version` failed or was killed, and was not rolled back."""
    has_volumes: bool = False
    has_crds: bool = False
    crds: tuple[Document, ...] = field(default=(), hash=False, repr=False)
    """The CRDs in the new chart's `crds/`."""
    unrendered: str = ""
    """Why the new chart could not be rendered, where the old one shows nothing at stake."""


def taken_names(findings: Mapping[Change, Finding]) -> Iterator[str]:
    """Refuses a release whose name is taken in the cluster.

    Only a stack file's releases are checked. A program may import one in the run that declares it.
    """
    for change, finding in findings.items():
        if isinstance(change, Install) and finding.is_name_taken:
            release = change.release
            yield (
                f"{release.owner.name}: the cluster has a Helm release {release.path} that is not "
                "in the stack's state, so it cannot be installed. Fix: bring it there with `pulumi "
                f"import`, or run `helm uninstall {release.name} -n {release.namespace}`."
            )
