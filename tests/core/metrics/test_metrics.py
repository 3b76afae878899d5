"""Figures against scikit-learn's and SciPy's, and calibration on logits of known sharpness."""

import json

import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics as reference

from tutelage_core.errors import UsageError
from tutelage_core.metrics import (
    calibrate,
    compare,
    default_metric,
    fallback_curve,
    measure,
    metric,
    suggest_threshold,
)
from tutelage_core.metrics.agreement import project
from tutelage_core.tasks import Task

SINGLE = Task("single_label", tuple("abcd"))
MULTI = Task("multi_label", tuple("abcd"))
VALUE = Task("regression", ("value",))


def sample(task, rows=4000):
    """Logits, and gold drawn from exactly their scores."""
    generator = np.random.default_rng(0)
    logits = generator.normal(0, 2, (rows, len(task.labels))).astype(np.float32)
    if task is SINGLE:
        return logits, (logits + generator.gumbel(size=logits.shape)).argmax(axis=1)
    if task is MULTI:
        return logits, (generator.random(logits.shape) < special.expit(logits)).astype(int)
    return logits, (logits[:, 0] + generator.normal(size=rows)).round().astype(np.float32)


@pytest.mark.parametrize("task", [SINGLE, MULTI])
def test_classes_are_measured_as_scikit_learn_does(task):
    logits, targets = sample(task, 300)
    logits[:, 3] = -50
    figures, given = (
        json.loads(json.dumps(measure(task, logits, targets), allow_nan=False)),
        task.decide(logits),
    )
    assert figures["accuracy"] == pytest.approx(reference.accuracy_score(targets, given))
    assert figures["macro_f1"] == pytest.approx(reference.f1_score(targets, given, average="macro"))
    expected = reference.precision_recall_fscore_support(targets, given, zero_division=0)
    for key, values in zip(("precision", "recall", "f1", "support"), expected, strict=True):
        assert [row[key] for row in figures["per_class"].values()] == pytest.approx(values)
    interval = stats.binomtest(round(figures["accuracy"] * 300), 300).proportion_ci(method="wilson")
    assert figures["accuracy_interval"] == pytest.approx(list(interval))
    assert figures["never_predicted"] == ["d"]
    if task is SINGLE:
        assert figures["confusion"] == reference.confusion_matrix(targets, given).tolist()
    else:
        assert figures["micro_f1"] == pytest.approx(reference.f1_score(targets, given, average="micro"))


def test_values_are_measured_as_scipy_does_and_a_constant_scores_zero():
    logits, targets = sample(VALUE, 300)
    given = logits[:, 0]
    expected = {
        "rows": 300,
        "pearson": stats.pearsonr(given, targets)[0],
        "spearman": stats.spearmanr(given, targets)[0],
        "r2": reference.r2_score(targets, given),
        "rmse": reference.root_mean_squared_error(targets, given),
        "mae": reference.mean_absolute_error(targets, given),
    }
    figures = measure(VALUE, logits, targets)
    assert {name: figures[name] for name in expected} == pytest.approx(expected, rel=1e-5)
    assert metric("pearson", VALUE, logits * 0, targets) == metric("r2", VALUE, logits[:1], targets[:1]) == 0


def test_skewed_data_selects_on_macro_f1():
    assert default_metric(SINGLE, np.array([0] * 55 + [1] * 45)) == "accuracy"
    assert default_metric(SINGLE, np.array([0] * 90 + [1] * 10)) == "macro_f1"
    assert default_metric(SINGLE, np.repeat(range(5), [60, 10, 10, 10, 10])) == "macro_f1"
    assert (default_metric(MULTI, None), default_metric(VALUE, None)) == ("micro_f1", "pearson")
    with pytest.raises(UsageError, match="accuracy, macro_f1"):
        metric("pearson", SINGLE, *sample(SINGLE, 5))


@pytest.mark.parametrize("task", [SINGLE, MULTI])
def test_calibration_finds_how_much_too_sharp_the_logits_are(task):
    logits, targets = sample(task)
    calibrated = calibrate(task, logits * 3, targets)
    assert calibrated.temperature == pytest.approx(3, rel=0.07)
    before, after = (measure(one, logits * 3, targets)["calibration_error"] for one in (task, calibrated))
    assert after < 0.03 < 0.1 < before


def test_a_few_right_rows_do_not_make_a_student_certain():
    logits = np.eye(4, dtype=np.float32) * 5
    assert calibrate(SINGLE, logits, np.arange(4)).scores(logits).max() < 0.9


