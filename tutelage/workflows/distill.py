"""Distil a student: gather the options, reach the teacher, and hand both to the trainer."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from tutelage.workflows.config import make_settings, read_config
from tutelage.workflows.teacher import TeacherOptions, open_teacher
from tutelage_core.errors import UsageError
from tutelage_core.labeled import LabeledSet
from tutelage_core.student.bundle import open_bundle
from tutelage_core.tables import ErnieFolder, Source, TableOptions
from tutelage_proto.blocking import TeacherClient
from tutelage_trainer.fit import Machine
from tutelage_trainer.inputs import Inputs
from tutelage_trainer.results import DistillResult
from tutelage_trainer.run import Job, run
from tutelage_trainer.students import find_student

PathLike = str | os.PathLike[str]

# Our name for each field of TeacherOptions, where the student has a setting of that name too.
_TEACHER_OPTIONS = {name: name for name in ("api_key", "concurrency", "wait", "ca_file")} | {
    f"teacher_{name}": name for name in ("max_length", "batch_size", "device", "precision")
}
_FILE_NAME = re.compile(r"hf://.*|\S+\.(txt|tsv|csv|jsonl?|parquet|xlsx|gz)", re.IGNORECASE)


class Files(tuple[str, ...]):
    """Names that are certainly files, where a plain list of strings may be texts."""


def distill(
    *,
    out: PathLike,
    teacher: PathLike | Sequence[str] | TeacherClient | None = None,
    train: Source | None = None,
    dev: Source | None = None,
    unlabeled: Source | None = None,
    labeled: PathLike | None = None,
    data_dir: PathLike | None = None,
    vocabulary: PathLike | None = None,
    init_from: PathLike | None = None,
    label_map: Mapping[str, str] | None = None,
    config: PathLike | None = None,
    overwrite: bool = False,
    **options: Any,
) -> DistillResult:
    """Train a student into the run folder `out`, or resume the run that is there.

    Data is a path, a list of rows or a data frame; `unlabeled` may also be a list of paths.
    `options` are the other flags of `tutelage distill`, with underscores: `student="cnn", budget=100_000`.
    """
    options = {name: value for name, value in options.items() if value is not None}
    reach = {field: options.pop(name) for name, field in _TEACHER_OPTIONS.items() if name in options}
    machine = Machine(**_take(options, Machine))
    if columns := options.pop("text_column", None):
        options["text_columns"] = (columns,) if isinstance(columns, str) else tuple(columns)
    inputs = Inputs(
        train=train,
        dev=dev,
        unlabeled=_sources(unlabeled),
        labeled=LabeledSet(Path(labeled)) if labeled else None,
        vocabulary=Path(vocabulary) if vocabulary else None,
        start=open_bundle(Path(init_from)) if init_from else None,
        options=TableOptions(**_take(options, TableOptions)),
        label_map=label_map or {},
    )
    values = (read_config(config) if config else {}) | options
    if data_dir:
        inputs = _from_ernie_folder(ErnieFolder.find(data_dir), inputs, bool(teacher))
        values = {"split": "spaces"} | values
    if inputs.start:
        values = _continuing(inputs, values, Path(out))
    settings = make_settings(values)
    find_student(settings.student)
    machine.torch_device()
    _check_sources(inputs, bool(teacher))
    job = Job(Path(out), inputs, inputs.digests(), settings, machine, overwrite)

    if not teacher:
        return run(job, None)
    if isinstance(teacher, TeacherClient):
        return run(job, teacher)
    names = (os.fspath(teacher),) if isinstance(teacher, str | os.PathLike) else tuple(teacher)
    with open_teacher(TeacherOptions(names, task=settings.task, **reach)) as client:
        return run(job, client)


def _take(options: dict[str, Any], group: type[Machine | TableOptions]) -> dict[str, Any]:
    return {field.name: options.pop(field.name) for field in fields(group) if field.name in options}


def _sources(unlabeled: Source | None) -> list[Source]:
    def names_a_file(item: object) -> bool:
        return isinstance(item, os.PathLike) or (isinstance(item, str) and bool(_FILE_NAME.fullmatch(item)))

    if isinstance(unlabeled, Files) or (
        isinstance(unlabeled, list | tuple) and all(map(names_a_file, unlabeled))
    ):
        return list(unlabeled)
    return [] if unlabeled is None else [unlabeled]


def _from_ernie_folder(folder: ErnieFolder, inputs: Inputs, has_teacher: bool) -> Inputs:
    if inputs.train is not None or inputs.dev is not None or inputs.unlabeled:
        raise UsageError("--data-dir holds all the data. Leave out --train, --dev and --unlabeled.")
    return replace(
        inputs,
        train=folder.train,
        dev=folder.dev,
        unlabeled=[folder.unlabeled] if folder.unlabeled and has_teacher else [],
        vocabulary=inputs.vocabulary or (None if inputs.start else folder.vocabulary),
        options=replace(inputs.options, layout="ernie"),
    )


def _continuing(inputs: Inputs, values: dict[str, Any], out: Path) -> dict[str, Any]:
    """The settings that a continued student brings with it."""
    assert inputs.start
    if inputs.vocabulary:
        raise UsageError("--init-from keeps the student's own words. Leave out --vocabulary.")
    if inputs.start.path.resolve().is_relative_to(out.resolve()):
        raise UsageError(
            "--init-from names the student in --out, which this run would replace. Choose another --out."
        )
    kept = {name: getattr(inputs.start.manifest, name) for name in ("student", "width", "split")}
    for name, value in kept.items():
        if values.get(name) not in (None, value):
            raise UsageError(
                f"The student of --init-from has {name} {value}. Leave out --{name} {values[name]}."
            )
    return values | kept


def _check_sources(inputs: Inputs, has_teacher: bool) -> None:
    if inputs.labeled and (has_teacher or inputs.unlabeled):
        raise UsageError("--labeled takes the place of --teacher and --unlabeled. Give one or the other.")
    if inputs.unlabeled and not has_teacher:
        raise UsageError(
            "Unlabeled text needs a teacher to label it. Add --teacher, or leave out --unlabeled."
        )
    if inputs.train is None and not (has_teacher or inputs.labeled):
        raise UsageError("There is nothing to learn from. Give --train, --teacher or both.")
