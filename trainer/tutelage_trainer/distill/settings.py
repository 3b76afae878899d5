"""Every choice that shapes a student: what a config file may hold, and what a run folder records."""

from dataclasses import dataclass

from tutelage_core.options import TaskOption, option
from tutelage_trainer.training.settings import TrainingSettings
from tutelage_trainer.transfer.settings import TransferSettings


@dataclass(frozen=True, kw_only=True)
class Settings(TaskOption, TrainingSettings, TransferSettings):
    baseline: bool = option(True, "Also train on gold alone, to compare.")
    rules: int = option(
        2,
        "The edition of the rules that no other setting names. A run ends under the one that it began with.",
        ge=1,
        le=2,
        typed=None,
        before=1,
    )
