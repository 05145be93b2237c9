"""The stages through which a configuration goes from one pair of CAs to the next."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum

import yaml

from talos_stack.common.documents import dig, load_all
from talos_stack.common.yaml_parsing import compose_all
from talos_stack.settings.forms.twins import in_pem

Authorities = Mapping[str, Mapping[str, str]]
"""The `cert` and `key` of the Talos CA, `os`, and of the Kubernetes CA, `k8s`, in Base64."""

SECTIONS = {"os": "machine", "k8s": "cluster"}


class Stage(IntEnum):
    OLD = 0
    ACCEPTS_BOTH = 1
    ISSUES_NEW = 2
    NEW = 3


@dataclass(frozen=True)
class Rotation:
    old: Authorities = field(repr=False)
    new: Authorities = field(repr=False)

    def stage_of(self, configuration: str) -> Stage:
        machine = next(
            document["machine"] for document in load_all(configuration) if "machine" in document
        )
        accepted = {authority["crt"] for authority in dig(machine, "acceptedCAs", ())}
        old, new = self.old["os"]["cert"], self.new["os"]["cert"]
        if dig(machine, "ca.crt") == new:
            return Stage.ISSUES_NEW if old in accepted else Stage.NEW
        return Stage.ACCEPTS_BOTH if new in accepted else Stage.OLD

    def at(self, stage: Stage, configuration: str) -> str:
        """The configuration with the CAs of that stage. CAs that a patch accepts stay accepted."""
        # YAML nodes keep every scalar as Talos wrote it.
        composed = compose_all(configuration)
        documents = [document for document in composed if isinstance(document, yaml.MappingNode)]
        main = next(document for document in documents if _get(document, "machine"))
        (machine,) = _get(main, "machine")
        is_worker = _get(machine, "type")[0].value == "worker"
        for use, name in SECTIONS.items():
            (section,) = _get(main, name)
            old, new = self.old[use], self.new[use]
            issuer, other = (new, old) if stage >= Stage.ISSUES_NEW else (old, new)
            # A kubelet renews its certificate only once its own node drops the old CA. Workers
            # must do that before the API servers do, which would otherwise shut them all out.
            is_early = is_worker and use == "k8s" and stage is Stage.ISSUES_NEW
            accepts_other = stage in (Stage.ACCEPTS_BOTH, Stage.ISSUES_NEW) and not is_early
            if use == "k8s" and (document := _of_kind(documents, "KubeAPIServerCAConfig")):
                _set_in_document(document, [issuer, *[other] * accepts_other], [old, new])
                continue
            accepted = [
                entry
                for listed in _get(section, "acceptedCAs")
                for entry in listed.value
                if _get(entry, "crt")[0].value not in (old["cert"], new["cert"])
            ]
            accepted += [_mapping(crt=other["cert"])] if accepts_other else []
            _set(
                section, "ca", _mapping(crt=issuer["cert"], key="" if is_worker else issuer["key"])
            )
            listing = yaml.SequenceNode("tag:yaml.org,2002:seq", accepted)
            _set(section, "acceptedCAs", listing if accepted else None)
        return str(yaml.serialize_all(documents, Dumper=yaml.CSafeDumper))


def _of_kind(documents: Iterable[yaml.Node], kind: str) -> yaml.Node | None:
    matching = (each for each in documents if any(it.value == kind for it in _get(each, "kind")))
    return next(matching, None)


def _set_in_document(
    document: yaml.Node, wanted: list[Mapping[str, str]], rotated: list[Mapping[str, str]]
) -> None:
    """The newer form is in PEM, and a worker's has no issuer. The first of `wanted` issues."""
    ours = [in_pem(authority["cert"]).strip() for authority in rotated]
    listed = (entry for listing in _get(document, "acceptedCAs") for entry in listing.value)
    foreign = [entry for entry in listed if entry.value.strip() not in ours]
    accepted = [_text(str(in_pem(authority["cert"]))) for authority in wanted]
    if _get(document, "issuingCA"):
        pair = {part: str(in_pem(wanted[0][part])) for part in ("cert", "key")}
        _set(document, "issuingCA", _mapping(**pair))
        del accepted[0]
    listing = yaml.SequenceNode("tag:yaml.org,2002:seq", [*accepted, *foreign])
    _set(document, "acceptedCAs", listing if listing.value else None)


def _get(mapping: yaml.Node, key: str) -> list[yaml.Node]:
    return [value for name, value in mapping.value if name.value == key]


def _set(mapping: yaml.Node, key: str, value: yaml.Node | None) -> None:
    mapping.value = [pair for pair in mapping.value if pair[0].value != key]
    mapping.value += [(_text(key), value)] if value else []


def _mapping(**fields: str) -> yaml.Node:
    pairs = [(_text(key), _text(value)) for key, value in fields.items()]
    return yaml.MappingNode("tag:yaml.org,2002:map", pairs)


def _text(text: str) -> yaml.Node:
    return yaml.ScalarNode("tag:yaml.org,2002:str", text)
