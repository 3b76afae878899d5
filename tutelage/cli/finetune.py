"""`tutelage finetune`: from a labelled file to a teacher."""

import shlex
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from tutelage.cli.table_options import (
    Encoding,
    LabelColumn,
    PairColumn,
    Sheet,
    TaskOption,
    TextColumn,
    table_options,
)
from tutelage_trainer.finetune.settings import Compute, Device, Precision, Recipe


def finetune(
    base: Annotated[
        str, typer.Argument(metavar="BASE", help="A Hugging Face encoder: a Hub id or a folder.")
    ],
    train: Annotated[str, Option(metavar="FILE", help="Labelled rows.")],
    out: Annotated[Path, Option(metavar="DIR", help="The teacher's folder. The same command resumes it.")],
    dev: Annotated[
        str | None,
        Option(metavar="FILE", help="Rows to choose the best epoch on. [default: a slice of train]"),
    ] = None,
    epochs: Annotated[
        int | None, Option(help="Passes over the rows. [default: 3, more for few rows]")
    ] = None,
    learning_rate: Annotated[
        float | None, Option(help="The encoder's peak rate. [default: 5e-5 at width 768, 2e-4 at 384]")
    ] = None,
    batch_size: Annotated[int, Option(help="Rows a step.")] = Recipe.batch_size,
    max_length: Annotated[
        int | None, Option(help="Tokens kept of a row. [default: enough for 99% of rows, 128 to 512]")
    ] = None,
    max_rows: Annotated[int | None, Option(help="Train on a random sample of this many rows.")] = None,
    layers: Annotated[
        int | None, Option(help="Keep only this many lower layers: quicker to train and to serve.")
    ] = None,
    freeze_layers: Annotated[
        int, Option(help="Leave the embeddings and this many lower layers as they are: quicker to train.")
    ] = Recipe.freeze_layers,
    metric: Annotated[
        str | None, Option(metavar="NAME", help="What chooses the best epoch. [default: follows the task]")
    ] = None,
    seed: Annotated[int, Option(help="Fixes the training.")] = Recipe.seed,
    transfer_seed: Annotated[int, Option(help="Fixes the dev slice. Give distill the same one.")] = 0,
    revision: Annotated[str | None, Option(metavar="REV", help="BASE's branch, tag or commit.")] = None,
    device: Annotated[Device, Option(help="auto takes a GPU when there is one.")] = Compute.device,
    precision: Annotated[
        Precision, Option(help="auto mixes in 16 bits where the hardware is quicker for it.")
    ] = Compute.precision,
    threads: Annotated[int | None, Option(min=1, help="CPU threads. [default: the usable cores]")] = None,
    checkpoint_seconds: Annotated[
        float, Option(min=0, help="Time between checkpoints.")
    ] = Compute.checkpoint_seconds,
    task: TaskOption = None,
    text_column: TextColumn = None,
    pair_column: PairColumn = None,
    label_column: LabelColumn = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the earlier run in --out.")] = False,
) -> None:
    """Fine-tune an encoder on your labels, to make a teacher."""
    from tutelage.workflows import finetune as workflow

    recipe = Recipe(
        base=base,
        revision=revision,
        epochs=epochs,
        learning_rate=learning_rate,
        batch_size=batch_size,
        max_length=max_length,
        max_rows=max_rows,
        layers=layers,
        freeze_layers=freeze_layers,
        metric=metric,
        seed=seed,
    )
    table = table_options(text_column, pair_column, label_column, sheet, encoding)
    files = workflow.LabelledFiles(train, dev, table, task, transfer_seed)
    compute = Compute(device, precision, threads, checkpoint_seconds)
    metrics = workflow.finetune(recipe, files, out, compute, overwrite=overwrite)

    name, epoch = metrics["settings"]["metric"], metrics["best_epoch"]
    print(f"Teacher in {out}: dev {name} {metrics['dev'][name]:.4f}, from epoch {epoch}.")
    reading = [("--text-column", column) for column in text_column or ()] + [
        ("--dev", dev),
        ("--pair-column", pair_column),
        ("--label-column", label_column),
        ("--sheet", sheet),
        ("--encoding", encoding),
        ("--transfer-seed", transfer_seed),
    ]
    flags = [str(word) for flag in reading if flag[1] for word in flag]
    command = [
        "tutelage",
        "distill",
        "--teacher",
        str(out),
        "--train",
        train,
        *flags,
        "--out",
        "runs/student",
    ]
    print(f"Next: {shlex.join(command)}")
