"""An install disk as the older fields name it, and as a 1.14 document's CEL expression."""

import json
import re

from talos_stack.common.documents import Document
from talos_stack.settings.disks import Disk

_TEXT = r"""("(?:[^"\\]|\\.)*"|'[^'\\]*')"""
_FIELDS = "(serial|model|wwid|uuid|modalias|bus_path)"
_TYPES = {
    "!disk.rotational": "ssd",
    "disk.rotational": "hdd",
    'disk.transport == "nvme"': "nvme",
    'disk.transport == "mmc"': "sd",
}
# The older selector implies these.
_IMPLIED = ('disk.transport != ""', "!disk.readonly", "!disk.cdrom")


def as_expression(install: Document) -> str:
    if selector := install.get("diskSelector"):
        return " && ".join(Disk.model_validate(selector).conditions)
    path = json.dumps(str(install["disk"]))
    return f"{path} in disk.symlinks" if "/dev/disk/" in path else f"disk.dev_path == {path}"


def as_older_fields(expression: object) -> Document | None:
    """The fields of `machine.install` that name the same disk, or None if there are none."""
    text = " ".join(str(expression).split())
    if path := re.fullmatch(rf"disk\.dev_path == {_TEXT}|{_TEXT} in disk\.symlinks", text):
        return {"disk": _unquoted(path[1] or path[2])}
    terms = [term.replace("'", '"') if "transport" in term else term for term in text.split(" && ")]
    conditions = [_condition(term) for term in terms if term not in _IMPLIED]
    selector = dict(filter(None, conditions))
    return {"diskSelector": selector} if conditions and len(selector) == len(conditions) else None


def _condition(term: str) -> tuple[str, str] | None:
    if term in _TYPES:
        return "type", _TYPES[term]
    if match := re.fullmatch(rf"glob\({_TEXT}, ?disk\.{_FIELDS}\)", term):
        return match[2].replace("bus_path", "busPath"), _unquoted(match[1])
    if (match := re.fullmatch(rf"disk\.{_FIELDS} == {_TEXT}", term)) and "*" not in match[2]:
        return match[1].replace("bus_path", "busPath"), _unquoted(match[2])
    if match := re.fullmatch(r"disk\.size ([<>]=?|==) (\d+)u(?: ?\* ?([kKMGT]i?B))?", term):
        return "size", f"{match[1]} {match[2]}{match[3] or 'B'}"
    return None


def _unquoted(text: str) -> str:
    return text[1:-1] if text[0] == "'" else str(json.loads(text))
