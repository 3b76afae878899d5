"""Share a budget of words between real and made-up rows, with no row twice and none from dev."""

import gc
from collections.abc import Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, field
from random import Random

from tutelage_core.tables import Row
from tutelage_trainer.settings import Mix
from tutelage_trainer.transfer.real import Real, RowSource, sample_real
from tutelage_trainer.transfer.rows import Shape
from tutelage_trainer.transfer.synthetic import Synthesiser

# Made-up rows come from this much real text whatever the budget, so that a larger budget repeats them.
_POOL_WORDS = 400_000
_PATIENCE = 500  # repeats in a row, after which a stream has nothing new to give
_HELD_OUT_EVERY = 10
_HELD_OUT_ROWS = 1000


@dataclass(frozen=True)
class Material:
    """What a transfer set is made of."""

    gold: Sequence[Row]
    unlabeled: Sequence[RowSource]
    shape: Shape
    dev: Set[bytes]  # keys of rows that must stay out; with none, the plan holds out its own
    vocabulary: Sequence[str] = ()
    unk_token: str | None = None
    pairs: bool = False


@dataclass
class Plan:
    rows: list[Row] = field(default_factory=list)
    words: dict[str, int] = field(default_factory=dict)  # by source
    held_out: list[Row] = field(default_factory=list)
    dev_rows: int = 0  # of the user's text, left out because dev has them
    coverage: float = 1.0  # the share of the user's text that is in the set


@contextmanager
def _no_collection() -> Iterator[None]:
    """Planning makes millions of small containers and no cycles, so looking for cycles is wasted."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@_no_collection()
def plan_transfer(material: Material, budget: int, mix: Mix, seed: int) -> Plan:
    shares = mix.shares(material.pairs)
    quota = int(budget * shares.pop("real"))
    sample = sample_real(
        material.gold, material.unlabeled, material.shape, material.dev, max(quota, _POOL_WORDS), seed
    )
    plan = Plan(dev_rows=sample.dev_rows)
    seen = set(material.dev)
    pool = _first(sample.rows, _POOL_WORDS)
    if not material.dev:
        held_out = pool[_HELD_OUT_EVERY - 1 :: _HELD_OUT_EVERY][:_HELD_OUT_ROWS]
        plan.held_out = [item.row for item in held_out]
        seen = {item.key for item in held_out}
        sample.words_read -= sum(item.words for item in held_out)
    rest = [item for item in sample.rows if item.key not in seen]
    real = _first(rest, quota)
    plan.rows = [item.row for item in real]
    plan.words["real"] = sum(item.words for item in real)
    all_in = len(real) == len(rest) and sample.complete
    plan.coverage = 1.0 if all_in else plan.words["real"] / sample.words_read

    maker = Synthesiser(
        [item.row for item in pool if item.key not in seen],
        material.shape,
        material.vocabulary,
        material.unk_token,
    )
    seen.update(item.key for item in real)
    streams = {"vocabulary": maker.vocabulary, "spans": maker.spans, "augmented": maker.augmented}
    # What real text cannot fill is shared among the rest, and a stream that runs dry passes its share on.
    left = budget - (plan.words["real"] if all_in else quota)
    for name in [name for name in streams if shares[name]]:
        quota = int(left * shares[name] / sum(shares.values()))
        plan.words[name], dry = _draw(
            streams[name](Random(f"{seed} {name}")), quota, material.shape, seen, plan.rows
        )
        left -= plan.words[name] if dry else quota
        del shares[name]
    Random(seed).shuffle(plan.rows)
    return plan


def _first(rows: list[Real], words: int) -> list[Real]:
    for index, item in enumerate(rows):
        if (words := words - item.words) < 0:
            return rows[:index]
    return rows


def _draw(
    stream: Iterator[Row], quota: int, shape: Shape, seen: set[bytes], rows: list[Row]
) -> tuple[int, bool]:
    """Add new rows up to `quota` words. Gives the words added, and whether the stream ran dry."""
    taken = repeats = 0
    for row in stream:
        item = shape.measure(row)
        if item.key in seen or not item.words:
            if (repeats := repeats + 1) > _PATIENCE:
                break
        elif taken + len(item.words) > quota:
            return taken, False
        else:
            seen.add(item.key)
            rows.append(row)
            taken, repeats = taken + len(item.words), 0
    return taken, True
