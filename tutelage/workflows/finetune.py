"""Make a teacher from the user's labelled file."""

from pathlib import Path
from typing import Any

from tutelage_core.data.gold import load_gold
from tutelage_core.options import build
from tutelage_core.tables import Source, TableOptions
from tutelage_trainer.finetune.settings import FinetuneCompute, FinetuneSettings


def finetune(
    base: str, train: Source, dev: Source | None, out: Path, *, overwrite: bool = False, **given: Any
) -> dict[str, Any]:
    """Train or resume the teacher in `out`, and return its metrics."""
    settings, compute = build(FinetuneSettings, given), build(FinetuneCompute, given)
    gold = load_gold(train, dev, build(TableOptions, given), kind=settings.task, seed=settings.transfer_seed)
    # Imported now: torch takes seconds to load, and a mistake in a file should not wait for it.
    from tutelage_trainer.finetune.run import train_teacher

    return train_teacher(base, settings, compute, gold, out, overwrite=overwrite)
