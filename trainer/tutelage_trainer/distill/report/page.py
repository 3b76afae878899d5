"""Fills the template."""

from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from tutelage_core.storage import atomic
from tutelage_trainer.distill.report.sections import RunReport, Sections


def write_report(path: Path, run: RunReport) -> None:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string(files(__package__).joinpath("report.html.jinja").read_text("utf-8"))
    page = template.render(run=run, sections=Sections(run))
    with atomic(path) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="replace")
