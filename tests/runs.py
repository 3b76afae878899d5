"""Small real runs, for tests that need a student."""

from types import SimpleNamespace

import pytest

from tests.tiny_models import muddled_reviews, reviews

QUICK = {"steps": 120, "width": 16, "learning_rate": 0.02, "evaluate_every": 40, "baseline": False}
QUICK |= {"folds": 0, "word_vectors": "none", "assistant": "none"}


def write_rows(path, rows, header=("text", "label")):
    path.write_text("".join("\t".join(map(str, row)) + "\n" for row in [header, *rows]), encoding="utf-8")
    return path


def command(*arguments, exit_code=0):
    """Run the command line in this process. Its errors are raised."""
    from typer.testing import CliRunner

    from tutelage.cli import app

    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def train_student(folder, rows=None, **settings):
    """A run folder with a gold-only student. A row is (text, label), (text, pair, label) or a dict."""
    from tutelage import distill

    rows = reviews(300, 1) if rows is None else rows
    names = ["text", "label"] if len(rows[0]) == 2 else ["text", "text_pair", "label"]
    records = [row if isinstance(row, dict) else dict(zip(names, row, strict=True)) for row in rows]
    return distill(out=folder, train=records, **QUICK | settings).out


@pytest.fixture(scope="session")
def review_files(tmp_path_factory):
    """The paths of train, dev and unlabeled files in the tiny teacher's language."""
    folder = tmp_path_factory.mktemp("reviews")
    unlabeled = folder / "unlabeled.txt"
    unlabeled.write_text("".join(text + "\n" for text, _ in reviews(600, 13)), encoding="utf-8")
    return {
        "train": write_rows(folder / "train.tsv", reviews(60, 11)),
        "dev": write_rows(folder / "dev.tsv", reviews(100, 12)),
        "unlabeled": unlabeled,
    }


@pytest.fixture(scope="session")
def student_dir(tmp_path_factory, teacher_url, review_files):
    """The run folder of a `bow` distilled from the tiny teacher."""
    from tutelage import distill

    out = tmp_path_factory.mktemp("run") / "student-run"
    return distill(out=out, teacher=teacher_url, budget=8000, **review_files, **QUICK | {"steps": 300}).out


@pytest.fixture(scope="session")
def muddled(tmp_path_factory):
    """A `student` that is right on about 85% of rows, its `train` file, and more such rows as `data`."""
    from tutelage import distill

    folder = tmp_path_factory.mktemp("muddled")
    train = write_rows(folder / "train.tsv", muddled_reviews(1000, 1))
    student = distill(out=folder / "run", train=train, **QUICK).out
    return SimpleNamespace(
        student=student, train=train, data=write_rows(folder / "data.tsv", muddled_reviews(1500, 2))
    )


@pytest.fixture(scope="session")
def abstaining(muddled, tmp_path_factory):
    """The bundle of that student with a promise of 95% accuracy."""
    out = tmp_path_factory.mktemp("abstaining") / "student"
    command("threshold", muddled.student, "--data", muddled.data, "--accuracy", 0.95, "--out", out)
    return out
