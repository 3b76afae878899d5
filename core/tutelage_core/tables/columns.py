"""Which row is the header, and which columns hold the text, its pair and the label."""

import logging
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace

from tutelage_core.column_names import ColumnNames
from tutelage_core.errors import DataError
from tutelage_core.tables.cells import is_number
from tutelage_core.tables.records import Columns, Request, positions

log = logging.getLogger("tutelage")

Rows = Sequence[Sequence[str]]

# In tiers: a name of an earlier tier wins, and two names of one tier are ambiguous.
_TEXT = (
    "text",
    "texts sentence review reviewtext comment commenttext content body message utterance tweet document "
    "feedback texta 文本",
    "question query description phrase input prompt headline title subject",
)
_LABEL = (
    "label labels",
    "category categories intent class target sentiment topic tag tags emotion goldlabel labeltext 标签",
    "score rating stars y",
)
_PAIRS = (
    ("text", "textpair"),
    ("text", "pair"),
    ("text1", "text2"),
    ("texta", "textb"),
    ("sentence1", "sentence2"),
    ("sentencea", "sentenceb"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("premise", "hypothesis"),
)
_TEXT_NAMES = {*" ".join(_TEXT).split(), *(first for first, _ in _PAIRS)}
_LABEL_NAMES = set(" ".join(_LABEL).split())
# Columns that are never taken for the text or the label unless the user names them.
_BOOKKEEPING = re.compile(
    r"|.*id|idx|index(level0)?|no|unnamed\d+|date.*|.*(date|time|timestamp|edat)|url|split|source"
)
_TITLE_ROWS = 30


def plain_name(name: str) -> str:
    return re.sub(r"[\s_\-.:\ufeff]", "", unicodedata.normalize("NFKC", name).casefold())


def is_bookkeeping(name: str) -> bool:
    return bool(_BOOKKEEPING.fullmatch(plain_name(name)))


def filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def known_roles(row: Sequence[str], request: Request) -> int:
    """How many of the two roles, text and label, a row names."""
    names = {plain_name(cell) for cell in row if len(cell) < 200}
    options, learned = request.options, request.learned
    texts, labels = (
        {plain_name(name) for name in given if not name.isdecimal()}
        for given in (options.text_columns or learned.texts, (options.label_column or "").split(","))
    )
    return bool(names & (_TEXT_NAMES | texts) - {""}) + bool(names & (_LABEL_NAMES | labels) - {""})


def find_header(head: Rows, request: Request) -> int | None:
    """The index of the header among the first rows; what stands above it is a title."""
    roles = [known_roles(row, request) for row in head[:_TITLE_ROWS]]
    candidates = sorted((index for index, count in enumerate(roles) if count), key=lambda at: -roles[at])
    for index in candidates:
        row, above = head[index], [other for other in head[:index] if filled(other)]
        if roles[index] == 2 or [plain_name(cell) for cell in row] == ["text"]:
            return index
        # One usual name may be a label called "question" in a file that has no header.
        if len(row) > 1 and any(
            other != row and len(other) == len(row) and other[at] == cell
            for at, cell in enumerate(row)
            if known_roles([cell], request)
            for other in head
        ):
            continue
        if all(filled(other) < filled(row) for other in above) or not filled(head[index - 1]):
            return index
    return None


def by_name(names: Sequence[str], request: Request, where: str) -> Columns:
    """The columns of a table whose header is `names`."""
    options, plain = request.options, [plain_name(name) for name in names]
    listing = ", ".join(repr(name) for name in names[:40])

    def named(name: str, flag: str) -> int:
        found = [at for at, other in enumerate(names) if other == name]
        found = found or [at for at, other in enumerate(plain) if other == plain_name(name)]
        if len(found) > 1:
            raise DataError(
                f"{where}: two columns are called {name!r}. Rename one, or give {flag} a position."
            )
        if not found and not (name.isdecimal() and 1 <= int(name) <= len(names)):
            raise DataError(f"{where}: there is no column {name!r}. Give {flag} one of {listing}.")
        return found[0] if found else int(name) - 1

    def usual(tiers: Sequence[str], taken: Sequence[int | None], role: str) -> int:
        free = [at for at in range(len(names)) if at not in taken]
        for tier in tiers:
            found = [at for at in free if plain[at] in tier.split()]
            if len(found) == 1:
                return found[0]
            if found:
                choices = " or ".join(repr(names[at]) for at in found)
                raise DataError(f"{where}: the {role} could be {choices}. Choose with --{role}-column.")
        rest = [at for at in free if not is_bookkeeping(names[at]) and plain[at] not in _LABEL_NAMES]
        if len(rest) != 1 or (role == "label" and plain[rest[0]] in _TEXT_NAMES):
            raise DataError(f"{where}: no {role} column among {listing}. Name it with --{role}-column.")
        log.info("%s: taking column %r as the %s.", where, names[rest[0]], role)
        return rest[0]

    learned = _learned(names, request, where)
    wanted: Sequence[str] = learned.labels
    if label := options.label_column:
        wanted = [label] if plain_name(label) in plain else label.split(",")
    labels = tuple(named(name.strip(), "--label-column") for name in wanted if request.labels)
    # The options serve all files of a run, and an unlabeled one may have just its text.
    chosen = (options.text_columns or learned.texts) if len(names) > 1 else ()
    texts = tuple(named(name, "--text-column") for name in chosen)
    pair = named(name, "--pair-column") if (name := options.pair_column or learned.pair) else None
    for first, second in _PAIRS:
        if pair is None and first in plain and second in plain and texts in ((), (plain.index(first),)):
            if texts and request.pairs is not True:
                break
            texts, pair = (plain.index(first),), plain.index(second)
    texts = texts or (usual(_TEXT, [*labels, pair], "text"),)
    if request.labels and not labels:
        labels = (usual(_LABEL, [*texts, pair], "label"),)
    if set(labels) & {*texts, pair}:
        raise DataError(f"{where}: one column cannot be both text and label. The columns are {listing}.")
    if request.pairs and pair is None:
        raise DataError(
            f"{where}: the model reads pairs of texts, and there is no second text among {listing}. "
            "Name it with --pair-column."
        )
    if request.pairs is False and pair is not None:
        log.warning("%s: the model reads one text, so column %r is not used.", where, names[pair])
        pair = None
    return Columns(texts, pair, labels)


def _learned(names: Sequence[str], request: Request, where: str) -> ColumnNames:
    """Those of the model's columns that this table has. `text` is found without them."""
    learned, plain = request.learned, set(map(plain_name, names))
    if learned.width not in (None, len(names)):
        return ColumnNames()
    labels = learned.labels if plain.issuperset(map(plain_name, learned.labels)) else ()
    texts = [*learned.texts, *([learned.pair] if learned.pair else [])]
    found = [name for name in texts if plain_name(name) in plain]
    if not request.options.text_columns and found and texts != ["text"]:
        if found == texts:
            log.info("%s: reading %s, as the model did in training.", where, " and ".join(map(repr, texts)))
            return replace(learned, labels=labels)
        if len(learned.texts) > 1:
            log.warning(
                "%s: the model was trained on the columns %s, and this table has only %s.",
                *(where, " and ".join(map(repr, texts)), " and ".join(map(repr, found))),
            )
    return ColumnNames(labels=labels)


def by_position(head: Rows, request: Request, where: str) -> tuple[list[str], Columns]:
    """Names and columns for a table in which no header was recognised."""
    options, width = request.options, len(head[0])
    names = positions(width)
    shown = ", ".join(repr(cell[:30]) for cell in head[0][:12])
    if width == 1 and not (request.labels or request.pairs):
        log.info("%s is no known column name, so it is read as a text.", where)
        return ["text"], Columns((0,))
    if options.text_columns or request.learned.width == width:
        if missing := [name for name in options.text_columns if not name.isdecimal()]:
            raise DataError(f"{where}: there is no column {missing[0]!r}. Give --text-column one of {shown}.")
        return names, by_name(names, request, where)
    texts = 2 if request.pairs else 1
    if width == texts and not request.labels:
        return ["text", "text_pair"], Columns((0,), 1)
    if (
        width == texts + 1
        and (label := _label_position([row for row in head if len(row) == width])) is not None
    ):
        rest = [at for at in range(width) if at != label]
        names = ["text", "text_pair"][:texts]
        names.insert(label, "label")
        log.info("%s is no header; taking the columns as %s.", where, ", ".join(names))
        return names, Columns(
            (rest[0],), rest[1] if request.pairs else None, (label,) if request.labels else ()
        )
    if width <= texts:
        lacks = "second text" if request.pairs and width == 1 else "label"
        raise DataError(
            f"{where}: there is no column for the {lacks}, only {shown}. Add one, with a header line. "
            "Text without labels goes to --unlabeled."
        )
    raise DataError(
        f"{where}: cannot tell the text and the label among the {width} columns {shown}. Name them with "
        "--text-column and --label-column; without a header line, give positions such as --text-column 1."
    )


def _label_position(head: Rows) -> int | None:
    """The first or last column, if it reads as labels and the first row reads as data, not as names."""

    def rank(at: int) -> tuple[bool, int, int]:
        column = [row[at] for row in head]
        return not all(map(is_number, column)), len(set(column)), sum(map(len, column))

    at = min(len(head[0]) - 1, 0, key=rank)
    first, *others = (row[at].strip() for row in head)
    if is_number(first) or not first or first in others:
        return at
    # A label that never comes again may be a column's name, unless a sentence stands beside it.
    words = max(len(cell.split()) for cell in head[0])
    few = len(others) < 10 and not any(map(is_number, others))
    return at if " " not in first and words >= (2 if few else 4) else None
