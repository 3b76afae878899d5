"""`tutelage distill`. A setting that is left out is None here, so that a config file can give it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from tutelage.cli import table_options as tables
from tutelage.cli import teacher_options as teachers
from tutelage_core.errors import UsageError

if TYPE_CHECKING:
    from tutelage_trainer.results import DistillResult


def _file(help: str) -> Any:
    return Option(metavar="FILE", help=help)


def distill(
    out: Annotated[Path, Option(metavar="DIR", help="The run folder. The same command resumes it.")],
    teacher: teachers.Teacher = None,
    train: Annotated[str | None, _file("Gold rows: texts with their labels.")] = None,
    dev: Annotated[
        str | None, _file("Gold rows that judge the student. Default: a slice of --train.")
    ] = None,
    unlabeled: Annotated[list[str] | None, _file("Text for the teacher to label. May be repeated.")] = None,
    labeled: Annotated[
        Path | None, Option(metavar="DIR", help="Output of `label`, in place of a teacher.")
    ] = None,
    data_dir: Annotated[Path | None, Option(metavar="DIR", help="A data folder in ERNIE's layout.")] = None,
    student: Annotated[str | None, Option(metavar="bow|ngram|cnn|gru", help="Default: bow.")] = None,
    budget: Annotated[
        int | None, Option(metavar="WORDS", help="Words in the transfer set. Default: 1000000.")
    ] = None,
    mix: Annotated[
        str | None,
        Option(
            metavar="NAME=WEIGHT,...",
            help="Weights of real, augmented, spans and vocabulary; one left out is 0.",
        ),
    ] = None,
    seed: Annotated[int | None, Option(help="Fixes the training.")] = None,
    transfer_seed: Annotated[int | None, Option(help="Fixes the transfer set and the dev slice.")] = None,
    max_length: Annotated[
        int | None, Option(help="Words of a text that the student reads. Default: by the data.")
    ] = None,
    config: Annotated[str | None, _file("Settings as TOML or JSON, or `ernie`. Flags override it.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the run in --out.")] = False,
    init_from: Annotated[
        Path | None, Option(metavar="STUDENT", help="Continue this student on new data.")
    ] = None,
    vocabulary: Annotated[Path | None, _file("A vocab.txt to use as the student's words.")] = None,
    loss: Annotated[
        Literal["soft_label", "kl", "l2", "dkd", "hard"] | None, Option(help="For the teacher's batches.")
    ] = None,
    temperature: Annotated[float | None, Option(help="Softens both sides of soft_label, kl and dkd.")] = None,
    gold_weight: Annotated[
        float | None, Option(help="Of a gold batch's loss, against the teacher's 1.")
    ] = None,
    feature_weight: Annotated[
        float | None, Option(help="Of an l2 term on the teacher's pooled vector.")
    ] = None,
    class_weights: Annotated[
        str | None, Option(metavar="balanced|LABEL=WEIGHT,...", help="Favour rare classes.")
    ] = None,
    metric: Annotated[
        str | None, Option(metavar="NAME", help="Picks the best step on dev: accuracy, macro_f1, ...")
    ] = None,
    interleave: Annotated[
        str | None, Option(metavar="GOLD:TEACHER", help="Batches in turn. Default: 1:1.")
    ] = None,
    passes: Annotated[
        float | None, Option(help="Over the transfer set, or over gold when it is alone.")
    ] = None,
    steps: Annotated[int | None, Option(help="Batches of both kinds, in place of --passes.")] = None,
    batch_size: Annotated[int | None, Option(help="Rows in a training batch.")] = None,
    learning_rate: Annotated[float | None, Option(help="At its peak.")] = None,
    width: Annotated[int | None, Option(help="Of the student's embeddings.")] = None,
    baseline: Annotated[
        bool | None, Option("--baseline/--no-baseline", help="Also train on gold alone, to compare.")
    ] = None,
    device: Annotated[Literal["auto", "cpu", "cuda"], Option(help="Where the student trains.")] = "auto",
    threads: Annotated[
        int | None, Option(min=1, help="For training. Default: half the cores, at most 4.")
    ] = None,
    checkpoint_seconds: Annotated[
        float | None, Option(min=0, help="Between checkpoints. Default: 30.")
    ] = None,
    task: tables.TaskOption = None,
    text_column: tables.TextColumn = None,
    pair_column: tables.PairColumn = None,
    label_column: tables.LabelColumn = None,
    label_map: tables.LabelMap = None,
    sheet: tables.Sheet = None,
    encoding: tables.Encoding = None,
    api_key: teachers.ApiKey = None,
    teacher_max_length: teachers.TeacherMaxLength = None,
    teacher_batch_size: teachers.BatchSize = None,
    concurrency: teachers.Concurrency = 8,
    wait: teachers.Wait = 600,
    ca_file: teachers.CaFile = None,
    teacher_device: teachers.TeacherDevice = "auto",
    teacher_precision: teachers.TeacherPrecision = "auto",
) -> None:
    """Train a small student from gold labels, a teacher, or both."""
    options = dict(locals())
    from tutelage.workflows import distill as workflow

    options["unlabeled"] = workflow.Files(unlabeled or ())
    options["label_map"] = tables.parse_label_map(label_map)
    if mix:
        options["mix"] = _weights("--mix", mix)
    if class_weights and class_weights != "balanced":
        options["class_weights"] = _weights("--class-weights", class_weights)
    print_summary(workflow.distill(**options))


def print_summary(result: "DistillResult") -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    from tutelage_trainer.summary import table

    rows = table(result.metrics)
    columns = (Column(name, justify="left" if name == "model" else "right") for name in rows[0])
    grid = Table(*columns, box=box.SIMPLE_HEAD)
    for row in rows:
        grid.add_row(*row.values())
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(grid)
    for note in result.metrics["notes"]:
        console.print(note, soft_wrap=True)


def _weights(flag: str, text: str) -> dict[str, float]:
    try:
        entries = (entry.rpartition("=") for entry in text.split(","))
        return {name.strip(): float(weight) for name, _, weight in entries}
    except ValueError:
        raise UsageError(f"{flag} takes names with weights, such as a=2,b=0.5, not {text!r}.") from None
