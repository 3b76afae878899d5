"""Labels parts with Ray Data: one task reads them on this node, and a pool of actors labels them.

Ray schedules, applies back-pressure, restarts a dead actor and repeats its part. The input and the
output stay on this node, so the cluster needs no shared disk.
"""

import logging
import os
from collections.abc import Generator, Iterator, Set
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from tutelage.workflows.label.corpus import Corpus
from tutelage.workflows.label.ray_actor import Actor, TeacherModel, describe, read_parts
from tutelage.workflows.label.ray_session import ray_session
from tutelage.workflows.options import TeacherOptions
from tutelage.workflows.teacher import engine_options, teacher_names, teacher_urls
from tutelage_core.data.labeled import Identity
from tutelage_core.errors import TutelageError, UsageError
from tutelage_services.settings import LLM_PREFIX, Precision

log = logging.getLogger("tutelage")

_CPUS_A_GPU = 4  # for the tokenizer


@dataclass(frozen=True)
class Pool:
    actors: int
    cpus: int  # for each actor
    gpus: int


def plan_pool(
    resources: dict[str, float], options: TeacherOptions, actors: int | None, threads: int | None = None
) -> Pool:
    """As many actors as the cluster holds: one a GPU if it has any, else one a CPU."""
    cpus, gpus = int(resources.get("CPU", 0)), int(resources.get("GPU", 0))
    on_gpu = options.teacher_device == "cuda" or (options.teacher_device == "auto" and gpus > 0)
    each = threads or (max(1, min(_CPUS_A_GPU, cpus // gpus)) if on_gpu and gpus else 1)
    room = min(gpus, cpus // each) if on_gpu else cpus // each
    if actors and os.environ.get("RAY_ADDRESS"):
        if actors > room:
            log.warning(
                "The cluster has room for %d of the %d actors. The rest wait for it to grow.", room, actors
            )
        return Pool(actors, each, int(on_gpu))
    if room < (actors or 1):
        raise UsageError(
            f"Ray has {cpus} CPUs and {gpus} GPUs, too few for {actors or 1} actor(s) with {each} CPU(s) and "
            f"{int(on_gpu)} GPU each. Change --actors, --threads or --teacher-device."
        )
    return Pool(actors or room, each, int(on_gpu))


class RayLabeller:
    def __init__(self, options: TeacherOptions, actors: int | None, threads: int | None) -> None:
        import ray

        self._pool = pool = plan_pool(ray.cluster_resources(), options, actors, threads)
        name = teacher_names(options)[0]
        folder = Path(name).expanduser()
        engine = replace(engine_options(options), device="cuda" if pool.gpus else "cpu", threads=pool.cpus)
        model = TeacherModel(str(folder.absolute()) if folder.exists() else name, engine)
        log.info("Starting the teacher %s on Ray. A node's first start prepares it.", name)
        # On an actor's hardware, which this node may lack. `max_calls` frees the memory afterwards.
        probe = ray.remote(num_cpus=pool.cpus, num_gpus=pool.gpus, max_calls=1)(describe)
        with _our_errors():
            found = ray.get(probe.remote(model))
        most = min(options.teacher_max_length or found.max_tokens, found.max_tokens)
        self.teacher = Identity(found.task, found.fingerprint, most)
        # Nodes may differ in what `auto` or a branch name means to them.
        pinned = replace(engine, precision=cast(Precision, found.precision), revision=found.revision)
        self._model = replace(model, options=pinned)

    def label(self, corpus: Corpus, wanted: Set[int], teacher: Identity) -> Generator[tuple[int, bytes]]:
        import ray.data

        pool = replace(self._pool, actors=min(self._pool.actors, len(wanted)))
        log.info("Using %d actor(s), each with %d CPU(s) and %d GPU.", pool.actors, pool.cpus, pool.gpus)
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)  # we show progress and errors ourselves
        here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
        start = ray.data.from_items([0])
        start.context.target_max_block_size = 1  # so that no parts are joined: each is a unit of work
        start.context.enable_progress_bars = False
        start.context.raise_original_map_exception = True
        # The reader takes no CPU from the actors, and runs on a head node that offers none.
        parts = start.map_batches(read_parts, fn_args=(corpus, wanted), num_cpus=0, label_selector=here)
        files = parts.map_batches(
            Actor,
            fn_constructor_args=(self._model, teacher),
            batch_size=None,
            # A GPU is quick enough to miss the wait for its next part; a CPU had better not hoard one.
            compute=ray.data.ActorPoolStrategy(size=pool.actors, max_tasks_in_flight_per_actor=1 + pool.gpus),
            num_cpus=pool.cpus,
            num_gpus=pool.gpus,
        )
        with _our_errors():
            for batch in files.iter_batches(batch_size=None, prefetch_batches=0):
                yield from zip(batch["number"].tolist(), batch["file"], strict=True)


@contextmanager
def open_ray(
    options: TeacherOptions, actors: int | None = None, threads: int | None = None
) -> Iterator[RayLabeller]:
    if teacher_urls(teacher_names(options)):
        raise UsageError(
            "--engine ray loads the model in each actor, so --teacher must be a Hub id or a folder. "
            "For a served teacher, leave --engine out."
        )
    if teacher_names(options)[0].startswith(LLM_PREFIX):
        raise UsageError(
            "An LLM runs behind its API, not on Ray. Leave --engine out, and set --llm-concurrency."
        )
    with ray_session():
        yield RayLabeller(options, actors, threads)


@contextmanager
def _our_errors() -> Iterator[None]:
    """Ray puts a worker's traceback into the message of its error."""
    from ray.exceptions import RayError

    try:
        yield
    except RayError as error:
        if isinstance(cause := getattr(error, "cause", None), TutelageError):
            raise cause from None
        raise TutelageError(f"Ray failed. The same command resumes the job.\n{error}") from error
