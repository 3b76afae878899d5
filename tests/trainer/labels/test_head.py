import numpy as np
import pytest

from tests.tiny_models import reviews
from tutelage_core.data.gold import Gold
from tutelage_core.tables import Row
from tutelage_core.tasks import Task
from tutelage_trainer.labels import head
from tutelage_trainer.labels.space import Space
from tutelage_trainer.labels.vectors import ENGLISH_ENCODER, MULTILINGUAL_ENCODER, default_encoder

TASK = Task("single_label", ("negative", "positive"))


def labelled(count):
    texts, labels = zip(*reviews(count), strict=True)
    rows = list(map(Row, texts))
    vectors = [np.random.default_rng(0).normal(size=(count, 8)).astype(np.float32)]
    gold = Gold.of(rows, np.array(list(map(TASK.labels.index, labels))))
    return Space(rows, vectors).points(rows, vectors), gold


def test_a_left_out_score_is_that_of_a_fit_without_the_row(monkeypatch):
    monkeypatch.setattr(head, "_WORD_WEIGHTS", (0.5,))
    monkeypatch.setattr(head, "_RIDGES", (0.3,))
    points, gold = labelled(20)
    wanted = head.wanted_scores(TASK, gold)
    refitted = head._solve(points.take(slice(1, None)), wanted[1:]).scores(points.take([0]))
    assert head._solve(points, wanted).left_out[0] == pytest.approx(refitted[0], abs=1e-4)


def test_more_rows_than_one_solve_takes_keep_their_order(monkeypatch):
    monkeypatch.setattr(head, "_MOST_ROWS", 200)
    points, gold = labelled(450)
    fitted = head.Head(TASK, points, gold)
    assert (fitted.left_out.argmax(1) == gold.targets).mean() > 0.8
    assert (fitted.logits(points).argmax(1) == gold.targets).mean() > 0.9


@pytest.mark.parametrize(
    ("text", "encoder"),
    [
        ("I was charged twice for my order", ENGLISH_ENCODER),
        ("Mein Paket ist seit drei Tagen nicht angekommen", MULTILINGUAL_ENCODER),
        ("房间很干净", MULTILINGUAL_ENCODER),
    ],
)
def test_the_default_encoder_follows_the_language(text, encoder):
    assert default_encoder([text]) == encoder


def test_rows_stay_unmoved_where_near_texts_differ_in_their_labels():
    random = np.random.default_rng(0)
    targets, topics = random.integers(2, size=1500), random.normal(size=(300, 24)).repeat(5, axis=0)
    vectors = [np.column_stack([topics + random.normal(0, 0.1, topics.shape), targets - 0.5])]
    rows, order = [Row("a text")] * 1500, random.permutation(1500)
    points, known, asked = Space(rows, vectors).points(rows, vectors), order[:200], order[200:]

    def mistakes(points):
        fitted = head.Head(TASK, points.take(known), Gold.of(rows[:200], targets[known]))
        return (fitted.logits(points.take(asked)).argmax(1) != targets[asked]).sum()

    assert mistakes(points) < mistakes(points._replace(unmoved=None)) / 2
