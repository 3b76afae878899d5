"""The command line. A command parses its options, calls one workflow and prints.

Command modules import their workflow inside the function, so that `--help` stays quick.
"""

import logging
import os
import sys

import typer

from tutelage.cli import cache, check_gpu, demo, distill, evaluate, finetune, label, predict, serve
from tutelage.extras import explain_missing_extra
from tutelage_core.errors import TutelageError

app = typer.Typer(
    help="Turn a slow transformer text classifier into a tiny, fast one.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    demo.demo,
    serve.serve,
    distill.distill,
    predict.predict,
    evaluate.evaluate,
    label.label,
    finetune.finetune,
    check_gpu.check_gpu,
):
    app.command()(command)
app.add_typer(cache.app, name="cache")

_NEED_TORCH = {"demo", "distill", "finetune", "check-gpu"}


class _StderrHandler(logging.Handler):
    """Writes to whatever `sys.stderr` is now, which a progress bar replaces while it shows."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.capitalize()}: " if record.levelno >= logging.WARNING else ""
        print(prefix + self.format(record), file=sys.stderr, flush=True)


def main() -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    log = logging.getLogger("tutelage")
    log.addHandler(_StderrHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        with explain_missing_extra("cpu" if _NEED_TORCH.intersection(sys.argv[1:2]) else "student"):
            app(prog_name="tutelage")
    except TutelageError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
