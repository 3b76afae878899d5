"""Make a teacher from the user's labelled file."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tutelage_core.gold import Gold, load_gold
from tutelage_core.tables import Source, TableOptions
from tutelage_core.tasks import TaskKind
from tutelage_trainer.finetune.settings import Compute, Recipe
from tutelage_trainer.run_folder import FINETUNE, claim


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
    data = {
        "task": gold.task.kind,
        "labels": gold.task.labels,
        "train": _digest(gold.train),
        "dev": _digest(gold.dev),
    }
    with claim(out, asdict(recipe) | data, overwrite=overwrite, layout=FINETUNE):
        # Imported last: torch takes seconds to load, and a mistake in a file should not wait for it.
        from tutelage_trainer.finetune.run import train_teacher

        return train_teacher(recipe, compute, gold, out)


def _digest(gold: Gold | None) -> str | None:
    """Of the rows as read, so that it covers the file's content and every option of the reader."""
    if gold is None:
        return None
    return hashlib.sha256(json.dumps([gold.texts, gold.pairs, gold.targets.tolist()]).encode()).hexdigest()[
        :16
    ]
