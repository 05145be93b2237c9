"""The add-ons that keep data on the nodes' disks, behind one interface."""

from talos_stack.lifecycle.storage.base import Storage
from talos_stack.lifecycle.storage.ceph import CephStorage
from talos_stack.lifecycle.storage.local_path import LocalPathStorage
from talos_stack.lifecycle.storage.longhorn import LonghornStorage

KINDS: dict[str, type[Storage]] = {
    kind.key: kind for kind in (CephStorage, LonghornStorage, LocalPathStorage)
}
"""By the add-on's key. Their disks are changed in this order."""
