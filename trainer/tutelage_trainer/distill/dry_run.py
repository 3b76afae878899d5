"""What a run would ask of its teacher, worked out without asking it anything."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tutelage_core.errors import UsageError
from tutelage_core.tables import Row
from tutelage_proto.blocking import TeacherClient
from tutelage_proto.messages import Info
from tutelage_trainer.distill.assisted import rows_to_ask
from tutelage_trainer.distill.inputs import Inputs
from tutelage_trainer.distill.method import budget_of_calls
from tutelage_trainer.distill.settings import Settings

_BYTES_A_TOKEN = 4
_TOKENS_A_CALL = 25  # the chat template and the answer


def dry_run(inputs: Inputs, settings: Settings, teacher: TeacherClient | None) -> dict[str, Any]:
    if teacher is None:
        raise UsageError("--dry-run says what a teacher would be asked. Add --teacher.")
    settings = replace(settings, calls=budget_of_calls(teacher, settings))
    data, found = inputs.read_gold(teacher, settings)
    plan = inputs.plan(data, found, inputs.measure_shape(data, settings), settings, teacher)
    if settings.calls:
        checked, unlabeled = rows_to_ask(found, plan, settings.calls, settings.transfer_seed)
        return _estimate(teacher.info(), unlabeled, min(settings.calls, len(checked) + len(unlabeled)))
    rows = plan.rows + (found.dev.rows() if found.dev else plan.held_out)
    return _estimate(teacher.info(), rows, len(rows))


def _estimate(info: Info, rows: Sequence[Row], calls: int) -> dict[str, Any]:
    """For `calls` rows that are like `rows`. The notes say it in words."""
    text = sum(len(f"{row.text}{row.pair or ''}".encode()) for row in rows) / len(rows) / _BYTES_A_TOKEN
    each = min(text, info.limits.max_length)
    if info.prompt:
        each += len(info.prompt.encode()) / _BYTES_A_TOKEN + _TOKENS_A_CALL
    tokens = round(calls * each * (len(info.labels) if info.kind == "nli" else 1))
    notes = [f"The prompt, with each row in place of {{text}}:\n\n{info.prompt}\n"] if info.prompt else []
    notes.append(
        f"This run would make at most {calls:,} calls, of about {tokens:,} tokens in all at "
        f"{_BYTES_A_TOKEN} bytes a token. Answers that are already stored cost nothing. Nothing was sent."
    )
    return {"dry_run": True, "teacher": {"calls": calls, "tokens": tokens}, "notes": notes}
