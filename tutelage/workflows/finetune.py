"""Make a teacher from the user's labelled file."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tutelage_core.gold import load_gold
from tutelage_core.tables import Source, TableOptions
from tutelage_core.tasks import TaskKind
from tutelage_trainer.finetune.settings import Compute, Recipe


@dataclass(frozen=True)
class LabelledFiles:
    """Without `dev`, `transfer_seed` picks the slice of `train` that `distill` holds out too."""

    train: Source
    dev: Source | None = None
    table: TableOptions = field(default_factory=TableOptions)
    task: TaskKind | None = None
    transfer_seed: int = 0


def finetune(
    recipe: Recipe, files: LabelledFiles, out: Path, compute: Compute, *, overwrite: bool = False
) -> dict[str, Any]:
    """Train or resume the teacher in `out`, and return its metrics."""
    gold = load_gold(files.train, files.dev, files.table, kind=files.task, seed=files.transfer_seed)
    # Imported now: torch takes seconds to load, and a mistake in a file should not wait for it.
    from tutelage_trainer.finetune.run import train_teacher

    return train_teacher(recipe, compute, gold, out, overwrite=overwrite)
