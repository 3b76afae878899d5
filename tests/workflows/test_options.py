"""An option is declared once, and is the same as a flag, a setting and a keyword."""

import inspect
import pydoc

import pytest
import typer

from tests.runs import QUICK, write_rows
from tests.tiny_models import reviews
from tutelage import distill
from tutelage.cli import app
from tutelage_core.errors import DataError

COMMANDS = typer.main.get_command(app).commands


def flags(command):
    return {flag for parameter in COMMANDS[command].params for flag in parameter.opts}


def test_every_flag_of_distill_is_a_keyword_that_help_shows():
    keywords = inspect.signature(distill).parameters
    assert {flag[2:].replace("-", "_") for flag in flags("distill")} <= keywords.keys()
    assert keywords["budget"].default == 1_000_000
    assert "budget: The most words of text" in pydoc.render_doc(distill)


def test_a_teachers_flags_are_in_every_command_that_takes_one():
    with_teacher = [name for name in COMMANDS if "--teacher" in flags(name)]
    assert len(with_teacher) >= 4
    assert all({"--teacher-revision", "--teacher-device"} <= flags(name) for name in with_teacher)


@pytest.mark.parametrize("names", [["my data/a.txt"], ["my data/"], ["my data"], ["my data/*.txt"]])
def test_a_list_of_names_is_read_as_files(teacher_url, tmp_path, monkeypatch, names):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my data").mkdir()
    (tmp_path / "my data" / "a.txt").write_text("".join(f"{text}\n" for text, _ in reviews(50, 3)))
    write_rows(tmp_path / "my gold.tsv", reviews(20))
    options = QUICK | {"mix": "real=1", "steps": 20}
    result = distill(out="run", teacher=teacher_url, train=["my gold.tsv"], unlabeled=names, **options)
    assert result.metrics["teacher"]["rows"] > 60


@pytest.mark.parametrize("names", [["no such/a.txt"], ["corpus/"], ["a.txt", "corpus"]])
def test_a_mistyped_name_is_no_text(teacher_url, tmp_path, monkeypatch, names):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.txt").write_text("a fine film")
    with pytest.raises(DataError, match=names[-1]):
        distill(out="run", teacher=teacher_url, unlabeled=names)
