"""Compresses the roster's props that hold nearly the same for every node.

The engine writes the whole state at each step, with each prop as an input and as an output.
"""

import json
import zlib
from base64 import b64decode, b64encode
from collections.abc import Mapping
from typing import Any

_MARK = "zlib:"


def packed(value: object) -> str:
    return _MARK + b64encode(zlib.compress(json.dumps(value).encode())).decode()


def unpack(value: Any) -> Any:
    """Decodes a packed value. A plain value, as release 0.2.0 wrote them, is returned as it is."""
    if isinstance(value, str) and value.startswith(_MARK):
        return json.loads(zlib.decompress(b64decode(value.removeprefix(_MARK))))
    return value


def unpacked(props: Mapping[str, Any]) -> dict[str, Any]:
    """Compare props only in this form, since two builds of zlib may pack one value differently."""
    return {key: unpack(value) for key, value in props.items()}
