"""`tutelage compare`, whose exit code gates a deploy."""

import csv
import json

import pytest

from tests.runs import command, train_student, write_rows
from tests.tiny_models import muddled_reviews, reviews
from tutelage import Student
from tutelage_core.errors import UsageError

PARCELS = [(f"parcel {number} lost", "delivery") for number in range(80)]


@pytest.fixture(scope="module")
def wider(tmp_path_factory):
    """It has one class more, which stands first, and spells the others differently."""
    rows = [(text, label.upper()) for text, label in reviews(300, 1)] + PARCELS
    return train_student(tmp_path_factory.mktemp("wider") / "run", rows)


def test_a_student_with_a_new_class_is_better_and_the_way_back_is_refused(muddled, wider, tmp_path):
    rows = reviews(200, 5) + PARCELS[:40]
    data, out = write_rows(tmp_path / "test.tsv", rows), tmp_path / "flipped.csv"
    result = command("compare", muddled.student, wider, "--data", data, "--json", "--out", out)
    figures = json.loads(result.stdout)
    right = [
        [
            answer.lower() == gold
            for answer, (_, gold) in zip(
                Student.load(path).predict([text for text, _ in rows]), rows, strict=True
            )
        ]
        for path in (muddled.student, wider)
    ]
    assert [figures[side]["score"] for side in ("old", "new")] == [sum(each) / 240 for each in right]
    assert 0 < figures["interval"][0] < figures["difference"] < figures["interval"][1]
    assert (figures["verdict"], figures["passed"]) == ("better", True)
    assert figures["per_class"]["delivery"]["f1_change"] == 1
    fixed = [text for (text, _), was, now in zip(rows, *right, strict=True) if now and not was]
    assert [row["text"] for row in figures["flipped"] if row["change"] == "fixed"] == fixed
    with out.open(encoding="utf-8-sig") as file:
        assert list(csv.DictReader(file)) == figures["flipped"]

    printed = command("compare", wider, muddled.student, "--data", data, exit_code=3).stdout
    assert "Refused. The new student is worse." in printed
    assert "parcel 0 lost" in printed


def test_max_drop_asks_for_proof(muddled, wider, tmp_path):
    few = ["--data", write_rows(tmp_path / "few.tsv", muddled_reviews(30, 6))]
    assert "do not tell the two" in command("compare", muddled.student, wider, *few).stdout
    assert (
        "not ruled out"
        in command("compare", muddled.student, wider, *few, "--max-drop", 0.01, exit_code=3).stdout
    )
    assert "is ruled out" in command("compare", muddled.student, wider, *few, "--max-drop", 0.5).stdout
    assert "0 rows flipped" in command("compare", wider, wider, *few, "--max-drop", 0).stdout


def test_an_abstention_is_a_flip_and_shows_as_coverage(muddled, abstaining):
    flags = [muddled.student, abstaining, "--data", muddled.data, "--metric", "macro_f1"]
    figures = json.loads(command("compare", *flags, "--json").stdout)
    assert (figures["difference"], figures["old"]["coverage"]) == (0, 1)
    assert {row["new"] for row in figures["flipped"]} == {None}
    assert len(figures["flipped"]) == round(figures["rows"] * (1 - figures["new"]["coverage"]))
    printed = command("compare", *flags).stdout
    assert "(abstains)" in printed
    assert "check the coverage too" in printed
    assert "old F1" not in printed


def test_a_students_own_training_file_gives_a_warning(muddled, wider, caplog):
    command("compare", wider, muddled.student, "--data", muddled.train)
    assert "These rows trained the new student" in caplog.text
    assert "trained the old" not in caplog.text


def test_values_are_compared_by_correlation_and_never_with_classes(muddled, tmp_path):
    rows = [(text, 0.5 + (label == "positive")) for text, label in reviews(200, 1)]
    values, data = train_student(tmp_path / "run", rows), write_rows(tmp_path / "test.tsv", rows)
    assert "Pearson" in command("compare", values, values, "--data", data).stdout
    with pytest.raises(UsageError, match="old student is single_label, and the new one regression"):
        command("compare", muddled.student, values, "--data", data)
    with pytest.raises(UsageError, match="is also the input"):
        command(
            "compare",
            values,
            values,
            "--data",
            (csv_data := data.rename(tmp_path / "a.csv")),
            "--out",
            csv_data,
        )
