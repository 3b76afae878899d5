"""Serve a teacher and train the students on this machine's GPU, with models that need no download."""

import gc
import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import numpy as np
import torch
import transformers

from tutelage.workflows.distill import distill
from tutelage.workflows.options import TeacherOptions
from tutelage.workflows.teacher import open_teacher
from tutelage_core.errors import TutelageError
from tutelage_core.tasks import Floats
from tutelage_services.engines.base import Encoded, Engine
from tutelage_services.engines.variants import candidates
from tutelage_services.preparation import parity
from tutelage_services.preparation.random_bert import ragged_requests, random_texts, save_random_bert
from tutelage_services.preparation.transformer import TransformerEngine
from tutelage_services.settings import EngineOptions
from tutelage_trainer.students.registry import STUDENTS

log = logging.getLogger("tutelage")

Backend = Literal["onnx", "torch"]

# Through HTTP: times the transformers loop, and share of the engine's own rate.
SPEEDUP_TARGET, SHARE_TARGET = 3.0, 0.8
_COMPARED_ROWS = 512
_MOST_RAGGED_REQUESTS = 100
STUDENT_STEPS, LEAST_ACCURACY = 40, 0.9


@dataclass(frozen=True)
class Measured:
    """Rates are rows a second."""

    precision: str
    gap: parity.Gap
    passed: bool
    engine_rate: float
    http_rate: float
    cold_seconds: list[float]  # of each ragged request, the first that the server got


@dataclass(frozen=True)
class GpuCheck:
    hardware: str
    loop_precision: str
    loop_rate: float
    backends: dict[Backend, Measured | TutelageError]
    students: dict[str, float | Exception]  # the accuracy on dev


@dataclass(frozen=True)
class _Trial:
    folder: Path
    device: Literal["cpu", "cuda"]
    texts: list[str]
    warm_up: list[str]  # other rows, which the server's cache cannot answer for `texts`
    ragged: list[list[str]]

    @property
    def compared(self) -> list[str]:
        return [*self.texts[:_COMPARED_ROWS], *(request[0] for request in self.ragged)]


def check_gpu(
    device: Literal["cpu", "cuda"], backends: Sequence[Backend], rows: int, *, small: bool
) -> GpuCheck:
    candidates(EngineOptions(device=device, backend="torch"))  # the loop to beat runs in torch
    transformers.utils.logging.disable_progress_bar()
    # cuDNN's attention would slow the loop with a plan for each new shape, and so flatter the teacher.
    torch.backends.cuda.enable_cudnn_sdp(False)
    ragged = ragged_requests(min(rows // 32 + 2, _MOST_RAGGED_REQUESTS), 2)
    with _scratch() as scratch:
        trial = _Trial(
            scratch / "bert", device, random_texts(rows, 0), random_texts(rows // 2 + 1, 1), ragged
        )
        save_random_bert(trial.folder, small=small)
        expected = _transformers_loop(trial, torch.float32)(trial.compared)
        half = device == "cuda"
        log.info("Timing the transformers loop.")
        _, loop_rate = _timed(_transformers_loop(trial, torch.float16 if half else torch.float32), trial)
        results: dict[Backend, Measured | TutelageError] = {}
        for backend in backends:
            try:
                results[backend] = _measure(trial, backend, expected)
            except TutelageError as error:
                results[backend] = error
        students = {name: _train(name, device, scratch / name) for name in STUDENTS}
    hardware = torch.cuda.get_device_name() if half else "the CPU"
    return GpuCheck(hardware, "fp16" if half else "fp32", loop_rate, results, students)


def _measure(trial: _Trial, backend: Backend, expected: Floats) -> Measured:
    log.info("Timing the %s engine, alone and through HTTP.", backend)
    engine_rate = _engine_rate(
        TransformerEngine(str(trial.folder), EngineOptions(trial.device, backend)), trial
    )
    gc.collect()
    torch.cuda.empty_cache()  # the server is another process, and needs the memory
    options = TeacherOptions(teacher=str(trial.folder), teacher_device=trial.device)
    with open_teacher(options, backend=backend) as teacher:
        cold_seconds, longest_rows = [], []
        for request in trial.ragged:
            started = time.perf_counter()
            longest_rows.append(teacher.logits(request)[:1])
            cold_seconds.append(time.perf_counter() - started)
        logits, http_rate = _timed(teacher.logits, trial)
        precision = teacher.info().precision
    gap = parity.gap(np.concatenate([logits[:_COMPARED_ROWS], *longest_rows]), expected)
    passed = gap.within(parity.allowance(expected, precision))
    return Measured(precision, gap, passed, engine_rate, http_rate, cold_seconds)


def _train(student: str, device: Literal["cpu", "cuda"], out: Path) -> float | Exception:
    """A whole run, to its exported bundle, on rows that name their own label among random words."""
    log.info("Training the %s student.", student)
    labels = ["yes", "no"] * 200
    rows = [
        {"text": f"{text[:19]} {label}", "label": label}
        for text, label in zip(random_texts(len(labels), 3), labels, strict=True)
    ]
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        run = distill(
            out=out, train=rows, student=student, steps=STUDENT_STEPS, learning_rate=0.02, device=device
        )
    except (TutelageError, RuntimeError) as error:
        return error
    finally:
        log.setLevel(level)
    return float(run.metrics["dev"]["accuracy"])


def _engine_rate(engine: Engine, trial: _Trial) -> float:
    """The engine at its best: rows already tokenised, and sorted into full batches."""
    batches: list[list[Encoded]] = [[]]
    for row in sorted(engine.encode(trial.texts), key=lambda row: len(row.ids)):
        if batches[-1] and (len(batches[-1]) + 1) * len(row.ids) > engine.description.token_budget:
            batches.append([])
        batches[-1].append(row)
    for _ in ("warm-up", "timed"):
        started = time.perf_counter()
        for batch in batches:
            engine.run(batch)
    return len(trial.texts) / (time.perf_counter() - started)


def _transformers_loop(trial: _Trial, dtype: torch.dtype) -> Callable[[list[str]], Floats]:
    """What a user would write: batches of 64 in arrival order, tokenising included."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(trial.folder)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(trial.folder, dtype=dtype)
    model.to(trial.device)
    longest = model.config.max_position_embeddings
    tokenize = partial(tokenizer, padding=True, truncation=True, max_length=longest, return_tensors="pt")

    @torch.inference_mode()
    def loop(texts: list[str]) -> Floats:
        batches = (texts[start : start + 64] for start in range(0, len(texts), 64))
        inputs = (tokenize(batch).to(trial.device) for batch in batches)
        return np.concatenate([model(**each).logits.float().cpu().numpy() for each in inputs])

    return loop


def _timed(label: Callable[[list[str]], Floats], trial: _Trial) -> tuple[Floats, float]:
    label(trial.warm_up)
    started = time.perf_counter()
    logits = label(trial.texts)
    return logits, len(logits) / (time.perf_counter() - started)


@contextmanager
def _scratch() -> Iterator[Path]:
    """A folder that is also the cache meanwhile, so that each check prepares afresh and leaves nothing."""
    before = os.environ.get("TUTELAGE_CACHE", "")
    with TemporaryDirectory(prefix="tutelage-", ignore_cleanup_errors=True) as folder:
        os.environ["TUTELAGE_CACHE"] = folder
        try:
            yield Path(folder)
        finally:
            os.environ["TUTELAGE_CACHE"] = before
