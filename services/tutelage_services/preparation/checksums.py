"""Tells whether the files of a prepared model are still as they were written.

The record is a file of its own, so a release that knows no checksums can share the cache.
"""

import json
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from tutelage_core.storage import atomic

State = Literal["sound", "unchecked", "damaged"]

# The version is in the name, so that a record which does not match is always damage.
RECORD = "checksums-v1.json"
_BLOCK_BYTES = 2**20


def seal(folder: Path, files: Iterable[Path]) -> None:
    record = json.dumps({file.name: _crc32(file) for file in sorted(files)}, indent=2)
    with atomic(folder / RECORD) as scratch:
        scratch.write_text(record, "utf-8")


def inspect(folder: Path) -> State:
    if not (folder / RECORD).exists():
        return "unchecked"
    try:
        recorded = dict(json.loads((folder / RECORD).read_bytes()))
        sound = all(_crc32(folder / name) == checksum for name, checksum in recorded.items())
    except (OSError, TypeError, ValueError):
        return "damaged"
    return "sound" if recorded and sound else "damaged"


def _crc32(file: Path) -> int:
    """Quick enough for every start, and sure to change with any one bit."""
    checksum = 0
    with file.open("rb") as handle:
        while block := handle.read(_BLOCK_BYTES):
            checksum = zlib.crc32(block, checksum)
    return checksum
