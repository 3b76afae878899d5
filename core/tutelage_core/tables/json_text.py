"""Values as strict JSON that any reader of lines and any terminal can take."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

# Some readers of lines break at U+0085, U+2028 and U+2029, and a terminal obeys the others.
_JSON_ESCAPED = re.compile("[\x7f-\x9f\u2028\u2029]")
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=str).encode


def json_text(value: Any) -> str:
    try:
        text = _encode(value)
    except ValueError:  # a kept cell is NaN, which JSON lacks
        text = _encode(finite(value))
    return text if text.isascii() and "\x7f" not in text else _escaped(text)


def json_line(row: Mapping[str, Any]) -> bytes:
    return (json_text(row) + "\n").encode(errors="backslashreplace")


def _escaped(text: str) -> str:
    return _JSON_ESCAPED.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def escaped_lines(lines: bytes) -> bytes:
    """Looks for the characters' bytes first, which is a hundred times faster than the pattern."""
    import numpy as np

    codes = np.frombuffer(lines, np.uint8)
    two, three = np.flatnonzero(codes == 0xC2), np.flatnonzero(codes == 0xE2)
    breaks = (codes[three + 1] == 0x80) & (codes[three + 2] | 1 == 0xA9)
    places = np.concatenate([two[codes[two + 1] < 0xA0], three[breaks]]).tolist()
    pieces, start = [], 0
    for at in sorted(places):
        end = at + (2 if lines[at] == 0xC2 else 3)
        pieces += [lines[start:at], _escaped(lines[at:end].decode()).encode()]
        start = end
    return b"".join([*pieces, lines[start:]]).replace(b"\x7f", b"\\u007f")


def finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def as_string(value: Any) -> str:
    return json_text(value) if isinstance(value, list | dict) else str(value)
