"""The fields of the Talos API that the lab reads or writes, with their numbers on the wire."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto
_SCALARS = {
    "bool": _Field.TYPE_BOOL,
    "bytes": _Field.TYPE_BYTES,
    "int": _Field.TYPE_UINT64,
    "text": _Field.TYPE_STRING,
}
# `name=number:type`, where a type in brackets is repeated.
_MESSAGES = {
    "Empty": "",
    "Data": "bytes=2:bytes",
    "Metadata": "hostname=1:text",
    "Done": "metadata=1:Metadata",
    "Duration": "seconds=1:int nanos=2:int",
    "ApplyRequest": "data=1:bytes mode=4:int dry_run=5:bool timeout=6:Duration",
    "Applied": "metadata=1:Metadata mode=3:int mode_details=4:text",
    "BootstrapRequest": "recover_etcd=1:bool",
    "ReadRequest": "path=1:text",
    "ListRequest": "root=1:text",
    "FileInfo": "metadata=1:Metadata name=2:text is_dir=6:bool relative_name=9:text",
    "ServiceRequest": "id=1:text",
    "Partition": "label=1:text wipe=2:bool",
    "ResetRequest": "graceful=1:bool reboot=2:bool partitions=3:[Partition]",
    "Device": "device=1:text",
    "WipeRequest": "devices=1:[Device]",
    "UpgradeRequest": "image=1:text preserve=2:bool force=4:bool",
    "OlderPullRequest": "image_ref=2:text",
    "PullRequest": "image_ref=3:text",
    "Pulled": "name=1:text",
    "Source": "image_name=1:text",
    "InstallRequest": "source=2:Source",
    "Progress": "exit_code=2:int",
    "Installed": "progress=1:Progress",
    "VersionInfo": "tag=1:text os=5:text arch=6:text",
    "Version": "metadata=1:Metadata version=2:VersionInfo",
    "MemberRequest": "member_id=1:int",
    "Forfeited": "metadata=1:Metadata member=2:text",
    "Member": "id=2:int hostname=3:text peer_urls=4:[text] client_urls=5:[text]",
    "Members": "metadata=1:Metadata members=3:[Member]",
    "MemberStatus": "member_id=10:int protocol_version=1:text storage_version=11:text leader=4:int",
    "Status": "metadata=1:Metadata member_status=2:MemberStatus",
    "Event": "msg=1:text ts=3:Duration",
    "Events": "events=1:[Event]",
    "Health": "unknown=1:bool healthy=2:bool",
    "Service": "id=1:text state=2:text events=3:Events health=4:Health",
    "Services": "metadata=1:Metadata services=2:[Service]",
    "Container": "namespace=1:text id=2:text image=3:text status=5:text pod_id=6:text",
    "Containers": "metadata=1:Metadata containers=2:[Container]",
    "LogsRequest": "id=2:text",
    "ResourceRequest": "namespace=1:text type=2:text",
    "GetRequest": "namespace=1:text type=2:text id=3:text",
    "Annotation": "key=1:text value=2:text",
    "ResourceMetadata": "namespace=1:text type=2:text id=3:text version=4:text phase=6:text "
    "annotations=11:[Annotation]",
    "Spec": "proto_spec=1:bytes yaml_spec=2:text",
    "Resource": "metadata=1:ResourceMetadata spec=2:Spec",
    "Found": "resource=1:Resource",
    "Column": "name=1:text path=2:text",
    "Definition": "resource_type=1:text display_type=2:text default_namespace=3:text "
    "all_aliases=5:[text] columns=6:[Column]",
}
# A unary answer is a list of one of these for each node that was asked.
_ANSWERS = (
    "Done",
    "Applied",
    "Version",
    "Forfeited",
    "Members",
    "Status",
    "Services",
    "Containers",
)


def _build() -> dict[str, Any]:
    lists = {f"{name}List": f"messages=1:[{name}]" for name in _ANSWERS}
    # proto2 has the wire format of Talos's proto3, but also sends an exit code of zero.
    file = descriptor_pb2.FileDescriptorProto(name="talos.proto", package="lab", syntax="proto2")
    for name, fields in (_MESSAGES | lists).items():
        message = file.message_type.add(name=name)
        for field in fields.split():
            label, number, kind = field.replace("=", ":").split(":")
            added = message.field.add(name=label, number=int(number))
            added.label = _Field.LABEL_REPEATED if "[" in kind else _Field.LABEL_OPTIONAL
            added.type = _SCALARS.get(kind := kind.strip("[]"), _Field.TYPE_MESSAGE)
            if kind not in _SCALARS:
                added.type_name = f".lab.{kind}"
    described = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString())
    return {
        name: message_factory.GetMessageClass(descriptor)
        for name, descriptor in described.message_types_by_name.items()
    }


MESSAGES = _build()
