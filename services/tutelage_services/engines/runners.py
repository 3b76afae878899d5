"""A runner computes one batch on one backend. These wrappers decide which rows it sees together."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import numpy as np

from tutelage_core.errors import EngineError
from tutelage_services.engines.base import Encoded, Outputs

log = logging.getLogger("tutelage")

# Gives features whenever the model has them, and raises MemoryError for a batch that is too large.
Runner = Callable[[Sequence[Encoded]], Outputs]
# Which rows a model can compute together and still give each the logits that it gets alone.
Grouping = Literal["any", "equal_length", "alone"]

# Each thread reads all the weights, which pays from about this many tokens, and the slowest sets the pace.
_LEAST_SHARE, _EVENNESS = 128, 0.85


def grouped(runner: Runner, grouping: Grouping) -> Runner:
    if grouping == "any":
        return runner

    def run(rows: Sequence[Encoded]) -> Outputs:
        groups = defaultdict(list)
        for index, row in enumerate(rows):
            groups[len(row.ids) if grouping == "equal_length" else index].append(index)
        parts = list(groups.values())
        return join((runner([rows[index] for index in part]) for part in parts), parts)

    return run


def side_by_side(one_thread: Runner, all_threads: Runner, threads: int) -> Runner:
    """Give each thread rows of its own when a batch divides evenly; otherwise all work on each operator.

    Between its products int8 has many small operators that use one thread, and leave the others idle.
    """
    pool = ThreadPoolExecutor(threads, "tutelage-engine")

    def run(rows: Sequence[Encoded]) -> Outputs:
        parts: list[list[int]] = [[] for _ in range(threads)]
        loads = [0] * threads
        for index in sorted(range(len(rows)), key=lambda index: -len(rows[index].ids)):
            lightest = loads.index(min(loads))
            parts[lightest].append(index)
            loads[lightest] += len(rows[index].ids)
        if min(loads) < max(_LEAST_SHARE, _EVENNESS * max(loads)):
            return all_threads(rows)
        return join(pool.map(one_thread, [[rows[index] for index in part] for part in parts]), parts)

    return run


def splitting(runner: Runner) -> Runner:
    """Halve a batch that runs out of memory, for as long as it does."""

    def run(rows: Sequence[Encoded]) -> Outputs:
        try:
            return runner(rows)
        except MemoryError as error:
            if len(rows) == 1:
                raise EngineError(
                    f"Out of memory on one row of {len(rows[0].ids)} tokens. "
                    "Lower --max-length, or free some memory on the device."
                ) from error
        # Outside the handler, so that the failed attempt's tensors have been released.
        log.warning(
            "Out of memory on %d rows; splitting the batch. A lower --token-budget avoids this.", len(rows)
        )
        half = len(rows) // 2
        return join([run(rows[:half]), run(rows[half:])], [range(half), range(half, len(rows))])

    return run


def join(results: Iterable[Outputs], parts: Sequence[Sequence[int]]) -> Outputs:
    """Put the results of a batch's parts, each a list of row numbers, back in the batch's order."""
    order = np.argsort(np.concatenate(parts))
    logits, features = zip(*results, strict=True)
    return Outputs(
        np.concatenate(logits)[order], None if features[0] is None else np.concatenate(features)[order]
    )
