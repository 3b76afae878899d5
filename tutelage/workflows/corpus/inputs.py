"""The files of a corpus, and the name that each has in the output folder."""

import glob
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from tutelage.workflows.corpus.job import RECORD
from tutelage_core.errors import UsageError
from tutelage_core.storage import atomic
from tutelage_core.tables.sources import find_parts
from tutelage_core.tables.streams import PACKINGS, STDIN, extension, name_of, open_bytes
from tutelage_core.tables.writing import FORMATS


class Shard(NamedTuple):
    path: Path
    name: str  # of its output, within the folder
    form: str


def find_shards(inputs: Sequence[str], out: Path, chosen_format: str | None) -> list[Shard]:
    found = [(source, _files(source, out, splits=True)) for source in inputs]
    root = Path(os.path.commonpath([_root(source, files) for source, files in found]))
    shards: dict[str, Shard] = {}
    for file in dict.fromkeys(file for _, files in found for file in files):
        if is_pipe(file):
            raise UsageError(
                f"{name_of(file)} is a pipe, which has no shards and cannot be resumed. Give --out a file."
            )
        name, form = _output_name(_absolute(file).relative_to(root), chosen_format)
        other = shards.setdefault(name, Shard(_absolute(file), name, form))
        if other.path != _absolute(file):
            raise UsageError(f"{other.path} and {file} would both be written to {out / name}. Rename one.")
    return list(shards.values())


@contextmanager
def input_files(inputs: Sequence[str], out: Path) -> Iterator[list[Path]]:
    """Absolute paths that can be read twice. A pipe is copied to a temporary file."""
    files = [file for source in inputs for file in _files(source, out, splits=False)]
    with TemporaryDirectory(prefix="tutelage-") as folder:
        yield [
            _copy(file, Path(folder, str(at))) if is_pipe(file) else file.absolute()
            for at, file in enumerate(files)
        ]


def is_pipe(file: Path) -> bool:
    return file == STDIN or not file.is_file()


def _files(source: str, out: Path, *, splits: bool) -> list[Path]:
    """Shards stay apart, so a folder of them may hold several `splits` of a data set."""
    typed, inside = Path(source).expanduser(), out.resolve()
    if source and inside.is_relative_to(typed.resolve()):
        raise _overlap(source, out)
    whole = splits and source and typed.is_dir() and any(typed.glob("[!._]*"))
    files = find_parts(f"{glob.escape(str(typed))}/*" if whole else source) or []
    # A pattern such as **/*.jsonl also finds what the job itself has written.
    apart = [file for file in files if file == STDIN or not file.resolve().is_relative_to(inside)]
    if len(apart) < len(files) and not (apart and (out / RECORD).exists() and not typed.exists()):
        raise _overlap(source, out)
    return apart


def _overlap(source: str, out: Path) -> UsageError:
    return UsageError(
        f"The input {source} and --out {out} overlap. Give --out a folder apart from the input."
    )


def _root(source: str, files: list[Path]) -> Path:
    """By what was typed where that shows it, so that a shard keeps its name when others are added."""
    typed = Path(source).expanduser()
    if source.startswith("hf:/"):
        return Path(os.path.commonpath([_absolute(file).parent for file in files]))
    if typed.exists():
        return _absolute(typed if typed.is_dir() else typed.parent)
    return _absolute(Path(*takewhile(lambda name: not glob.has_magic(name), typed.parent.parts)))


def _absolute(path: Path) -> Path:
    """With no `..` in it, and links left as they are."""
    return Path(os.path.abspath(path))


def _output_name(relative: Path, chosen: str | None) -> tuple[str, str]:
    """The input's own, unless the format changes. Plain text has no fields, and becomes JSON Lines."""
    kind = extension(relative)
    own = "jsonl" if kind == ".json" else FORMATS.get(kind)
    form = chosen or own or "jsonl"
    if form == own:
        return relative.as_posix(), form
    packing = relative.suffix if relative.suffix.lower() in PACKINGS else ""
    stem = relative.as_posix().removesuffix(packing)
    stem = stem[: -len(kind)] if own or kind == ".txt" else stem
    return f"{stem}.{form}{'' if form in ('parquet', 'xlsx') else packing}", form


def _copy(pipe: Path, folder: Path) -> Path:
    path = folder / ("standard-input" if pipe == STDIN else pipe.name)
    with open_bytes(pipe) as stream, atomic(path) as scratch, scratch.open("wb") as copy:
        shutil.copyfileobj(stream, copy)
    return path
