"""JSON patches (RFC 6902) as merge patches. Talos takes no other kind with several documents."""

from typing import Any

from talos_stack.common.documents import DELETE, Document, nest


def as_merges(operation: Any) -> list[Document] | None:
    """The patches that do the same, in order, or None if no merge can."""
    if not isinstance(operation, dict) or not str(operation.get("path")).startswith("/"):
        return None
    keys = [key.replace("~1", "/").replace("~0", "~") for key in operation["path"].split("/")[1:]]
    kind, value = operation.get("op"), operation.get("value")
    if kind == "add" and keys[-1] == "-":
        keys, value = keys[:-1], [value]
    if len(keys) < 2 or any(key.isdigit() or key == "-" for key in keys):
        return None
    if kind == "remove":
        return [nest(keys, DELETE)]
    if kind not in ("add", "replace"):
        return None
    # A merge would add to the old list or mapping, so that is deleted first.
    replaces = kind == "replace" or keys[-1] == "admissionControl"
    if replaces and isinstance(value, dict | list) and not operation["path"].endswith("/-"):
        return [nest(keys, DELETE), *([nest(keys, value)] if value else [])]
    return [nest(keys, value)]
