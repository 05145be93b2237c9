"""Stand-ins for Longhorn and Rook. Each records `data-lost` in the journal when it loses data."""

import threading
from contextlib import suppress

from talos_stack.common.errors import StackError
from talos_stack.rehearsal.kubernetes.control_plane import ControlPlane
from talos_stack.rehearsal.kubernetes.releases import Releases
from talos_stack.rehearsal.kubernetes.storage.disks import Disks
from talos_stack.rehearsal.kubernetes.storage.longhorn import Longhorn
from talos_stack.rehearsal.kubernetes.storage.rook import Rook
from talos_stack.rehearsal.talos.fleet import Fleet


class Storage:
    def __init__(self, fleet: Fleet, control_plane: ControlPlane, releases: Releases) -> None:
        self._control_plane, self._releases = control_plane, releases
        self.longhorn = Longhorn(control_plane, Disks(fleet))
        self.rook = Rook(control_plane, Disks(fleet))
        self._lock = threading.Lock()

    def set_healthy(self, is_healthy: bool, node: str | None = None) -> None:
        """Fails the disks of one node, by default the first with data. Nothing is then rebuilt."""
        self.tick()
        for disks, holders in (
            (self.longhorn.disks, self.longhorn.holders),
            (self.rook.disks, self.rook.ceph.hosts),
        ):
            disks.failed = None if is_healthy else node or min(holders, default=None)
        self.tick()

    def tick(self) -> None:
        with self._lock:
            for operator, chart in ((self.longhorn, "longhorn"), (self.rook, "rook-ceph-cluster")):
                with suppress(StackError):
                    if self._control_plane.is_up:
                        operator.reconcile(self._releases.of_chart(chart))
