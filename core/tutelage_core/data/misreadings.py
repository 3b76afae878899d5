"""The last guard: classes that show that a file was misread would train well and mean nothing."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from tutelage_core.data.labels import label_key, list_labels
from tutelage_core.errors import DataError
from tutelage_core.tables import Record
from tutelage_core.tables.cells import is_number
from tutelage_core.tables.columns import names_a_label, names_a_text, plain_name

_TOTALS = ("total", "totals", "grand total", "sum", "average")
_OPENS = re.compile(r"""[\[({][\w'"\\]|^<\w""")
_CLOSES = re.compile(r"""[\w'".][\])}]|\w>$""")
_PRINTED = re.compile(
    r"""[\[({]\s*([ub\\]?['"]|[\d.]++\s+[\d.])|['"]\s*:\s*['"\d\[{]|^\.\.\.$|\d[.,]\d++[;|\s]+-?\d[.,]\d"""
)


def refuse_totals(labelled: Sequence[Record]) -> None:
    last = labelled[-1]
    sums_up = label_key(last.row.text).rstrip(":") in _TOTALS and is_number(str(last.label))
    if sums_up and all(record.label != last.label for record in labelled[:-1]):
        raise DataError(f"{last.where} looks like a row of totals, not an example. Remove it.")


def refuse_header(labelled: Sequence[Record]) -> None:
    """A row of columns' names, or a first row with a word where all other labels are numbers."""
    counts = Counter(record.label for record in labelled)
    words = [label for label in counts if not (isinstance(label, str) and is_number(label))]
    for record in labelled:
        label, text = record.label, record.row.text
        if not isinstance(label, str) or len(text) > 40:
            continue
        alone = counts[label] == 1 and len(labelled) > 2
        own = {*map(plain_name, (*record.columns.texts, *record.columns.labels))}
        usual = names_a_label(label) and names_a_text(text)
        swapped = names_a_label(text) and names_a_text(label)
        again = own == {plain_name(text), plain_name(label)} and not is_number(label)
        named = (usual or swapped or again) and (alone or label_key(label) == "label")
        first = alone and record.number == 1 and len(text.split()) < 3
        asks = alone and record is labelled[0] and label.endswith("?")  # a survey's second header
        if named or asks or (first and (words == [label] or names_a_label(label))):
            raise DataError(
                f"{record.where} ({text!r}, {label!r}) looks like a header, not an example. Remove it, "
                "or pass --header yes if it is the first row. If it is an example, pass --header no."
            )


def refuse_pieces(places: Mapping[str, str]) -> None:
    """`places` says where each class first stands."""
    depth = {label: sum(map(label.count, "[({<")) - sum(map(label.count, "])}>")) for label in places}
    opened = [label for label in places if depth[label] > 0 and _OPENS.search(label)]
    closed = [label for label in places if depth[label] < 0 and _CLOSES.search(label)]
    pieces = [label for label in places if _PRINTED.search(label)] or (
        opened + closed if opened and closed else []
    )
    if pieces:
        raise DataError(
            f"{places[pieces[0]]}: classes such as {list_labels(pieces, 4)} look like pieces of a list. "
            'Write several labels as a,b or ["a", "b"], whole and in one cell. If these are classes, '
            "rename them with --label-map."
        )
