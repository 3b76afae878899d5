"""The check that an engine gives the original's answers, and the same ones in any batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tutelage_core.errors import EngineError
from tutelage_core.tasks import Floats
from tutelage_services.engines.base import Encoded, Outputs
from tutelage_services.engines.faults import CudaFaultError
from tutelage_services.engines.runners import Grouping, Runner, grouped, join


class Gap(NamedTuple):
    """Between two sets of values: the root mean square, and the largest."""

    typical: float
    worst: float

    def __str__(self) -> str:
        return f"{self.typical:.2g} typically and {self.worst:.2g} at worst"

    def within(self, allowed: "Gap") -> bool:
        return self.typical <= allowed.typical and self.worst <= allowed.worst  # false for NaN too


@dataclass(frozen=True)
class Verdict:
    passed: bool
    detail: str
    grouping: Grouping = "any"


_EXACT = Gap(1e-3, 1e-3)
# A lower precision may miss by these shares of how much the values vary from text to text.
_SHARES = Gap(0.06, 0.5)
_LEAST_SPREAD = 0.05  # for a model whose values hardly vary
# A logit averages out the errors of hundreds of features, so each of those may be further off.
_FEATURE_SLACK = 4
# The cosines that sentence vectors must reach, on average and at worst.
_SAME_COSINES, _NEAR_COSINES = (0.9999, 0.9999), (0.99, 0.95)


def gap(got: Floats, expected: Floats) -> Gap:
    errors = np.abs(got.astype(np.float64) - expected.reshape(got.shape))
    return Gap(float(np.sqrt(np.mean(errors**2))), float(errors.max()))


def allowance(expected: Floats, precision: str, slack: float = 1) -> Gap:
    if precision == "fp32":
        return _EXACT
    spread = slack * max(float(np.sqrt(expected.var(axis=0).mean())), _LEAST_SPREAD)
    return Gap(_SHARES.typical * spread, _SHARES.worst * spread)


def check(
    runner: Runner,
    rows: Sequence[Encoded],
    answers: Outputs,
    precision: str,
    grouping: Grouping,
    inner_width: int = 0,
) -> Verdict:
    """Run `rows` in batches of mixed lengths, then some of them alone."""
    runner = grouped(runner, grouping)
    # The longest row goes with one short row only, since padding a whole batch to it would be slow.
    shortest, beside, *others, longest = sorted(range(len(rows)), key=lambda index: len(rows[index].ids))
    rest = sorted([shortest, *others])
    parts = [[beside, longest], *(part.tolist() for part in np.array_split(rest, 3))]
    singles = [beside, *rest[::4]]
    try:
        logits, features = join((runner([rows[index] for index in part]) for part in parts), parts)
        alone = join((runner([rows[index]]) for index in singles), [[at] for at in range(len(singles))])
    except CudaFaultError:
        raise
    except EngineError as error:
        return Verdict(False, str(error), grouping)
    if not logits.size:
        assert features is not None and alone.features is not None and answers.features is not None
        with_original = _least_cosines(features, answers.features, inner_width)
        with_alone = _least_cosines(alone.features, features[singles], inner_width)
        return _vector_verdict(with_original, with_alone, precision, grouping)
    near = allowance(answers.logits, precision)
    # Half precision rounds differently in the kernels that different shapes choose.
    steady = _EXACT if precision == "int8" else near
    comparisons = [
        ("its logits and the original's", logits, answers.logits, near),
        ("a row's logits alone and in a batch", alone.logits, logits[singles], steady),
    ]
    if features is not None and answers.features is not None:
        loosely = allowance(answers.features, precision, _FEATURE_SLACK)
        comparisons.append(("its features and the original's", features, answers.features, loosely))
    for what, got, expected, allowed in comparisons:
        if not np.isfinite(got).all():
            return Verdict(False, "it gives values that are not finite", grouping)
        if not (found := gap(got, expected)).within(allowed):
            return Verdict(False, f"{what} differ by {found}, and may by {allowed}", grouping)
    return Verdict(True, f"its logits are off by {gap(logits, answers.logits)}", grouping)


def _least_cosines(got: Floats, expected: Floats, inner_width: int) -> Floats:
    """Each row's worse part: its sentence vector or its inner vectors."""
    ours, theirs = (np.hsplit(each, [got.shape[1] - inner_width]) for each in (got, expected))
    return np.asarray(np.minimum(*map(_cosines, ours, theirs)))


def _cosines(got: Floats, expected: Floats) -> Floats:
    """About the mean, since some encoders give all texts a cosine of 0.8 and more with each other."""
    centre = expected.mean(axis=0, dtype=np.float64)
    ours, theirs = got - centre, expected - centre
    lengths = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
    return np.asarray(((ours * theirs).sum(axis=1) + 1e-9) / (lengths + 1e-9), np.float32)


def _vector_verdict(with_original: Floats, with_alone: Floats, precision: str, grouping: Grouping) -> Verdict:
    near = _SAME_COSINES if precision == "fp32" else _NEAR_COSINES
    steady = _SAME_COSINES if precision == "int8" else near
    for what, found, (mean, least) in (
        ("a row's vectors alone and in a batch", with_alone, steady),
        ("its vectors and the original's", with_original, near),
    ):
        detail = f"{what} have a cosine of {found.mean():.4f} on average and {found.min():.4f} at worst"
        if not (found.mean() >= mean and found.min() >= least):  # NaN fails too
            return Verdict(False, f"{detail}, and need {mean} and {least}", grouping)
    return Verdict(True, detail, grouping)
