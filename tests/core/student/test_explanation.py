"""Each word's weight, for all four students."""

import random

import numpy as np
import pytest

from tests.runs import train_student
from tests.tiny_models import POLAR, reviews
from tutelage import Student
from tutelage_core.errors import UsageError

ROWS = reviews(60, 9)
TEXTS = [text for text, _ in ROWS]


@pytest.mark.parametrize("name", ["bow", "ngram", "cnn", "gru"])
def test_taking_out_the_top_words_moves_the_score_more_than_taking_out_others(name, tmp_path):
    student = Student.load(train_student(tmp_path / "run", student=name, steps=60))
    explanations, chance = student.explain(TEXTS), random.Random(0)
    assert [each.label for each in explanations] == student.predict(TEXTS)
    assert [[word for word, _ in each.words] for each in explanations] == [text.split() for text in TEXTS]
    ranks = [np.argsort([-weight for _, weight in each.words]).tolist() for each in explanations]
    tops = [
        each.words[order[0]][0] in POLAR[each.label] for each, order in zip(explanations, ranks, strict=True)
    ]
    assert np.mean(tops) > 0.85

    def score(dropped):
        texts = [
            " ".join(word for at, word in enumerate(text.split()) if at not in gone)
            for text, gone in zip(TEXTS, dropped, strict=True)
        ]
        columns = [student.labels.index(each.label) for each in explanations]
        return student.predict_proba(texts)[range(len(texts)), columns].mean()

    whole = score([()] * len(TEXTS))
    others = [chance.sample(order[2:], min(2, len(order) - 2)) for order in ranks]
    assert whole - score([order[:2] for order in ranks]) > 0.25 + (whole - score(others))


def test_a_weight_is_the_fall_in_log_odds_whatever_stands_beside_the_row(muddled):
    student = Student.load(muddled.student)
    blank, row, long = student.explain(["", "A GOOD zzqx film!", "bad " * 5000], label="negative")
    assert (blank.words, len(long.words)) == ([], student.manifest.max_length)
    assert [word for word, _ in row.words] == ["a", "good", "zzqx", "film", "!"]
    scores = student.predict_proba(["a good zzqx film!", "a zzqx film!"]).astype(float)
    odds = np.log(scores[:, 0] / scores[:, 1])
    assert dict(row.words)["good"] == pytest.approx(odds[0] - odds[1], abs=1e-3)
    assert dict(student.explain(["a good zzqx film!"])[0].words)["good"] == pytest.approx(
        odds[1] - odds[0], abs=1e-3
    )
    assert student.explain([]) == []
    with pytest.raises(UsageError, match="no label 'spam'"):
        student.explain(["a"], label="spam")


def test_both_texts_of_a_pair_move_a_value(tmp_path):
    rows = [("the film", text, 0.5 + 2 * (label == "positive")) for text, label in reviews(300, 1)]
    student = Student.load(train_student(tmp_path / "run", rows))
    [found] = student.explain(["the film"], ["so awful"])
    whole, without = student.predict(["the film"] * 2, ["so awful", "so"])
    assert [word for word, _ in found.words] == ["the", "film"]
    assert dict(found.pair_words)["awful"] == pytest.approx(whole - without, abs=1e-3)
    assert whole < without
