"""fastText's lines: `__label__x` marks, before, after or among the words."""

import re
from collections.abc import Iterator

from tutelage_core.tables import columns
from tutelage_core.tables.records import Columns, Request, Table

_MARK = re.compile(r"(?<!\S)__label__(\S+)\s*")
_AT_AN_END = re.compile(r'\s*"?__label__\S|.*\s__label__\S+\s*$')
_GLUED = re.compile(
    r"""\s*(?:"?__label__[^\s,;|"]+"?[\s,;|]*?)*"?__label__[^\s,;|"]+"?[,;|] ?(?!\s*"?__label__)"""
)
_NAME = re.compile(r'__label__([^\s,;|"]+)')
_OWN_CELL = re.compile(r'"?__label__[^\s,;|"]+"?[,;|\t](?!\s*"?__label__)|.*[,;|\t]"?__label__[^\s,;|"]+"?$')
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


def is_fasttext(head: list[str], *, named_as_table: bool) -> bool:
    """One line that mentions a mark does not make a file fastText's, nor does a table's column of marks."""
    lines = [line for line in head if line.strip()]
    marked = [line for line in lines if "__label__" in line and _MARK.search(line.removeprefix('"'))]
    at_an_end = sum(bool(_AT_AN_END.match(line)) for line in marked)
    if named_as_table and (marked[:1] != lines[:1] or all(map(_OWN_CELL.match, marked))):
        return False
    return at_an_end > 1 or (2 * len(marked) > len(lines) and (at_an_end > 0 or len(marked) > 1))


def open_fasttext(head: list[str], lines: Iterator[str], file: str, request: Request) -> Table:
    """`lines` start with the `head`."""
    marked = [line for line in map(_unquoted, head) if "__label__" in line]
    glued = all(map(_GLUED.match, marked))  # as a CSV writer joins the marks to the text
    columns.warn_of_unused_flags(request, file)

    def rows() -> Iterator[tuple[int, tuple[str, list[str] | str | None]]]:
        for number, line in enumerate(map(_unquoted, lines), 1):
            if glued and (marks := _GLUED.match(line)):
                labels, text = _NAME.findall(marks[0]), line[marks.end() :].strip()
                text = text[1:-1].replace('""', '"') if _QUOTED.fullmatch(text) else text
            else:
                line = (
                    re.sub(r"(?<=\S)[,;|](?= ?__label__)", " ", line)
                    if line.startswith("__label__")
                    else line
                )
                labels, text = _MARK.findall(line), _MARK.sub("", line).strip()
            yield number, (text, labels[0] if len(labels) == 1 else labels or None)

    return Table(f"{file}, line", ["text", "label"], Columns((0,), None, (1,) * request.labels), rows())


def _unquoted(line: str) -> str:
    """A CSV writer quotes a whole line that holds a comma or a quote."""
    whole = _QUOTED.fullmatch(line) if line.startswith('"') and "__label__" in line else None
    return whole[1].replace('""', '"') if whole else line
