"""A table in any format and dialect gives the same rows to every command."""

import csv
import json
import random
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
from typer.testing import CliRunner
from xopen import xopen

from tests.fake_engine import FakeEngine
from tests.runs import QUICK
from tests.servers import serve_engine
from tutelage import Student, distill
from tutelage.cli import app
from tutelage_core.data.gold import load_gold
from tutelage_core.tables import TableOptions
from tutelage_core.tables.writing import output_format, write_rows

STUDENT = Path(__file__).parents[1] / "frozen" / "bundles-v1" / "bow"
WORDS = [
    "good",
    "bad",
    "café",
    "text",
    "NA",
    "007",
    "a,b",
    ";",
    "|",
    '"so"',
    "it's",
    "a\nb",
    "a\tb",
    "=1",
    "\\",
]
NAMES = ["a.csv", "a.tsv.gz", "a.txt", "a.csv.xz", "a.jsonl.bz2", "a.json", "a.xlsx", "a.parquet"]


def run(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(scope="module")
def url():
    with serve_engine(FakeEngine()) as server:
        yield server.url


def save(path, rows, chance):
    """Gives the encoding."""
    if ".json" in path.name or path.suffix in (".xlsx", ".parquet"):
        if path.suffix == ".json":
            path.write_text(json.dumps(rows, indent=chance.choice([None, 1])))
        else:
            write_rows([rows], path, output_format(path))
        return "utf-8"
    encoding = chance.choice(["utf-8", "cp1252"] if path.suffixes[1:] else ["utf-8-sig", "utf-16"])
    with xopen(path, "wt", encoding=encoding, newline="", threads=0) as file:
        writer = csv.DictWriter(
            file,
            chance.sample(list(rows[0]), len(rows[0])),
            delimiter=chance.choice(",;|\t"),
            quoting=chance.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
            lineterminator=chance.choice(["\n", "\r\n"]),
        )
        writer.writeheader()
        writer.writerows(rows)
    return encoding


@pytest.mark.parametrize("seed", range(2 * len(NAMES)))
def test_every_command_reads_the_rows_that_were_written(url, tmp_path, seed):
    chance, student = random.Random(seed), Student.load(STUDENT)
    texts = ['a "real" quote', *(" ".join(chance.choices(WORDS, k=chance.randint(1, 4))) for _ in range(15))]
    labels = [student.labels[at % 2] for at in range(len(texts))]
    rows = [{"id": at, "text": text, "label": labels[at]} for at, text in enumerate(texts)]
    path = tmp_path / NAMES[seed % len(NAMES)]
    encoding = save(path, rows, chance)
    flags = ["--encoding", encoding]

    gold = load_gold(None, path, TableOptions(encoding=encoding))  # as `distill` and `finetune` do
    assert (gold.dev.texts, gold.task.name(gold.dev.targets)) == (texts, labels)
    predicted = [json.loads(line) for line in run("predict", STUDENT, path, "--keep", *flags).splitlines()]
    assert [(row["text"], row["input_label"]) for row in predicted] == list(zip(texts, labels, strict=True))
    right = np.mean([row["label"] == row["input_label"] for row in predicted])
    assert json.loads(run("evaluate", STUDENT, "--data", path, "--json", *flags))["accuracy"] == right
    run("label", "--teacher", url, "--input", path, "--out", tmp_path / "labeled", *flags)
    assert pyarrow.parquet.read_table(tmp_path / "labeled")["text"].to_pylist() == texts

    out = tmp_path / chance.choice(["o.csv", "o.csv.gz", "o.jsonl.gz", "o.xlsx", "o.parquet"])
    run("predict", STUDENT, path, "--keep", "--out", out, *flags)
    again = load_gold(None, out, TableOptions(label_column="input_label"))
    assert (again.dev.texts, again.task.name(again.dev.targets)) == (texts, labels)


def test_a_student_learns_the_probabilities_of_a_file(tmp_path):
    wanted = {"late": [0.5, 0.4, 0.1], "fee": [0.1, 0.3, 0.6]}
    rows = [{"text": f"{word} {at}", "label": wanted[word]} for at in range(60) for word in wanted]
    write_rows([rows], tmp_path / "a.jsonl", "jsonl")
    student = Student.load(distill(train=tmp_path / "a.jsonl", out=tmp_path / "run", **QUICK).out)
    late, fee = student.logits(list(wanted))
    # Hard labels would tell nothing of the order of the other classes.
    assert late[0] > late[1] > late[2]
    assert fee[2] > fee[1] > fee[0]
    assert (late[0] - late[1]) / (late[0] - late[2]) < 0.35
