"""Does pieces with Ray Data: one task lists them on this node, and a pool of actors works on them.

Ray schedules, applies back-pressure, restarts a dead actor and repeats its piece. One row of the Ray data
set is one whole piece, or its result, as bytes.
"""

import logging
import os
import pickle
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tutelage.workflows.corpus.workers import Done, Piece
from tutelage_core.errors import TutelageError, UsageError
from tutelage_core.options import Device

log = logging.getLogger("tutelage")

_CPUS_A_GPU = 4  # for the tokenizer

Block = dict[str, Any]


@dataclass(frozen=True)
class Pool:
    actors: int
    cpus: int  # for each actor
    gpus: int


def plan_pool(
    resources: dict[str, float], device: Device, actors: int | None, threads: int | None = None
) -> Pool:
    """As many actors as the cluster holds: one a GPU if it has any, else one a CPU."""
    cpus, gpus = int(resources.get("CPU", 0)), int(resources.get("GPU", 0))
    on_gpu = device == "cuda" or (device == "auto" and gpus > 0)
    each = threads or (max(1, min(_CPUS_A_GPU, cpus // gpus)) if on_gpu and gpus else 1)
    room = min(gpus, cpus // each) if on_gpu else cpus // each
    if actors and os.environ.get("RAY_ADDRESS"):
        if actors > room:
            log.warning(
                "The cluster has room for %d of the %d actors. The rest wait for it to grow.", room, actors
            )
        return Pool(actors, each, int(on_gpu))
    if room < (actors or 1):
        flags = "--actors, --threads or --teacher-device" if on_gpu else "--actors or --threads"
        raise UsageError(
            f"Ray has {cpus} CPUs and {gpus} GPUs, too few for {actors or 1} actor(s) with {each} CPU(s) and "
            f"{int(on_gpu)} GPU each. Change {flags}."
        )
    return Pool(actors or room, each, int(on_gpu))


class Actor:
    """`work` loads its model with the first piece: Ray keeps only the text of a constructor's error."""

    def __init__(self, work: Callable[[Any], Any]) -> None:
        self._work = work

    def __call__(self, block: Block) -> Block:
        return {"done": [pickle.dumps(self._work(pickle.loads(piece))) for piece in block["piece"]]}


def _list(_: Block, pieces: Callable[[], Iterable[Any]]) -> Iterator[Block]:
    for piece in pieces():
        yield {"piece": [pickle.dumps(piece)]}


def on_ray(
    work: Callable[[Piece], Done], pieces: Callable[[], Iterable[Piece]], count: int, pool: Pool
) -> Generator[Done]:
    """The results of `count` pieces, in any order. Each actor keeps one copy of `work`."""
    import ray.data

    actors = min(pool.actors, count)
    log.info("Using %d actor(s), each with %d CPU(s) and %d GPU.", actors, pool.cpus, pool.gpus)
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)  # we show progress and errors ourselves
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    start = ray.data.from_items([0])
    start.context.target_max_block_size = 1  # so that no pieces are joined: each is a unit of work
    start.context.enable_progress_bars = False
    start.context.raise_original_map_exception = True
    # The reader takes no CPU from the actors, and runs on a head node that offers none.
    listed = start.map_batches(_list, fn_args=(pieces,), num_cpus=0, label_selector=here)
    results = listed.map_batches(
        Actor,
        fn_constructor_args=(work,),
        batch_size=None,
        # A GPU is quick enough to miss the wait for its next piece; a CPU had better not hoard one.
        compute=ray.data.ActorPoolStrategy(size=actors, max_tasks_in_flight_per_actor=1 + pool.gpus),
        num_cpus=pool.cpus,
        num_gpus=pool.gpus,
    )
    with our_errors():
        for block in results.iter_batches(batch_size=None, prefetch_batches=0):
            yield from map(pickle.loads, block["done"])


@contextmanager
def our_errors() -> Iterator[None]:
    """Ray puts a worker's traceback into the message of its error."""
    from ray.exceptions import RayError

    try:
        yield
    except RayError as error:
        if isinstance(cause := getattr(error, "cause", None), TutelageError):
            raise cause from None
        raise TutelageError(f"Ray failed. The same command resumes the job.\n{error}") from error
