"""Gold rows to score a finished student on, for `evaluate`, `threshold` and `compare`."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from tutelage_core.column_names import ColumnNames
from tutelage_core.data.gold import Gold, load_gold
from tutelage_core.data.labels import Matching, check_matching
from tutelage_core.errors import DataError, UsageError
from tutelage_core.student.bundle import Manifest
from tutelage_core.tables import Source, TableOptions, content_digest
from tutelage_core.tasks import Floats, Task

log = logging.getLogger("tutelage")


@dataclass(frozen=True)
class ScoredRows:
    task: Task
    gold: Gold
    matching: Matching | None

    @classmethod
    def read(
        cls,
        data: Source,
        task: Task,
        table: TableOptions,
        label_map: Mapping[str, str],
        learned: ColumnNames | None,
    ) -> Self:
        loaded = load_gold(None, data, table, known=task, label_map=label_map, learned=learned)
        assert loaded.dev is not None
        if loaded.dev.pairs and not task.pairs:
            raise DataError(
                "The file has pairs of texts, and this student reads one. Choose it with --text-column."
            )
        return cls(task, loaded.dev, loaded.matching)

    def doubt_matching(self, logits: Floats) -> None:
        try:
            check_matching(self.task, self.gold.targets, logits, self.matching)
        except UsageError as mismatch:  # the figures are still true of the labels as they stand
            log.warning("%s", mismatch)


def seen_as(student: Manifest, data: Source, table: TableOptions) -> str | None:
    """Gives "train" or "dev" when `data` is that very file of the student's run."""
    try:
        digest = content_digest(data, table, labels=True)
    except DataError:  # a pipe, which has been read
        return None
    inputs = student.provenance.get("config", {}).get("inputs", {})
    return next((name for name in ("train", "dev") if inputs.get(name) == digest), None)
