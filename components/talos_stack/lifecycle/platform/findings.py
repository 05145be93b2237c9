"""What the live cluster says of one change."""

from dataclasses import dataclass, field

from talos_stack.documents import Document
from talos_stack.kubernetes.manifests import Ref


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
    is_midway: bool = False
    """Whether a later upgrade than that has failed or was killed, and was not rolled back."""
    has_volumes: bool = False
    has_crds: bool = False
    crds: tuple[Document, ...] = field(default=(), hash=False, repr=False)
    """Those in the new chart's `crds/`."""
    unrendered: str = ""
    """Why the new chart could not be rendered, where the old one shows nothing at stake."""
