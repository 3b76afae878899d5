"""What `predict` stores of a finished shard, in `.done/NAME.done` beside the shard's output `NAME`.

A receipt is written before its output gets its name, so no kill can leave a whole output without one.
"""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from pydantic import TypeAdapter

from tutelage.workflows.corpus.tally import Tally
from tutelage_core.errors import DataError
from tutelage_core.storage import check_format, crc32_of
from tutelage_trainer.runs.folder import write_json

FORMAT_VERSION = 1
FOLDER = ".done"


@dataclass(frozen=True)
class Stamp:
    """A file's content. While its times are those stored, it need not be read again to be compared."""

    size: int
    crc32: int
    modified_ns: int
    changed_ns: int | None  # no program can set this one; a new name changes it, so an output has none

    @classmethod
    def of(cls, path: Path) -> Self:
        try:
            status, checksum = path.stat(), crc32_of(path)
        except OSError as error:
            raise DataError(f"Could not read {path}: {error.strerror}.") from error
        return cls(status.st_size, checksum, status.st_mtime_ns, status.st_ctime_ns)

    def fits(self, path: Path) -> bool:
        if not path.is_file() or (status := path.stat()).st_size != self.size:
            return False
        untouched = status.st_mtime_ns == self.modified_ns and self.changed_ns in (None, status.st_ctime_ns)
        return untouched or Stamp.of(path).crc32 == self.crc32


@dataclass(frozen=True)
class Receipt:
    input: Stamp
    output: Stamp
    tally: Tally

    def write(self, out: Path, name: str) -> None:
        fields = {"input": vars(self.input), "output": vars(replace(self.output, changed_ns=None))}
        write_json(
            receipt_path(out, name), {"format_version": FORMAT_VERSION, **fields, "tally": vars(self.tally)}
        )

    @classmethod
    def read(cls, out: Path, name: str) -> "Receipt | None":
        """None where it is missing or damaged: the shard is then done again."""
        path = receipt_path(out, name)
        try:
            fields = dict(json.loads(path.read_bytes()))
            check_format(f"The receipt {path}", fields["format_version"], FORMAT_VERSION)
            return _RECEIPTS.validate_python(fields)
        except (OSError, KeyError, TypeError, ValueError):
            return None


_RECEIPTS = TypeAdapter(Receipt)


def receipt_path(out: Path, name: str) -> Path:
    return out / FOLDER / f"{name}.done"


def skipped_path(out: Path, name: str) -> Path:
    return out / FOLDER / f"{name}.skipped"


def receipted(out: Path) -> list[str]:
    """The names of the outputs that have a receipt."""
    paths = (path for path in (out / FOLDER).rglob("*.done") if path.is_file())
    return sorted(path.relative_to(out / FOLDER).as_posix().removesuffix(".done") for path in paths)
