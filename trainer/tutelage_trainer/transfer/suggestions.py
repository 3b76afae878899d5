"""The file in which a person is asked for labels, and what it tells when it comes back filled."""

from collections.abc import Mapping
from typing import Any

from tutelage_core.data.rows import row_digest
from tutelage_core.tables import Source, TableOptions, read_records

REASON = "picked_as"  # the column that holds a `Reason`
_CHOSEN = ("typical", "unsure")


def chosen_rows(source: Source | None, options: TableOptions) -> set[bytes]:
    """The digests of the rows that `suggest` chose, and so are no fair sample to score on."""
    records = () if source is None else read_records(source, options, labels=True, pairs=None, cells=True)
    return {row_digest(*record.row[:2]) for record in records if _was_chosen(record.cells or {})}


def _was_chosen(cells: Mapping[str, Any]) -> bool:
    return isinstance(reason := cells.get(REASON), str) and reason in _CHOSEN
