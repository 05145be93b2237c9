"""What a snapshot of etcd holds of Kubernetes, read with no cluster."""

import hashlib
import json
from collections import Counter
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from talos_stack.clients.kubernetes import bolt
from talos_stack.common.documents import Document
from talos_stack.common.errors import StackError
from talos_stack.settings.values import Version

_CHECKSUM_BYTES = 32
_PREFIX = "/registry/"
_DELETED = b"t"
# Kubernetes stores its own kinds as protobuf, after this mark, and custom ones as JSON.
_PROTOBUF = b"k8s\0"
# The numbers of the fields that lead to a value, from etcd's and Kubernetes's .proto files.
_KEY, _VALUE, _OBJECT = 1, 5, 2
_KUBELET_VERSION = 3, 7, 7
_RENEWAL_SECONDS = 2, 4, 1


class Snapshot:
    def __init__(self, name: str, content: bytes) -> None:
        """Raises unless the snapshot is complete and holds a Kubernetes cluster."""
        self.name, self.content = name, content
        database, checksum = content[:-_CHECKSUM_BYTES], content[-_CHECKSUM_BYTES:]
        if hashlib.sha256(database).digest() != checksum:
            raise StackError(f"{name} is not a whole etcd snapshot: its checksum does not match.")
        self.digest = checksum.hex()
        self._values: dict[str, bytes] = {}
        try:
            # Each change of a key is an entry of its own, and the last one counts.
            for revision, change in bolt.entries(database, b"key"):
                key = _field(change, _KEY).decode()
                if revision[17:] == _DELETED:
                    self._values.pop(key, None)
                elif key.startswith(_PREFIX):
                    self._values[key] = _field(change, _VALUE) or b""
        except (DecodeError, UnicodeError, AttributeError):
            fault = "one of its entries is damaged"
            raise StackError(f"{name} is not an etcd snapshot: {fault}.") from None
        except ValueError as error:
            raise StackError(f"{name} is not an etcd snapshot: {error}.") from None
        if not self.names("namespaces"):
            raise StackError(f"{name} holds no Kubernetes cluster.")

    def names(self, resource: str) -> list[str]:
        """The `namespace/name` of each object of a resource such as `longhorn.io/volumes`."""
        return sorted(self._under(resource))

    def custom_objects(self, resource: str) -> list[Document]:
        """`resource` is the group and the plural, as in `longhorn.io/volumes`."""
        return [json.loads(value) for value in self._under(resource).values()]

    def texts(self, resource: str, *paths: tuple[int, ...]) -> dict[str, tuple[str, ...]]:
        """By name, the text at each path of field numbers, for one of Kubernetes's own kinds."""
        return {
            name: tuple(
                (_field(value.removeprefix(_PROTOBUF), _OBJECT, *path) or b"").decode()
                for path in paths
            )
            for name, value in self._under(resource).items()
            if value.startswith(_PROTOBUF)
        }

    @cached_property
    def counts(self) -> Counter[str]:
        """The number of objects of each resource. Custom resources count under their group."""
        return Counter(key.split("/")[2] for key in self._values)

    @property
    def nodes(self) -> list[str]:
        return self.names("minions")

    @property
    def kubernetes(self) -> Version | None:
        """The version of the oldest kubelet."""
        versions = self._fields("minions", _KUBELET_VERSION)
        return min((Version.parse(version.decode()) for version in versions), default=None)

    @cached_property
    def taken_at(self) -> datetime | None:
        """The newest lease renewal. API servers and kubelets renew theirs every few seconds."""
        newest = max(self._fields("leases", _RENEWAL_SECONDS), default=None)
        return datetime.fromtimestamp(newest, UTC) if newest else None

    def _under(self, resource: str) -> dict[str, bytes]:
        prefix = f"{_PREFIX}{resource}/"
        entries = self._values.items()
        return {key[len(prefix) :]: value for key, value in entries if key.startswith(prefix)}

    def _fields(self, resource: str, path: tuple[int, ...]) -> list[Any]:
        values = (value for value in self._under(resource).values() if value.startswith(_PROTOBUF))
        fields = (_field(value.removeprefix(_PROTOBUF), _OBJECT, *path) for value in values)
        return list(filter(None, fields))


def _field(message: Any, *path: int) -> Any:
    """Follows field numbers into a protobuf message. None where one is missing."""
    for number in path:
        fields = UnknownFieldSet(Empty.FromString(message or b""))
        message = next((field.data for field in fields if field.field_number == number), None)
    return message
