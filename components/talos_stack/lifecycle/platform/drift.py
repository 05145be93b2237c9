"""What was changed by hand in the cluster, and `pulumi up --refresh` would put back."""

from collections.abc import Iterator

from talos_stack.clients.kubernetes.api import KubernetesApi
from talos_stack.clients.kubernetes.hand_edits import edited_fields, hand_edits
from talos_stack.common.waiting import in_parallel
from talos_stack.lifecycle.history import History
from talos_stack.lifecycle.platform.appliers import provider_of
from talos_stack.lifecycle.platform.contents import Contents
from talos_stack.lifecycle.platform.recorded import applied_resources, single_objects


def drift(api: KubernetesApi, recorded: Contents, history: History) -> Iterator[str]:
    owners = {release.path: release.owner.name for release in recorded.releases}
    for edit in hand_edits(api, owners):
        yield f"{owners[edit.release]}: {edit}."
    sent, applied = single_objects(history), applied_resources(history)
    for group in recorded.objects:
        if outputs := applied.pop(group.applied_as, None):
            for ref in provider_of(group)[0].drifted(api, outputs):
                yield f"{group.owner.name}: {ref} was changed or deleted."
        elif not group.applied_as:
            for ref, live in in_parallel(api.find, group.refs).items():
                if live is None or edited_fields(sent[ref], live):
                    what = "changed by hand" if live else "deleted"
                    yield f"{group.owner.name}: {ref} was {what}."
