"""Fills a template."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from tutelage_core.storage import atomic
from tutelage_trainer.distill.report.sections import RunReport, Sections


def write_report(path: Path, run: RunReport) -> None:
    write_page(path, "report", run=run, sections=Sections(run))


def write_page(path: Path, template: str, **values: Any) -> None:
    environment = Environment(
        loader=PackageLoader(__package__, ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template(f"{template}.html.jinja").render(**values)
    with atomic(path) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="replace")
