"""What a restore will cost Longhorn's volumes, as far as the snapshot can tell."""

from collections import defaultdict
from collections.abc import Iterator

from talos_stack.clients.kubernetes.longhorn_backups import bound_claim, moment
from talos_stack.common.documents import dig
from talos_stack.common.manifests import Ref
from talos_stack.lifecycle.storage.base import Loss
from talos_stack.lifecycle.storage.longhorn_remains import copy_of
from talos_stack.lifecycle.storage.longhorn_salvage import when
from talos_stack.settings.problems import join_names


def losses(loss: Loss, has_bucket: bool) -> Iterator[str]:
    """`has_bucket` says whether the stack file names one."""
    objects = loss.snapshot.custom_objects
    targets = objects("longhorn.io/backuptargets")
    has_bucket = has_bucket or any(dig(target, "spec.backupTargetURL") for target in targets)
    holders = defaultdict(set)
    for replica in objects("longhorn.io/replicas"):
        if (copy := copy_of(replica)).node and copy.was_whole and not copy.failed_at:
            holders[replica["spec"]["volumeName"]].add(copy.node)
    lines = []
    for volume in objects("longhorn.io/volumes"):
        name, claim = Ref.of(volume).name, bound_claim(dig(volume, "status.kubernetesStatus", {}))
        if not (nodes := holders[name]) or nodes - loss.gone:
            continue
        if backed_up := moment(volume, "status.lastBackupAt"):
            fate = f"It comes back from its newest backup, of {when(backed_up)} or later."
        elif has_bucket:
            fate = "It had no backup. Unless one was made since, it comes back empty."
        else:
            fate = "It has no backup, and comes back empty."
        title = f"The claim {claim}" if claim else f"The Longhorn volume {name}"
        lines.append(f"{title} had all its copies on {join_names(sorted(nodes))}. {fate}")
    yield from sorted(lines)
    if lines and loss.may_have_kept_disks:
        yield "A Longhorn volume stays as it is if one of those machines still has its data disk."
    if lines and (came := loss.came("longhorn")):
        yield (
            f"{join_names(came)} came after the snapshot. A Longhorn volume whose data has moved "
            "there is not replaced, and is named at the end."
        )
    if has_bucket:
        yield "A Longhorn claim that is newer than the snapshot comes back only from a backup."
