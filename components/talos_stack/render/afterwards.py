"""The parts of a configuration that are added after `talosctl` has made the rest.

They are the documents and fields that this `talosctl` may not know, an empty list that its merge
would drop, and the 1.14 documents that older fields have to move into.
"""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from talos_stack.clients.talos import offline
from talos_stack.common.documents import Document, dig, dump, load_as_typed, merge, nest, take
from talos_stack.render import merging
from talos_stack.render.newer_form import in_newer_form
from talos_stack.settings.forms.twins import TWINS

IN_DOCUMENTS = "# Every section that can becomes a document of Talos 1.14.\n"
"""The first line of a base for the contract v1.14."""

_DOCUMENTS = TWINS.keys() - {"ResolverConfig"}
_SEARCH_DOMAINS = {"ResolverConfig": "searchDomains.domains", None: "machine.network.searchDomains"}
_FIELDS = {"ResolverConfig": "hostDNS", "UserVolumeConfig": "mount", "VolumeConfig": "mount"}
_HAS_SUCH_A_FIELD = re.compile(r"(?m)^(hostDNS|mount):|[dD]omains: \[\]")
_KIND = re.compile(r"""(?m)^kind: ["']?(\w+)""")


class Divided(NamedTuple):
    """A base or a patch."""

    for_talosctl: str
    documents: Sequence[Document] = ()
    fields: Sequence[Document] = ()
    """Patches for documents that `talosctl` has left in the configuration."""


def divided(text: str) -> Divided:
    if not (_HAS_SUCH_A_FIELD.search(text) or any(map(_is_left_to_us, _KIND.findall(text)))):
        return Divided(text)
    early, documents, fields = [], [], []
    for document in load_as_typed(text):
        if _is_left_to_us(kind := document.get("kind", "")):
            documents.append(document)
            continue
        header = {key: document[key] for key in merging.HEADER if key in document}
        paths = [_FIELDS[kind]] if kind in _FIELDS else []
        domains = _SEARCH_DOMAINS.get(kind or None)
        paths += [domains] if domains and dig(document, domains) == [] else []
        taken = {path: take(document, path) for path in paths if dig(document, path) is not None}
        fields += [header | nest(path.split("."), value) for path, value in taken.items()]
        early += [document] if document else []
    return Divided(dump(*early) if early else "", documents, fields)


def _is_left_to_us(kind: str) -> bool:
    return kind in _DOCUMENTS or not offline.knows(kind)


def completed(text: str, parts: Sequence[Divided], moved: Collection[str] = ()) -> str:
    """Adds the parts to what `talosctl` has made. The kinds `moved` take their older fields in."""
    if not (moved or any(part.documents or part.fields for part in parts)):
        return text
    outline = merging.outline_of_all(load_as_typed(text))
    for part in parts:
        there = (patch for patch in part.fields if merging.outline_of(patch).keys() <= {*outline})
        outline = merging.patched(outline, [*part.documents, *there])
    if moved:
        outline = in_newer_form(outline, moved).outline
    documents = {title: each for title, each in outline.items() if merging.is_title(title)}
    main = merge({key: section for key, section in outline.items() if key not in documents})
    return dump(main, *documents.values())


def kinds_to_move(base: str, parts: Sequence[Divided]) -> set[str]:
    """`parts` starts with the base's, whose documents have taken their older fields in already."""
    given = [{document["kind"] for document in part.documents} for part in parts]
    return set(TWINS) if base.startswith(IN_DOCUMENTS) else set().union(*given) - given[0]
