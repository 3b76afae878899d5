"""A folder for each class: a file is a text, and its folder is the label."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tutelage_core.errors import DataError
from tutelage_core.tables import columns, limits
from tutelage_core.tables.formats import is_table, open_table
from tutelage_core.tables.records import Request, Table, TableOptions
from tutelage_core.tables.streams import name_of, read_lines

log = logging.getLogger("tutelage")

_FILES_TRIED = 5


def in_class_folders(parts: Sequence[Path]) -> list[Path]:
    """The files in subfolders, if there are several such folders and no file is named as a table."""
    folders = {part.absolute().parent for part in parts}
    if len(folders) < 2:
        return []
    root = Path(os.path.commonpath(folders))
    nested = [part for part in parts if part.absolute().parent != root]
    return nested if len(folders - {root}) > 1 and not any(map(is_table, nested)) else []


def files_are_texts(parts: Sequence[Path], request: Request) -> bool:
    """By the flag; or where labels are wanted, and only the folders can give them."""
    if request.options.layout:
        return request.options.layout == "files" and not (request.labels and all(map(is_table, parts)))
    for part in in_class_folders(parts)[:_FILES_TRIED] if request.labels else ():
        with suppress(DataError):  # a text may look like a broken table
            try:
                open_table(part, request)
            except columns.NoLabelError:
                return True
    return False


def open_files(parts: Sequence[Path], request: Request) -> Iterator[Table]:
    if request.labels and (nested := in_class_folders(parts)):
        _refuse_levels(nested, request)
        log.info("Reading each of %s files as one text, with its folder as the label.", f"{len(nested):,}")
        if beside := sorted({*parts} - {*nested}):
            log.warning("Files in no class's folder are left out: %d, first %s.", len(beside), beside[0])
        parts = nested
    columns.warn_of_unused_flags(request, "A file that is one text")
    names = ["file", "label", "text"]
    chosen = columns.by_name(names, replace(request, options=TableOptions()), "each file")
    for part in parts:
        row = [name_of(part), part.absolute().parent.name, _whole_text(part, request.options.encoding)]
        yield Table(f"{name_of(part)}, line", names, chosen, iter([(1, row)]))


def _refuse_levels(parts: Sequence[Path], request: Request) -> None:
    folders = {part.absolute().parent for part in parts}
    root = Path(os.path.commonpath(folders))
    if not request.options.layout and (deep := [folder for folder in folders if folder.parent != root]):
        levels = min(deep).relative_to(root).parts
        raise DataError(
            f"The class of the files in {min(deep)} could be {levels[0]!r} or {levels[-1]!r}. Keep one "
            "folder for each class, or pass --layout files to take the folder that a file lies in."
        )


def _whole_text(part: Path, encoding: str) -> str:
    lines, size = [], 0
    for line in read_lines(part, encoding):
        lines.append(line)
        if (size := size + len(line) + 1) > limits.LONGEST_LINE + 1:
            raise limits.too_long(name_of(part))
    return "\n".join(lines)
