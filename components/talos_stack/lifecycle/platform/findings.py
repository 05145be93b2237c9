"""What the live cluster says of one change."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from talos_stack.common.documents import Document
from talos_stack.common.manifests import Ref

if TYPE_CHECKING:
    from talos_stack.clients.kubernetes.helm_records import Revision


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
    foreign: "Revision | None" = field(default=None, compare=False)
    """A release of that name that someone else has installed, which Helm would not replace."""
    only_at_install: tuple[Ref, ...] = ()
    """The objects that the chart renders in another way for a first install."""
    is_midway: bool = False
    """Whether an upgrade after `running_version` failed or was killed, and was not rolled back."""
    has_volumes: bool = False
    has_crds: bool = False
    crds: tuple[Document, ...] = field(default=(), hash=False, repr=False)
    """The CRDs in the new chart's `crds/`."""
    unrendered: str = ""
    """Why the new chart could not be rendered, where the old one shows nothing at stake."""
