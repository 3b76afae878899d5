"""Distances against their definitions, worked out in 60-digit decimals."""

from decimal import Decimal, localcontext

import numpy as np
import pytest
from hypothesis import given, strategies
from hypothesis.extra.numpy import arrays

from tutelage.distances import distance, evaluate_distances


def defined(s, t, temperature, smoothing):
    def softmax(row, divisor=1):
        weights = [(value / divisor).exp() for value in row]
        return [weight / sum(weights) for weight in weights]

    def kl(p, q):
        return sum(a * (a / b).ln() for a, b in zip(p, q, strict=True) if a)

    def squares(p, q):
        return sum((a - b) ** 2 for a, b in zip(p, q, strict=True))

    with localcontext(prec=60):
        s, t, epsilon = [Decimal(float(v)) for v in s], [Decimal(float(v)) for v in t], Decimal("1e-12")
        temperature, smoothing, top = Decimal(temperature), Decimal(smoothing), t.index(max(t))
        hard = [1 - smoothing if at == top else smoothing / (len(t) - 1) for at in range(len(t))]
        logs = [[share.ln() for share in softmax(row)] for row in (s, t)]
        return {
            "l2": squares(s, t),
            "euclidean": (squares(s, t) + epsilon).sqrt(),
            "logsoftmax_euclidean": (squares(*logs) + epsilon).sqrt(),
            "kl": temperature**2 * kl(softmax(t, temperature), softmax(s, temperature)),
            "hard": kl(hard, softmax(s)),
            "agree": s.index(max(s)) == top,
        }


logits = arrays(
    np.float32, (2, 3), elements=strategies.floats(-200, 200, width=32) | strategies.sampled_from([-200, 200])
)


@given(logits, logits, strategies.sampled_from([0.25, 1, 4]), strategies.sampled_from([0, 0.1]))
def test_every_kind_matches_its_definition_out_to_200(s, t, temperature, smoothing):
    expected = [defined(*rows, temperature, smoothing) for rows in zip(s, t, strict=True)]
    for kind in expected[0]:
        values = distance(s, t, kind, temperature=temperature, label_smoothing=smoothing)
        assert values.tolist() == pytest.approx([float(row[kind]) for row in expected], rel=1e-9, abs=1e-9)


def test_agree_looks_among_the_students_top_k():
    s, t = [[3, 2, 1]] * 3, np.eye(3)
    assert [distance(s, t, "agree", k=k).tolist() for k in (1, 2, 9)] == [[1, 0, 0], [1, 1, 0], [1, 1, 1]]


@pytest.mark.parametrize("kind", ["l2", "logsoftmax_euclidean", "kl", "hard", "agree"])
def test_any_axis_may_hold_the_classes(kind):
    s, t = np.random.default_rng(0).normal(size=(2, 5, 3))
    np.testing.assert_allclose(distance(s.T, t.T, kind, axis=0), distance(s, t, kind))


def test_the_evaluator_flattens_maps_and_leaves_padding_out():
    s = np.arange(3)[:, None, None] * np.ones((3, 2, 2))
    s[0] = np.nan
    assert evaluate_distances(s, np.zeros((3, 4)), ["l2"], mask=[0, 1, 1]) == {
        "l2": {"all": [4, 16], "avg": 10, "min": 4, "max": 16}
    }


@pytest.mark.parametrize(
    ("teacher", "kind", "options", "message"),
    [
        ([1], "l2", {}, "shape"),
        ([1, 2], "cosine", {}, "Choose from"),
        ([1, 2], "kl", {"temperature": 0}, "> 0"),
    ],
)
def test_mistakes_are_named(teacher, kind, options, message):
    with pytest.raises(ValueError, match=message):
        distance([1, 2], teacher, kind, **options)
