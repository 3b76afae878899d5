"""A labeled set: the folder of Parquet parts that `label` writes and `distill --labeled` reads.

Part N holds input rows `N * part_rows` onwards, and appears whole or not at all. So the parts that
exist are all the state that a resumed job needs. Our other files start with `_` or `.`, which
Parquet readers skip.
"""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from tutelage_core.errors import DataError, FormatError
from tutelage_core.storage import atomic, check_format
from tutelage_core.tasks import Floats, Task, TaskKind

FORMAT_VERSION = 1
MANIFEST = "_labeled.json"
PIECE_ROWS = 4096  # of a row group, which is what a reader holds in memory


@dataclass(frozen=True)
class Manifest:
    """What was labelled, and by whom. `rows` is None until the last part is written."""

    kind: TaskKind
    labels: tuple[str, ...]
    pairs: bool
    fingerprint: str
    max_length: int
    input_digest: str
    input_options: dict[str, Any]
    part_rows: int
    rows: int | None = None

    @property
    def task(self) -> Task:
        return Task(self.kind, self.labels, self.pairs)

    def write(self, folder: Path) -> None:
        with atomic(folder / MANIFEST) as scratch:
            fields = {"format_version": FORMAT_VERSION, **asdict(self)}
            scratch.write_text(json.dumps(fields, indent=2) + "\n", encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        path = folder / MANIFEST
        if not path.is_file():
            raise DataError(f"{folder} has no {MANIFEST}. Give the --out folder of `tutelage label`.")
        try:
            fields = dict(json.loads(path.read_bytes()))
            check_format(f"The labeled set {folder}", fields.get("format_version"), FORMAT_VERSION)
            return TypeAdapter(cls).validate_python(fields)
        except (OSError, TypeError, ValueError) as error:
            raise FormatError(
                f"{path} is damaged or unreadable. Restore it, or label again with --overwrite."
            ) from error


def part_path(folder: Path, number: int) -> Path:
    return folder / f"part-{number:07d}.parquet"


def _damaged(path: Path) -> FormatError:
    return FormatError(
        f"{path} is missing, damaged or from another labeled set. "
        "Delete it if it is there, and run the same `tutelage label` command again."
    )


class LabeledSet:
    """A finished labeled set, read a piece (a row group) at a time and in any order."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        manifest = Manifest.read(self.folder)
        if manifest.rows is None:
            raise DataError(f"{folder} is unfinished. Run the same `tutelage label` command to finish it.")
        self.task = manifest.task
        self.fingerprint = manifest.fingerprint
        self.max_length = manifest.max_length
        self.rows = manifest.rows
        self.digest = hashlib.sha256(json.dumps(asdict(manifest), sort_keys=True).encode()).hexdigest()
        self.tokens = 0
        self._pieces: list[tuple[Path, int]] = []
        for number, first in enumerate(range(0, self.rows, manifest.part_rows)):
            self._add(part_path(self.folder, number), first, min(manifest.part_rows, self.rows - first))

    @property
    def pieces(self) -> int:
        return len(self._pieces)

    def read(self, piece: int) -> tuple[list[str], list[str] | None, Floats]:
        """The student's texts, their pairs if the task has them, and the teacher's logits."""
        path, group = self._pieces[piece]
        columns = ["text", "logits", *(["text_pair"] if self.task.pairs else [])]
        try:
            with pq.ParquetFile(path, page_checksum_verification=True) as part:
                table = part.read_row_group(group, columns=columns, use_threads=False)
        except (OSError, pa.ArrowException) as error:
            raise _damaged(path) from error
        logits = np.array(table["logits"].combine_chunks().flatten(), np.float32)
        pairs = table["text_pair"].to_pylist() if self.task.pairs else None
        return table["text"].to_pylist(), pairs, logits.reshape(len(table), -1)

    def _add(self, path: Path, first: int, rows: int) -> None:
        try:
            footer = pq.read_metadata(path)
            facts = json.loads(footer.metadata[b"tutelage"])
        except (OSError, KeyError, TypeError, ValueError, pa.ArrowException) as error:
            raise _damaged(path) from error
        if (facts["fingerprint"], facts["first_row"], footer.num_rows) != (self.fingerprint, first, rows):
            raise _damaged(path)
        self.tokens += facts["tokens"]
        self._pieces += [(path, group) for group in range(footer.num_row_groups)]
