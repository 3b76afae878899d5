"""`tutelage predict`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from tutelage.cli.flags import flags
from tutelage_core.options import build
from tutelage_core.tables import TableOptions


@flags(TableOptions, without=["label_column", "label_values"])
def predict(
    student: Annotated[
        str, typer.Argument(metavar="STUDENT", help="A bundle, or the run folder that holds one.")
    ],
    file: Annotated[
        str, typer.Argument(metavar="[FILE]", help="A file, glob, folder or hf:// path; - is standard input.")
    ] = "-",
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Write a .jsonl, .csv, .xlsx or .parquet file, not standard output."
        ),
    ] = None,
    format: Annotated[
        Literal["jsonl", "csv", "xlsx", "parquet"] | None,
        typer.Option(help="Overrides the extension of --out."),
    ] = None,
    keep: Annotated[
        bool, typer.Option("--keep", help="Keep the input's columns beside each prediction.")
    ] = False,
    top_k: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Give only the N highest scores.")
    ] = None,
    threads: Annotated[int, typer.Option(min=1, metavar="N", help="Threads for the model.")] = 1,
    **given: Any,
) -> None:
    """Label each row of a file with a student, as JSON Lines, CSV, xlsx or Parquet."""
    from tutelage.workflows import predict as workflow

    table = build(TableOptions, given)
    workflow.predict(student, file, workflow.PredictOptions(table, out, format, keep, top_k, threads))
