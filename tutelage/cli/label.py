"""`tutelage label`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from tutelage.cli.table_options import Encoding, PairColumn, Sheet, TaskOption, TextColumn, table_options
from tutelage.cli.teacher_options import (
    ApiKey,
    BatchSize,
    CaFile,
    Concurrency,
    Teacher,
    TeacherDevice,
    TeacherMaxLength,
    TeacherPrecision,
    Wait,
)
from tutelage_core.errors import UsageError


def label(
    teacher: Teacher,
    inputs: Annotated[
        list[str],
        Option("--input", metavar="PATH", help="A file, folder, glob, hf:// path or -. Repeatable."),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The folder of Parquet parts.")],
    engine: Annotated[
        Literal["local", "ray"], Option(help="ray uses the cluster at RAY_ADDRESS, or else this machine.")
    ] = "local",
    actors: Annotated[
        int | None, Option(min=1, help="Ray actors. By default, as many as the cluster holds.")
    ] = None,
    threads: Annotated[
        int | None, Option(min=1, help="CPUs for each actor, or for a teacher given as MODEL.")
    ] = None,
    part_rows: Annotated[
        int, Option(min=1, max=1_000_000, help="Rows in a part. A stopped job repeats its unfinished parts.")
    ] = 4096,
    overwrite: Annotated[bool, Option("--overwrite", help="Discard the labels in --out first.")] = False,
    text_column: TextColumn = None,
    pair_column: PairColumn = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    task: TaskOption = None,
    revision: Annotated[
        str | None, Option("--teacher-revision", metavar="REV", help="A Hub model's branch, tag or commit.")
    ] = None,
    device: TeacherDevice = "auto",
    precision: TeacherPrecision = "auto",
    max_length: TeacherMaxLength = None,
    api_key: ApiKey = None,
    batch_size: BatchSize = None,
    concurrency: Concurrency = 8,
    wait: Wait = 600,
    ca_file: CaFile = None,
) -> None:
    """Label a corpus with a teacher, into Parquet parts.

    The same command resumes a job that was stopped. `distill --labeled DIR` trains from the result.
    """
    from tutelage.workflows.label import job
    from tutelage.workflows.label.local import open_local
    from tutelage.workflows.label.ray_pool import open_ray
    from tutelage.workflows.teacher import TeacherOptions

    if actors and engine != "ray":
        raise UsageError("--actors goes with --engine ray.")
    options = TeacherOptions(
        tuple(teacher or ()),
        api_key=api_key,
        max_length=max_length,
        batch_size=batch_size,
        concurrency=concurrency,
        wait=wait,
        ca_file=ca_file,
        device=device,
        precision=precision,
        revision=revision,
        threads=threads,
        task=task,
    )
    table = table_options(text_column, pair_column, None, sheet, encoding)
    labeller = partial(open_ray, options, actors) if engine == "ray" else partial(open_local, options)
    labeled, fresh_rows = job.label(job.LabelJob(inputs, out, table, part_rows, overwrite), labeller)
    print(f"{out} holds {labeled.rows:,} rows ({labeled.tokens:,} tokens); {fresh_rows:,} were labelled now.")
