"""From lessons to a trained network: its vocabulary, its schedule, and the loop."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import torch

from tutelage_core.errors import UsageError
from tutelage_core.gold import Gold
from tutelage_core.metrics import metric
from tutelage_core.runtime import usable_cores
from tutelage_core.student.featuriser import Featuriser, Ids, pad
from tutelage_core.tables import Row
from tutelage_core.tasks import Floats, Task
from tutelage_trainer.batches import Batches, pack_rows
from tutelage_trainer.growth import grow
from tutelage_trainer.lessons import GoldLessons, Lessons, gold_rows
from tutelage_trainer.loop import Saver, Schedule, Stream, train
from tutelage_trainer.model import Model
from tutelage_trainer.objective import class_weights, gold_objective, teacher_objective
from tutelage_trainer.settings import Settings
from tutelage_trainer.students import find_student
from tutelage_trainer.students.base import Recipe
from tutelage_trainer.students.network import Network
from tutelage_trainer.students.table import Table
from tutelage_trainer.vocabulary import choose_vocabulary

_EVALUATIONS = 20
_FEWEST_BATCHES = 200
_ENOUGH_BATCHES = 1000  # a small set is passed over more often, up to `_MOST_PASSES`, to reach this many
_MOST_PASSES = 10
_SMALLEST_BATCH = 16
_MANY_LABELS = 16
_WIDTH_FOR_MANY_LABELS = 128
_LEAST_GOLD_WEIGHT = 0.1
_GOLD_WEIGHT_OVER_A_WEAK_TEACHER = 4.0


@dataclass(frozen=True)
class Machine:
    """Where a run trains. A resumed run may change it."""

    device: str = "auto"
    threads: int | None = None
    checkpoint_seconds: float = 30

    def torch_device(self) -> torch.device:
        if self.device not in ("auto", "cpu", "cuda") or (self.threads is not None and self.threads < 1):
            raise UsageError("The device must be auto, cpu or cuda, and threads 1 or more.")
        if self.device == "cuda" and not torch.cuda.is_available():
            raise UsageError(
                "torch finds no CUDA device. Install a CUDA build of torch, or use --device cpu."
            )
        return torch.device("cuda" if self.device != "cpu" and torch.cuda.is_available() else "cpu")


@dataclass(frozen=True)
class Course:
    """What a student learns from, and what it is judged on."""

    task: Task
    gold: Gold | None
    transfer: Lessons | None
    dev: Gold
    metric: str
    max_length: int
    feature_width: int | None = None  # of the teacher's vectors, when the lessons have them
    vocabulary: Sequence[str] | None = None  # the user's own, taken as it is
    start: Model | None = None
    weak_teacher: bool = False  # the student on gold alone beats it
    dev_logits: Floats | None = None  # the teacher's


class Fitted(NamedTuple):
    model: Model
    history: list[dict[str, float]]


def fit(
    course: Course, settings: Settings, machine: Machine, title: str, saver: Saver | None = None
) -> Fitted:
    with _seeded(settings.seed, machine):
        model = _new_model(course, settings)
        model.network.to(machine.torch_device())
        streams, schedule = _plan_steps(course, settings, model, machine, title)
        dev = pack_rows(model.featuriser, gold_rows(course.dev))

        def score() -> float:
            return metric(course.metric, course.task, model.logits(dev), course.dev.targets)

        history = train(model.network, streams, schedule, score, saver)
    model.network.cpu()
    return Fitted(model, history)


def recipe_for(settings: Settings, task: Task) -> Recipe:
    recipe = find_student(settings.student).recipe
    if len(task.labels) > _MANY_LABELS:
        recipe = replace(recipe, width=max(recipe.width, _WIDTH_FOR_MANY_LABELS))
    given = {each.name: getattr(settings, each.name) for each in fields(Recipe)}
    return replace(recipe, **{name: value for name, value in given.items() if value is not None})


def batch_size(settings: Settings, rows: int) -> int:
    return settings.batch_size or min(
        find_student(settings.student).recipe.batch_size, max(_SMALLEST_BATCH, rows // 100)
    )


@contextmanager
def _seeded(seed: int, machine: Machine) -> Iterator[None]:
    """Leave the caller's random state and threads as they were."""
    threads = torch.get_num_threads()
    # Half the cores, since a local teacher needs the rest, and few, since the layers are small.
    torch.set_num_threads(machine.threads or min(max(usable_cores() // 2, 1), 4))
    try:
        with torch.random.fork_rng([0] if machine.torch_device().type == "cuda" else []):
            torch.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(threads)


def _new_model(course: Course, settings: Settings) -> Model:
    def pieces() -> Iterator[Sequence[Row]]:
        for lessons in (course.gold and GoldLessons(course.gold), course.transfer):
            if lessons:
                yield from map(lessons.rows, range(lessons.pieces))

    def batches() -> Iterator[Ids]:
        for side in (side for rows in pieces() for side in pack_rows(featuriser, rows)):
            yield from (pad(side[start : start + 512]) for start in range(0, len(side), 512))

    recipe = recipe_for(settings, course.task)
    texts = (text for rows in pieces() for row in rows for text in row[:2] if text)
    known = course.start.featuriser.vocabulary if course.start else ()
    vocabulary = course.vocabulary or choose_vocabulary(texts, settings, known)
    featuriser = Featuriser(vocabulary, course.max_length, settings.split)
    network = Network(
        find_student(settings.student)(len(vocabulary), recipe.width, recipe.dropout), course.task
    )
    model = Model(network, featuriser, course.task, settings.student, recipe.width)
    network.start_at_mean(course.task, (course.gold or course.dev).targets, course.dev_logits)
    if course.start:
        grow(course.start, model)
    network.encoder.learn_features(batches(), settings.min_count)
    for table in network.modules():
        if isinstance(table, Table):
            table.sparse = settings.sparse
    return model


def _gold_share(course: Course, settings: Settings, size: int) -> tuple[int, float]:
    """The rows in a gold batch, and the weight of its loss.

    Both follow gold's share of the rows, so that a small gold set is not learnt by heart.
    """
    if not (course.gold and course.transfer):
        return size, 1.0
    share = min(len(course.gold) / course.transfer.size, 1.0)
    rows, weight = min(max(int(size * share), _SMALLEST_BATCH // 2), size), max(share, _LEAST_GOLD_WEIGHT)
    if course.weak_teacher:
        rows, weight = size, _GOLD_WEIGHT_OVER_A_WEAK_TEACHER
    return settings.gold_batch_size or rows, weight if settings.gold_weight is None else settings.gold_weight


def _plan_steps(
    course: Course, settings: Settings, model: Model, machine: Machine, title: str
) -> tuple[list[Stream], Schedule]:
    def batches(lessons: Lessons, size: int) -> Batches:
        return Batches(lessons, model.featuriser, size, settings.seed, settings.group_by_length)

    recipe = recipe_for(settings, course.task)
    gold = GoldLessons(course.gold) if course.gold else None
    main = course.transfer or gold
    assert main is not None
    size = batch_size(settings, main.size)
    weights = class_weights(course.task, settings, course.gold.targets if course.gold else None)
    gold_turns, teacher_turns = map(int, settings.interleave.split(":")) if course.transfer else (1, 0)

    streams = []
    if gold and gold_turns:
        gold_size, weight = _gold_share(course, settings, size)
        if weight:
            objective = gold_objective(course.task, model.network, weights, weight)
            streams.append(Stream(batches(gold, gold_size), objective, gold_turns))
    if course.transfer:
        objective = teacher_objective(course.task, settings, model.network, weights, course.feature_width)
        streams.append(Stream(batches(course.transfer, size), objective, teacher_turns))

    a_pass = math.ceil(main.size / size)
    wanted = recipe.passes * a_pass
    if settings.passes is None:
        wanted = max(wanted, min(_ENOUGH_BATCHES, _MOST_PASSES * a_pass), _FEWEST_BATCHES)
    steps_a_batch = sum(stream.turns for stream in streams) / streams[-1].turns
    steps = settings.steps or math.ceil(wanted * steps_a_batch)
    stages = (
        {f"{title}, first pass": min(math.ceil(a_pass * steps_a_batch), steps)} if course.transfer else {}
    )
    every = settings.evaluate_every or math.ceil(steps / _EVALUATIONS)
    return streams, Schedule(
        stages | {title: steps},
        recipe.learning_rate,
        settings.warmup,
        settings.clip,
        every,
        machine.checkpoint_seconds,
    )
