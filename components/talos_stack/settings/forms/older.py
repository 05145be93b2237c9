"""From Talos 1.14's documents to the older form."""

import copy
from collections.abc import Iterable

from talos_stack.common.documents import (
    DELETE,
    Document,
    dig,
    is_on,
    mappings_in,
    means_the_same,
    merge,
    nest,
    take,
)
from talos_stack.references import references_in
from talos_stack.settings.forms import twins
from talos_stack.settings.forms.install_disk import as_older_fields
from talos_stack.settings.forms.twins import CONTROL_PLANE_ROLE, TWINS, in_base64

_MATCH = "provisioning.diskSelector.match"


def in_older_form(patch: Document) -> list[Document]:
    """A patch's older fields, and then a document with the rest, where there is any of each."""
    kind = patch.get("kind", "")
    is_named = kind == "DiscoveryServiceConfig" and patch.get("name") != "default"
    if kind not in TWINS or is_named or (kind == "ResolverConfig" and "hostDNS" not in patch):
        return [patch]
    if patch.get("$patch") == "delete":
        return [_deletion(patch)]
    rest = _copy(patch)
    older = [_particular_fields(rest)]
    for field, twin in TWINS[kind].items():
        value = dig(rest, field)
        is_converted = value is not None and twin.to_older is not twins.Twin("").to_older
        # A secret has no text yet that could be converted.
        if is_converted and value != DELETE and (any(references_in(value)) or not _is_one(value)):
            continue
        if (value := take(rest, field)) not in (None, {}):
            older.append(_at(twin.older, value if value == DELETE else twin.to_older(value)))
    if switch := twins.SWITCHES.get(kind):
        older.append(_at(switch, True))
    fields = {key: value for key, value in rest.items() if value not in (None, {})}
    has_more = fields.keys() - {"apiVersion", "kind", "name"}
    return [document for document in (merge(*older), fields if has_more else {}) if document]


def whole_in_older_form(documents: Iterable[Document]) -> list[Document]:
    """A whole configuration, in which a document that is missing has a meaning too.

    The main document comes first.
    """
    documents = list(documents)
    kinds = {document.get("kind") for document in documents}
    parts = [part for document in documents for part in in_older_form(document)]
    main = merge(*(part for part in parts if "kind" not in part))
    others = [part for part in parts if "kind" in part]
    if kinds.isdisjoint(TWINS.keys() - {"ResolverConfig"}):
        return [main, *others]
    main = merge(main, *_implied_fields(documents, dig(main, "machine.type") != "worker"))
    for field in ("cluster.coreDNS.disabled", "cluster.proxy.disabled"):
        if not is_on(dig(main, field)):
            take(main, field)
    accepted = take(main, "cluster.acceptedCAs") or []
    if accepted and not dig(main, "cluster.ca"):
        main = merge(main, _at("cluster.ca", {**accepted.pop(0), "key": ""}))
    main = merge(main, _at("cluster.acceptedCAs", accepted) if accepted else {})
    return [main, *_without_defaults(others, main)]


def _copy(patch: Document) -> Document:
    """Copies the mappings alone, since text with references in it cannot be copied."""
    return {key: _copy(value) if isinstance(value, dict) else value for key, value in patch.items()}


def _is_one(value: object) -> bool:
    return not isinstance(value, dict | list)


def _at(path: str, value: object) -> Document:
    return dict(nest(path.split("."), value))


def _deletion(patch: Document) -> Document:
    match patch["kind"]:
        case "KubeFlannelCNIConfig":
            return _at("cluster.network.cni.name", "none")
        case "DiscoveryServiceConfig":
            return _at("cluster.discovery.enabled", False)
        case "KubeAdmissionControlConfig":
            item = {"name": patch.get("name")} | DELETE
            return _at("cluster.apiServer.admissionControl", [item])
    section = twins.REPLACED.get(patch["kind"])
    return _at(section, DELETE) if section else patch