def test_thresholds_make_up_for_a_shy_label():
    logits, targets = sample(MULTI)
    logits[:, 0] -= 3
    tuned = calibrate(MULTI, logits, targets)
    assert tuned.thresholds[0] < 0.25 < min(tuned.thresholds[1:])
    assert metric("micro_f1", tuned, logits, targets) > metric("micro_f1", MULTI, logits, targets) + 0.05


def test_agreement_and_kl():
    ours, theirs = np.float32([[2, 0, 0, -1], [0, 1, 0, -1]]), np.float32([[1, -1, -1, -1], [-1, -1, 3, -1]])
    kl = special.rel_entr(special.softmax(theirs, 1), special.softmax(ours, 1)).sum(1).mean()
    close = compare(SINGLE, ours, theirs)
    assert (close["agreement"], close["kl"]) == pytest.approx((0.5, kl), rel=1e-5)
    kl = sum(special.rel_entr(special.expit(sign * theirs), special.expit(sign * ours)) for sign in (1, -1))
    assert compare(MULTI, ours, theirs)["kl"] == pytest.approx(kl.sum(1).mean(), rel=1e-5)
    close = compare(VALUE, ours[:, :1], ours[:, :1] + 2)
    assert (close["agreement"], close["teacher_rmse"]) == pytest.approx((1, 2))


@pytest.mark.parametrize("task", [SINGLE, MULTI])
def test_the_fallback_curve_runs_from_student_to_teacher(task):
    theirs, targets = sample(task)
    ours = theirs + np.random.default_rng(1).normal(size=theirs.shape).astype(np.float32)
    name, curve = default_metric(task, None), fallback_curve(task, ours, theirs, targets)
    assert (curve[0]["share"], curve[0]["score"]) == (0, metric(name, task, ours, targets))
    assert (curve[-1]["share"], curve[-1]["score"]) == (1, metric(name, task, theirs, targets))
    passed = task.confidence(ours) < suggest_threshold(task, ours, theirs, targets)
    assert passed.mean() < 0.9
    assert metric(name, task, np.where(passed[:, None], theirs, ours), targets) >= curve[-1]["score"] - 0.005
    assert suggest_threshold(task, theirs, ours, targets) is None


def test_a_lucky_early_crossing_does_not_set_the_threshold():
    task, sureness = Task("single_label", ("a", "b")), np.linspace(0.1, 5, 100, dtype=np.float32)
    ours = np.stack([sureness, np.zeros_like(sureness)], 1)
    theirs, targets = ours.copy(), np.zeros(100, np.int64)
    # The teacher mends the two least sure rows; further on it mends one and spoils one.
    theirs[[0, 1, 40, 50], 0] *= -1
    targets[[0, 1, 50]] = 1
    assert (task.confidence(ours) < suggest_threshold(task, ours, theirs, targets)).sum() > 40


def test_a_tie_with_the_teacher_needs_enough_rows_to_do_without_fallback():
    def suggested(copies):
        task, sureness = Task("single_label", ("a", "b")), np.linspace(0.1, 5, 100, dtype=np.float32)
        ours = np.stack([sureness, np.zeros_like(sureness)], 1)
        theirs, targets = ours.copy(), np.zeros(100, np.int64)
        theirs[:10, 0] *= -1
        targets[:10:2] = 1  # each is right in half of their disagreements
        return suggest_threshold(task, *(np.repeat(part, copies, 0) for part in (ours, theirs, targets)))

    assert suggested(copies=1) is not None
    assert suggested(copies=200) is None


def test_a_projection_finds_a_true_map_and_cannot_fit_noise():
    generator = np.random.default_rng(0)
    ours, noise = generator.normal(size=(100, 20)), generator.normal(size=(100, 32))
    theirs = ours @ generator.normal(size=(20, 32)) + 5
    assert np.mean((project(ours, theirs) - theirs) ** 2) < 0.01 * theirs.var()
    assert np.mean((project(ours, noise) - noise) ** 2) > noise.var()


def test_multi_label_confidence_is_the_distance_from_the_thresholds():
    task = Task("multi_label", ("a", "b"), thresholds=(0.1, 0.5))
    logits = special.logit([[0.1, 0.99], [0.5, 0.99], [0.5, 0.3]]).astype(np.float32)
    np.testing.assert_allclose(task.confidence(logits), [0.5, 0.9, 0.7], atol=1e-5)
