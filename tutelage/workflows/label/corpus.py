"""The input of a labelling job, cut into numbered parts.

It is read twice. The first pass finds bad lines before any teacher time is spent, counts the rows and
digests each part; the second gives the parts that are wanted, and notices a file edited in between.
"""

import hashlib
import shutil
from collections.abc import Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count, islice, zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory

import msgpack

from tutelage_core.data.labeled import Part
from tutelage_core.errors import DataError, UsageError
from tutelage_core.progress import progress
from tutelage_core.storage import atomic
from tutelage_core.tables import TableOptions, read_texts
from tutelage_core.tables.sources import find_parts
from tutelage_core.tables.streams import STDIN, open_bytes


@contextmanager
def input_files(inputs: Sequence[str], out: Path) -> Iterator[list[Path]]:
    """Absolute paths that can be read twice. A pipe is copied to a temporary file."""
    files = [file for source in inputs for file in find_parts(source) or []]
    if any(out.resolve().is_relative_to(Path(source).expanduser().resolve()) for source in inputs) or any(
        file != STDIN and file.resolve().is_relative_to(out.resolve()) for file in files
    ):
        raise UsageError(f"--input and --out {out} overlap. Give --out a folder apart from the input.")
    with TemporaryDirectory(prefix="tutelage-") as folder:
        yield [
            _copy(file, Path(folder, str(at))) if file == STDIN or not file.is_file() else file.absolute()
            for at, file in enumerate(files)
        ]


def _copy(pipe: Path, folder: Path) -> Path:
    path = folder / ("standard-input" if pipe == STDIN else pipe.name)
    with open_bytes(pipe) as stream, atomic(path) as scratch, scratch.open("wb") as copy:
        shutil.copyfileobj(stream, copy)
    return path


@dataclass(frozen=True)
class Reading:
    files: list[Path]
    table: TableOptions
    pairs: bool
    part_rows: int

    def parts(self) -> Iterator[Part]:
        rows = read_texts(self.files, self.table, pairs=self.pairs)
        for number in count():
            if not (some := list(islice(rows, self.part_rows))):
                return
            pairs = [row.pair or "" for row in some] if self.pairs else None
            yield Part(number, number * self.part_rows, [row.text for row in some], pairs)


class Corpus:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._digests: list[bytes] = []
        self.rows = 0
        with progress("Checking the input", None) as advance:
            for part in reading.parts():
                self._digests.append(_digest(part))
                self.rows += len(part.texts)
                advance(len(part.texts))
        if not self.rows:
            raise DataError("The input has no rows. Check the path given to --input.")
        # Of the rows as read, so that a moved or gzipped file, or an edit to another column, still resumes.
        self.digest = hashlib.sha256(b"".join(self._digests)).hexdigest()

    def parts(self, wanted: Set[int]) -> Iterator[Part]:
        for part, digest in zip_longest(self._reading.parts(), self._digests):
            if part is None or _digest(part) != digest:
                raise DataError(
                    "The input changed while it was being labelled. "
                    "Restore it and run the same command again, or start over with --overwrite."
                )
            if part.number in wanted:
                yield part


def _digest(part: Part) -> bytes:
    return hashlib.sha256(msgpack.packb([part.texts, part.pairs])).digest()
