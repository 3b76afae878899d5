"""Spend a budget of calls on a teacher, in rounds that each learn from the answers so far.

The rounds do not depend on the budget. A larger one therefore asks the same rows first, and finds their
answers in the label store, as does a run that was killed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tutelage_core.data.gold import Gold
from tutelage_core.errors import DataError
from tutelage_core.progress import progress
from tutelage_core.tables import Row
from tutelage_core.tasks import Floats, Task
from tutelage_trainer.labels.assistant import Assistant
from tutelage_trainer.labels.head import wanted_scores
from tutelage_trainer.labels.labeller import Labeller
from tutelage_trainer.transfer.choosing import Choice, choose

_FIRST_ROUND = 32
_GROWTH = 4  # a round adds this fraction of the rows so far
_ROWS_AT_ONCE = 256


@dataclass
class Asked:
    """The rows that the teacher answered, and what all that it was asked cost."""

    rows: list[Row] = field(default_factory=list)
    logits: list[Floats] = field(default_factory=list)
    drawn: list[bool] = field(default_factory=list)
    calls: int = 0
    fresh: int = 0  # of the calls, those that the label store could not answer
    tokens: int = 0

    def add(self, labeller: Labeller, rows: Sequence[Row], drawn: Sequence[bool]) -> None:
        self.fresh += len(labeller.missing(rows))
        answers = labeller.label(rows)
        for at in np.flatnonzero(~answers.failed).tolist():
            self.rows.append(rows[at])
            self.logits.append(answers.logits[at])
            self.drawn.append(drawn[at])
        self.calls += len(rows)
        self.tokens += answers.tokens

    def as_gold(self, task: Task, shift: Floats | float = 0.0) -> Gold:
        logits = np.array(self.logits) + shift
        return Gold.of(
            self.rows, task.decide(logits), None if task.kind == "regression" else task.scores(logits)
        )


def _known(task: Task, gold: Gold | None, asked: Asked) -> Gold | None:
    parts = [part for part in (gold, asked.as_gold(task) if asked.rows else None) if part]
    if len(parts) < 2:
        return parts[0] if parts else None
    soft = np.concatenate([wanted_scores(task, part) for part in parts])
    return Gold.of(parts[0].rows() + parts[1].rows(), np.concatenate([part.targets for part in parts]), soft)


def ask_in_rounds(
    labeller: Labeller, rows: Sequence[Row], calls: int, assistant: Assistant | None, gold: Gold | None
) -> Asked:
    """`rows` are in a random order, and are the assistant's own. With no assistant, all are drawn."""
    asked, free = Asked(), list(range(len(rows)))
    with progress("Asking the teacher", min(calls, len(rows))) as advance:
        while free and asked.calls < calls:
            size = max(_FIRST_ROUND, asked.calls // _GROWTH)
            if assistant:
                known = _known(assistant.task, gold, asked)
                choices = choose(assistant, free, known, size)[: calls - asked.calls]
            else:
                choices = [Choice(place, "random") for place in free[: min(size, calls - asked.calls)]]
            for start in range(0, len(choices), _ROWS_AT_ONCE):
                some = choices[start : start + _ROWS_AT_ONCE]
                asked.add(labeller, [rows[at] for at, _ in some], [reason == "random" for _, reason in some])
                advance(len(some))
            if not asked.rows:
                break
            taken = {place for place, _ in choices}
            free = [place for place in free if place not in taken]
    if not asked.rows:
        raise DataError(
            f"The teacher answered none of the {asked.calls} rows that it was asked, so no more are sent. "
            "Check that it can answer with the labels' names."
        )
    return asked
