"""Patches that undo a stack's additions to Talos's defaults, where they would change a node."""

from collections.abc import Iterator

from talos_stack.cli.stack_writing.patch import Patch
from talos_stack.cli.talhelper.derived import Derived
from talos_stack.common.documents import DELETE, merge, nest, talos_document
from talos_stack.settings.addresses import NO_LOAD_BALANCERS

LABEL_PATH = ("machine", "nodeLabels", NO_LOAD_BALANCERS)
_OLDER_RESOLVER_FIELDS = ("machine.network.nameservers", "machine.network.searchDomains")


def search_domain(derived: Derived, is_disabled: bool) -> Iterator[Patch]:
    stated = derived.values("machine.network.disableSearchDomain")
    stated += derived.values("searchDomains.disableDefault", "ResolverConfig")
    if not is_disabled and not stated:
        document = talos_document("ResolverConfig", searchDomains={"disableDefault": False})
        # Talos refuses that document beside any of its older fields.
        if any(map(derived.values, _OLDER_RESOLVER_FIELDS)):
            document = {"machine": {"network": {"disableSearchDomain": False}}}
        comment = "As with talhelper, the host name's domain is searched."
        yield Patch.of("search-domain", document, comment=comment)


def address_choice(derived: Derived, is_control_plane: bool) -> Iterator[Patch]:
    paths = ["machine.kubelet.nodeIP.validSubnets"]
    paths += ["cluster.etcd.advertisedSubnets"] if is_control_plane else []
    if deletions := [nest(path.split("."), DELETE) for path in paths if not derived.values(path)]:
        comment = "As with talhelper, Talos chooses among the node's addresses."
        yield Patch.of("address-choice", merge(*deletions), comment=comment)


def load_balancer_label() -> Patch:
    comment = "With talhelper, `nodeLabels` replaced this label of Talos's."
    return Patch.of("load-balancers", nest(LABEL_PATH, DELETE), comment=comment)
