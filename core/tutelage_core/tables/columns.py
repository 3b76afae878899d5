"""Which columns hold the text, its pair and the label, by their names."""

import logging
import re
import shlex
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from tutelage_core.column_names import ColumnNames
from tutelage_core.errors import DataError
from tutelage_core.tables.limits import MOST_COLUMNS, too_wide
from tutelage_core.tables.records import Columns, Request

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
# Names that show no header, since they are also plain words. Tools write their labels under them.
_EXPORTED = (
    "cats accept choices annotations",
    "logits",
    "probs probabilities scores softlabel softlabels logprobs",
)
_SCORE_PREFIX = re.compile(
    r"(p|probs?|proba|probability|logits?|logprobs?|scores?)[\s_.:-]+(?=\S)", re.IGNORECASE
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
    r"|.*id|idx|index(level0)?|no|unnamed\d+|date.*|.*(date|time|timestamp|edat)|url|split|source|annotator"
)


class NoLabelError(DataError):
    """A file holds texts alone."""


def plain_name(name: str) -> str:
    return re.sub(r"[\s_\-.:\ufeff]", "", unicodedata.normalize("NFKC", name).casefold())


def is_bookkeeping(name: str) -> bool:
    return bool(_BOOKKEEPING.fullmatch(plain_name(name)))


def names_a_text(name: str) -> bool:
    return plain_name(name) in _TEXT_NAMES


def names_a_label(name: str) -> bool:
    return plain_name(name) in _LABEL_NAMES


def class_names(names: Sequence[str]) -> list[str]:
    """`prob_billing` and `prob_delivery` hold the scores of `billing` and `delivery`."""
    prefixes = {found[0] if (found := _SCORE_PREFIX.match(name)) else "" for name in names}
    return [name.removeprefix(min(prefixes)) for name in names] if len(prefixes) == 1 else list(names)


def filled(row: Sequence[str]) -> int:
    return sum(map(bool, map(str.strip, filter(None, row))))


def known_roles(row: Sequence[str], request: Request) -> int:
    """How many of the two roles, text and label, a row names."""
    names = {plain_name(cell) for cell in filter(None, row) if len(cell) < 200}
    options, learned = request.options, request.learned
    texts, labels = (
        {plain_name(name) for name in given if not name.isdecimal()}
        for given in (options.text_columns or learned.texts, (options.label_column or "").split(","))
    )
    return bool(names & (_TEXT_NAMES | texts) - {""}) + bool(names & (_LABEL_NAMES | labels) - {""})


def by_name(names: Sequence[str], request: Request, where: str) -> Columns:
    """The columns of a table whose header is `names`."""
    if len(names) > MOST_COLUMNS:
        raise too_wide(where)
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

    def usual(tiers: Sequence[str], taken: Sequence[int | None], role: str) -> tuple[int, ...]:
        free = [at for at in range(len(names)) if at not in taken]
        for tier in tiers:
            found = [at for at in free if plain[at] in tier.split()]
            if len(found) == 1:
                return (found[0],)
            if found:
                choices = " or ".join(repr(names[at]) for at in found)
                raise DataError(f"{where}: the {role} could be {choices}. Choose with --{role}-column.")
        rest = [at for at in free if not is_bookkeeping(names[at]) and plain[at] not in _LABEL_NAMES]
        scores = [at for at in rest if _SCORE_PREFIX.match(names[at])]
        if role == "label" and len(scores) > 1:
            log.info("%s: taking column %r and its like as scores.", where, names[scores[0]])
            return tuple(scores)
        if len(rest) != 1 or (role == "label" and plain[rest[0]] in _TEXT_NAMES):
            each = shlex.quote(",".join(names[at] for at in rest[:100]))
            several = f" For one column a label, give --label-column {each}" * (
                role == "label" and len(rest) > 1
            )
            raise DataError(
                f"{where}: no {role} column among {listing}. Name it with --{role}-column.{several}"
            )
        log.info("%s: taking column %r as the %s.", where, names[rest[0]], role)
        return (rest[0],)

    learned = _learned(names, request, where)
    wanted: Sequence[str] = learned.labels
    if label := options.label_column:
        wanted = [label] if plain_name(label) in plain else label.split(",")
        if "*" in label and label not in names:
            wanted = [name for name in names if fnmatchcase(name, label)] or wanted
    labels = tuple(named(name.strip(), "--label-column") for name in wanted if request.labels)
    # The options serve all files of a run, and an unlabeled one may have just its text.
    chosen = (options.text_columns or learned.texts) if len(names) > 1 else ()
    if len(names) == 1 and options.text_columns and {*map(plain_name, options.text_columns)} - {*plain, "1"}:
        warn_of_unused_flags(request, where)
    texts = tuple(named(name, "--text-column") for name in chosen)
    pair = named(name, "--pair-column") if (name := options.pair_column or learned.pair) else None
    for first, second in _PAIRS:
        if pair is None and first in plain and second in plain and texts in ((), (plain.index(first),)):
            if texts and request.pairs is not True:
                break
            texts, pair = (plain.index(first),), plain.index(second)
    texts = texts or usual((*_TEXT, "data"), [*labels, pair], "text")
    if request.labels and not labels:
        labels = usual((*_LABEL, *_EXPORTED), [*texts, pair], "label")
        if scored := [
            name
            for at, name in enumerate(names)
            if at not in labels and plain[at] in " ".join(_EXPORTED[1:]).split()
        ]:
            log.info(
                "%s: to learn from the scores too, give --label-column %s.", where, shlex.quote(scored[0])
            )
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
    answer = plain.index("answer") if request.labels and "answer" in plain else None  # Prodigy's
    return Columns(texts, pair, labels, verdict=None if answer in (*texts, pair, *labels) else answer)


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


def warn_of_unused_flags(request: Request, where: str) -> None:
    """No error, since the flags serve all files of a run."""
    if request.options.text_columns or (request.labels and request.options.label_column):
        log.warning("%s has no columns to choose from, so the column flags do not apply to it.", where)
