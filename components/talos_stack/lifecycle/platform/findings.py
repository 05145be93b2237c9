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
    """Those of `going` that Flux has taken."""
    running_version: str | None = None
    """The chart's version in Helm's last revision that succeeded."""
    stale_records: tuple[Ref, ...] = ()
    """Helm's record of a first install that was cut short, with which it would refuse the next."""
    is_name_taken: bool = False
    """Whether someone else has installed a release of that name, which Helm would not replace."""
    is_midway: bool = False
    """Whether a later upgrade than that has failed or was killed, and was not rolled back."""
    has_volumes: bool = False
    has_crds: bool = False
    crds: tuple[Document, ...] = field(default=(), hash=False, repr=False)
    """Those in the new chart's `crds/`."""
    unrendered: str = ""
    """Why the new chart could not be rendered, where the old one shows nothing at stake."""


def taken_names(findings: Mapping[Change, Finding]) -> Iterator[str]:
    """Only for a stack file's releases. A program may import one in the run that declares it."""
    for change, found in findings.items():
        if isinstance(change, Install) and found.is_name_taken:
            release = change.release
            yield (
                f"{release.owner.name}: the cluster has a Helm release {release.path} that is not "
                "in the stack's state, so it cannot be installed. Fix: bring it there with `pulumi "
                f"import`, or run `helm uninstall {release.name} -n {release.namespace}`."
            )
