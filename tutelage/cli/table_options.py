"""The options of every command that reads a user's file."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from tutelage_core.errors import UsageError

if TYPE_CHECKING:
    from tutelage_core.tables import TableOptions

TextColumn = Annotated[
    list[str] | None,
    typer.Option(
        "--text-column",
        metavar="NAME",
        help="The text's column, by name or position. Repeat to join several.",
    ),
]
PairColumn = Annotated[
    str | None,
    typer.Option("--pair-column", metavar="NAME", help="The second text's column, for sentence pairs."),
]
LabelColumn = Annotated[
    str | None,
    typer.Option(
        "--label-column", metavar="NAME", help="The label's column; or A,B,C for one 0/1 column a label."
    ),
]
Sheet = Annotated[str | None, typer.Option("--sheet", metavar="NAME", help="The sheet of an xlsx workbook.")]
Encoding = Annotated[
    str | None,
    typer.Option(
        "--encoding",
        metavar="NAME",
        show_default=False,
        help="For text files that are not UTF-8, such as cp1252.",
    ),
]
LabelMap = Annotated[
    list[str] | None,
    typer.Option(
        "--label-map",
        metavar="FILE=MODEL,...",
        help="Which of the model's labels each of the file's labels means.",
    ),
]
TaskOption = Annotated[
    Literal["single_label", "multi_label", "regression"] | None,
    typer.Option("--task", help="Overrides the task that the model or the labels show."),
]


def table_options(
    text_columns: Sequence[str] | None = None,
    pair_column: str | None = None,
    label_column: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> "TableOptions":
    from tutelage_core.tables import TableOptions

    return TableOptions(tuple(text_columns or ()), pair_column, label_column, sheet, encoding or "utf-8-sig")


def parse_label_map(values: str | Sequence[str] | None) -> dict[str, str]:
    """`neg=NEGATIVE,pos=POSITIVE`, in one flag or several. A label may hold commas in a flag of its own."""
    label_map: dict[str, str] = {}
    for value in [values] if isinstance(values, str) else values or []:
        for entry in [value] if value.count("=") == 1 else re.findall(r"[^=]*=[^,]*|[^=]+", value):
            ours, _, theirs = (side.strip(", ") for side in entry.rpartition("="))
            if not (ours and theirs) or label_map.setdefault(ours, theirs) != theirs:
                raise UsageError(
                    f"--label-map {value!r} should name each of the file's labels once, as in "
                    "--label-map neg=NEGATIVE,pos=POSITIVE."
                )
    return label_map