def _particular_fields(rest: Document) -> Document:
    """Takes out of the document what has another shape in the older form."""
    match rest["kind"]:
        case "KubeNodeConfig":
            # The older form implies the role's label, and its taint unless a switch lifts it.
            if dig(rest, ("labels", CONTROL_PLANE_ROLE)) == "":
                take(rest, ("labels", CONTROL_PLANE_ROLE))
            taint = ("taints",) if rest.get("taints") == DELETE else ("taints", CONTROL_PLANE_ROLE)
            if dig(rest, taint) in (DELETE, "NoSchedule") and take(rest, taint) == DELETE:
                return _at("cluster.allowSchedulingOnControlPlanes", True)
        case "KubeAdmissionControlConfig" if "name" in rest and "configuration" in rest:
            plugin = {"name": rest["name"], "configuration": rest.pop("configuration")}
            return _at("cluster.apiServer.admissionControl", [plugin])
        case "KubeAPIServerCAConfig" if _are_plain_texts(rest.get("acceptedCAs")):
            accepted = [{"crt": in_base64(pem)} for pem in rest.pop("acceptedCAs")]
            return _at("cluster.acceptedCAs", accepted)
        case "UnattendedInstallConfig" if disk := as_older_fields(dig(rest, _MATCH)):
            take(rest, _MATCH)
            return _at("machine.install", disk)
        case "DiscoveryServiceConfig" if rest.get("endpoint") == twins.PUBLIC_DISCOVERY:
            del rest["endpoint"]
        case "KubeFlannelCNIConfig":
            for field, default in twins.FLANNEL_BACKEND.items():
                if means_the_same(rest.get(field), default):
                    del rest[field]
    return {}


def _are_plain_texts(items: object) -> bool:
    is_list = isinstance(items, list) and all(isinstance(item, str) for item in items)
    return is_list and not any(references_in(items))


def _implied_fields(documents: list[Document], is_control_plane: bool) -> Iterable[Document]:
    by_kind = {document.get("kind"): document for document in documents}
    if "KubeletConfig" in by_kind:
        yield _at("machine.kubelet.disableManifestsDirectory", True)
    if "UnattendedInstallConfig" in by_kind:
        yield _at("machine.install.grubUseUKICmdline", True)
    if "DiscoveryServiceConfig" in by_kind:
        yield _at("cluster.discovery.registries", {"kubernetes": {"disabled": True}, "service": {}})
    if "KubeNetworkConfig" in by_kind and "KubeFlannelCNIConfig" not in by_kind:
        yield _at("cluster.network.cni.name", "none")
    node = by_kind.get("KubeNodeConfig")
    if node and is_control_plane and not dig(node, ("taints", CONTROL_PLANE_ROLE)):
        yield _at("cluster.allowSchedulingOnControlPlanes", True)
    secretboxes = (
        key.get("secret")
        for provider in mappings_in(by_kind.get("KubeEtcdEncryptionConfig"))
        for key in dig(provider, "secretbox.keys", ())
    )
    if secret := next(secretboxes, None):
        yield _at("cluster.secretboxEncryptionSecret", secret)


def _without_defaults(documents: list[Document], main: Document) -> list[Document]:
    """Leaves out what the newer form spells out and the older form implies."""
    documents = copy.deepcopy(documents)
    authorizers = [each for each in documents if each["kind"] == "KubeAuthorizerConfig"]
    first = [(each.get("name"), each.get("type")) for each in authorizers[:2]]
    usual = authorizers[:2] if first == list(twins.AUTHORIZERS.items()) else []
    secretbox = dig(main, "cluster.secretboxEncryptionSecret")
    defaults = {
        "KubeAuthenticationConfig": ("configuration", twins.AUTHENTICATION),
        "KubeEtcdEncryptionConfig": ("config", twins.default_encryption(secretbox)),
        "KubeServiceAccountConfig": (
            "issuer.issuerURL",
            dig(main, "cluster.controlPlane.endpoint"),
        ),
    }
    kept = []
    for document in (document for document in documents if document not in usual):
        field, default = defaults.get(document["kind"], ("", None))
        if field and means_the_same(dig(document, field), default):
            take(document, field)
        if not field or document.keys() - {"apiVersion", "kind"}:
            kept.append(document)
    return kept
