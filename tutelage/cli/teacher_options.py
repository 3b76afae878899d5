"""Options of every command that reaches a teacher. Their defaults are those of `TeacherOptions`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

Teacher = Annotated[
    list[str] | None,
    Option(
        "--teacher",
        metavar="URL|MODEL",
        help="A served teacher's URL (repeat it for replicas), or a model to serve for this command.",
    ),
]
ApiKey = Annotated[
    str | None,
    Option("--api-key", envvar="TUTELAGE_API_KEY", metavar="KEY", help="The teacher's bearer key."),
]
TeacherMaxLength = Annotated[
    int | None, Option("--teacher-max-length", min=1, help="Cut the teacher's rows to this many tokens.")
]
BatchSize = Annotated[
    int | None,
    Option(
        "--teacher-batch-size", min=1, help="Rows in one request; by default 64, or 512 to a GPU teacher."
    ),
]
Concurrency = Annotated[int, Option("--concurrency", min=1, help="Requests to the teacher in flight.")]
Wait = Annotated[
    float, Option("--wait", min=0, metavar="SECONDS", help="How long to wait for a teacher that is down.")
]
CaFile = Annotated[
    Path | None, Option("--ca-file", help="PEM certificate of the authority behind the teacher's TLS.")
]
TeacherDevice = Annotated[
    Literal["auto", "cpu", "cuda"], Option("--teacher-device", help="Where a teacher given as MODEL runs.")
]
TeacherPrecision = Annotated[
    Literal["auto", "fp32", "fp16", "bf16", "int8"],
    Option("--teacher-precision", help="The precision of a teacher given as MODEL."),
]
