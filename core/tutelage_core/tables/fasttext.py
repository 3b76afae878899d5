"""fastText's lines: `__label__x` marks, before, after or among the words."""

import logging
import re
from collections.abc import Iterator

from tutelage_core.tables import columns
from tutelage_core.tables.records import Columns, Request, Table

log = logging.getLogger("tutelage")

_MARK = re.compile(r"(?<!\S)__label__(\S+)\s*")
_AT_THE_START = re.compile(r'\s*"?__label__\S')
_AT_THE_END = re.compile(r"\s__label__\S++\s*+$")
_GLUED = re.compile(r"""\s*+(?:"?__label__[^\s,;|"]++"?\s*+[,;|]?\s*+)++(?<=[,;|\s])""")
_NAME = re.compile(r'__label__([^\s,;|"]+)')
_OWN_CELL = re.compile(r'"?__label__[^\s,;|"]+"?[,;|\t](?!\s*"?__label__)|.*[,;|\t]"?__label__[^\s,;|"]+"?$')
_QUOTED = re.compile(r'"((?:[^"]++|"")*+)"')


def is_fasttext(head: list[str], *, named_as_table: bool, labels: bool) -> bool:
    """One line that mentions a mark does not make a file fastText's, nor does a table's column of marks."""
    lines = [line for line in head if line.strip()]
    marked = [line for line in lines if "__label__" in line and _MARK.search(line.removeprefix('"'))]
    if named_as_table and (marked[:1] != lines[:1] or all(map(_OWN_CELL.match, marked))):
        return False
    starts = sum(bool(_AT_THE_START.match(line)) for line in marked)
    ends = sum(bool(_AT_THE_END.search(line)) for line in marked)
    most = 2 * len(marked) > len(lines) and (starts + ends > 0 or len(marked) > 1)
    return most or starts + ends * labels > 1


def open_fasttext(head: list[str], lines: Iterator[str], file: str, request: Request) -> Table:
    """`lines` start with the `head`."""
    marked = [line for line in map(_unquoted, head) if "__label__" in line]
    # A CSV writer joins the marks to the text by a separator, and may quote the text.
    glued = all((marks := _GLUED.match(line)) and marks[0].rstrip()[-1] in ",;|" for line in marked)
    quoted = glued or all(_QUOTED.fullmatch(_MARK.sub("", line).strip()) for line in marked)
    colons = all(name.endswith(":") for line in marked for name in _MARK.findall(line))
    columns.warn_of_unused_flags(request, file)
    if not request.labels and len(marked) < sum(bool(line.strip()) for line in head):
        log.warning(
            "%s: some lines have fastText's __label__ marks, which are not read as text. "
            "--layout lines reads whole lines.",
            file,
        )

    def rows() -> Iterator[tuple[int, tuple[str, list[str] | str | None]]]:
        for number, line in enumerate(map(_unquoted, lines), 1):
            if glued and (marks := _GLUED.match(line)):
                labels, text = _NAME.findall(marks[0]), line[marks.end() :].strip()
            else:
                line = (
                    re.sub(r"(?<=\S)[,;|](?= ?__label__)", " ", line)
                    if line.startswith("__label__")
                    else line
                )
                labels, text = _MARK.findall(line), _MARK.sub("", line).strip()
            labels = [name.removesuffix(":") for name in labels] if colons else labels
            text = text[1:-1].replace('""', '"') if quoted and _QUOTED.fullmatch(text) else text
            yield number, (text, labels[0] if len(labels) == 1 else labels or None)

    return Table(f"{file}, line", ["text", "label"], Columns((0,), None, (1,) * request.labels), rows())


def _unquoted(line: str) -> str:
    """A CSV writer quotes a whole line that holds a comma or a quote."""
    whole = _QUOTED.fullmatch(line) if line.startswith('"') and "__label__" in line else None
    return whole[1].replace('""', '"') if whole else line
