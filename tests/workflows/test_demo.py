"""`tutelage demo` and its data."""

from collections import Counter

from typer.testing import CliRunner

from tutelage import Student
from tutelage.cli import app
from tutelage.workflows.demo import EXAMPLE_DATA, NEW_TEXTS
from tutelage_core.data.rows import row_digest
from tutelage_core.tables import read_records, read_texts


def test_the_example_data_is_balanced_and_shares_no_row():
    for name in ("train.tsv", "dev.tsv"):
        labels = Counter(record.label for record in read_records(EXAMPLE_DATA / name, labels=True))
        assert labels == {"negative": 100, "positive": 100}
    files = [EXAMPLE_DATA / name for name in ("train.tsv", "dev.tsv", "unlabeled.txt")]
    texts = [*NEW_TEXTS, *(row.text for row in read_texts(files))]
    assert len(set(map(row_digest, texts))) == len(texts) > 1000


def test_the_demo_prints_the_table_and_the_students_predictions(teacher_url, tmp_path):
    arguments = ["demo", "--teacher", teacher_url, "--budget", "4000", "--out", str(tmp_path)]
    arguments += ["--word-vectors", "none"]
    printed = CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
    assert "teacher" in printed and "agreement" in printed.lower()
    for text, label in zip(NEW_TEXTS, Student.load(tmp_path).predict(NEW_TEXTS), strict=True):
        assert any(line.split()[:1] == [label] and line.endswith(text) for line in printed.splitlines())
