"""From what the user typed to local files."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tutelage_core.errors import DataError, first_line
from tutelage_core.tables.records import Source
from tutelage_core.tables.streams import STDIN

# `Path` folds the two slashes of an address into one.
_HUB = re.compile(r"hf:/+datasets/(?P<repo>[^/@]+/[^/@]+)(?:@(?P<revision>[^/]+))?(?:/(?P<path>.*))?")
_NOT_DATA = re.compile(
    r"([._]|~\$).*|(readme|licen[sc]e)(\.md|\.txt)?|thumbs\.db|desktop\.ini|dataset_infos?\.json", re.I
)
_PATH = re.compile(
    r"hf://.*|.*(\.(txt|[ct]sv|jsonl?|ndjson|parquet|xlsx|gz|zstd?|bz2|xz)|[/\\]\**)", re.IGNORECASE
)
_LONGEST_NAME, _MOST_NAMES = 4096, 100
_SPLIT = re.compile(r"(?<![a-z])(train|dev|valid|validation|test)(?![a-z])")


def find_parts(source: Source) -> list[Path] | None:
    """The files of a source in reading order, or None when it holds the rows themselves."""
    if isinstance(source, str | os.PathLike):
        return _expand(os.fspath(source))
    if names := file_names(source):
        return [file for name in names for file in _expand(os.fspath(name))]
    return None


class Files(tuple[str, ...]):
    """Names that are certainly files, where a plain list of strings may be texts."""


def file_names(source: Source) -> list[Any]:
    """The items of a list that names files, and none of a list of rows."""
    if not isinstance(source, list | tuple) or not source:
        return []
    if isinstance(source, Files) or all(map(_names_a_file, source)):
        return list(source)
    # A text may end like a file's name, but beside a real file the rest are mistyped names.
    for item in source[:_MOST_NAMES]:
        if isinstance(item, os.PathLike) or (_looks_like_a_path(item) and os.path.exists(item)):
            other = next(each for each in source if not _names_a_file(each))
            raise DataError(
                f"The list names the file {item}, and also holds {other!r:.60}, which is none. "
                "Give a list of files, or a list of rows."
            )
    return []


def _looks_like_a_path(item: object) -> bool:
    return isinstance(item, str) and len(item) < _LONGEST_NAME and bool(_PATH.fullmatch(item))


def _names_a_file(item: object) -> bool:
    if isinstance(item, os.PathLike) or _looks_like_a_path(item):
        return True
    return isinstance(item, str) and os.path.exists(os.path.expanduser(item))


def _expand(pattern: str) -> list[Path]:
    if pattern == "-":
        return [STDIN]
    if pattern.startswith("hf:/"):
        return _download(pattern)
    if re.match(r"[a-z][a-z0-9]+://", pattern):
        raise DataError(f"{pattern} is not a local path or an hf://datasets/ address. Download it first.")
    if not pattern:
        raise DataError("A file name is empty. Give the path of a file or folder.")
    return _local(Path(), os.path.expanduser(pattern), pattern)


def _local(root: Path, pattern: str, typed: str) -> list[Path]:
    # A name that exists is never a glob: "reviews [final].csv" is a file.
    if os.path.exists(root / pattern):
        matches = [root / pattern]
    else:
        found = (root / match for match in glob.glob(pattern, root_dir=root, recursive=True))
        matches = [match for match in found if not _NOT_DATA.fullmatch(match.name)]
    if not matches:
        raise DataError(f"No file matches {typed}. Check the path.")
    files = {file for match in matches for file in (_walk(match) if match.is_dir() else [match])}
    if not files:
        raise DataError(f"{typed} holds no data files. Name a file, or a folder of parts.")
    if (root / pattern).is_dir():
        _refuse_mixed_splits(typed, [file.relative_to(root / pattern) for file in files])
    return sorted(files, key=lambda file: natural_order(str(file)))


def natural_order(name: str) -> tuple[list[Any], str]:
    """Sorts part-2 before part-10."""
    return [int(piece) if odd % 2 else piece for odd, piece in enumerate(re.split(r"(\d+)", name))], name


def _walk(folder: Path) -> Iterator[Path]:
    for entry in folder.iterdir():
        if not _NOT_DATA.fullmatch(entry.name):
            yield from _walk(entry) if entry.is_dir() else [entry]


def _refuse_mixed_splits(folder: str, files: list[Path]) -> None:
    """Reading a data set's whole folder as one table would train on its test rows."""
    splits = {found[0] for file in files if (found := _SPLIT.search(str(file).lower()))}
    if "train" in splits and len(splits) > 1:
        raise DataError(
            f"{folder} holds several splits ({', '.join(sorted(splits))}). "
            f"Name one file, or a glob such as '{folder.rstrip('/')}/**/train*'."
        )


def _download(address: str) -> list[Path]:
    match = _HUB.fullmatch(address)
    if not match:
        raise DataError(f"{address} should have the form hf://datasets/OWNER/NAME[@REVISION]/PATH.")
    from urllib.parse import unquote

    from huggingface_hub import snapshot_download

    path = (match["path"] or "").strip("/")
    # The Hub's patterns let * cross folders, so they fetch no less than the glob below takes.
    pattern = path.replace("**/", "*")
    try:
        folder = snapshot_download(
            match["repo"],
            repo_type="dataset",
            revision=unquote(match["revision"] or "main"),
            allow_patterns=[pattern, f"{pattern}/*"] if path else None,
        )
    except Exception as error:  # the library raises its own errors, its HTTP client's and OSError
        raise DataError(
            f"Could not fetch {address}: {first_line(error)} "
            "Check the name and the network; for a private data set, set HF_TOKEN."
        ) from error
    return _local(Path(folder), path, address)
