"""The check that an engine gives the original's answers, and the same ones in any batch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tutelage_core.errors import EngineError
from tutelage_core.tasks import Floats
from tutelage_services.engines.base import Encoded, Outputs
from tutelage_services.engines.runners import Grouping, Runner, grouped, join

EXACT = 1e-3
# Lower precisions may miss by these shares of the values' spread over the texts: typically, and at worst.
TYPICAL, WORST = 0.06, 0.5
# For a model whose values hardly vary, errors of this size pass whatever the spread.
_LEAST_SPREAD = 0.05
# A logit averages out the errors of hundreds of features, so each of those may be further off.
_FEATURE_SLACK = 4
_BATCH = 12


@dataclass(frozen=True)
class Verdict:
    passed: bool
    detail: str
    grouping: Grouping = "any"


def check(
    runner: Runner, rows: Sequence[Encoded], answers: Outputs, precision: str, grouping: Grouping
) -> Verdict:
    """Run `rows` in batches of mixed lengths, then some of them alone."""
    runner = grouped(runner, grouping)
    # The longest row goes with one short row only, since padding a whole batch to it would be slow.
    *others, longest = sorted(range(len(rows)), key=lambda index: len(rows[index].ids))
    beside, rest = others[1], sorted(others[:1] + others[2:])
    parts = [[beside, longest], *(rest[start : start + _BATCH] for start in range(0, len(rest), _BATCH))]
    singles = [beside, *rest[::4]]
    try:
        together = join((runner([rows[index] for index in part]) for part in parts), parts)
        alone = np.concatenate([runner([rows[index]]).logits for index in singles])
    except EngineError as error:
        return Verdict(False, str(error), grouping)
    exact = EXACT, EXACT
    near = exact if precision == "fp32" else _allowance(answers.logits)
    # Half precision rounds differently in the kernels that different shapes choose.
    steady = exact if precision == "int8" else near
    comparisons = [("its logits", together.logits, answers.logits, near)]
    if answers.features is not None and together.features is not None:
        allowed = exact if precision == "fp32" else _allowance(answers.features * _FEATURE_SLACK)
        comparisons.append(("its features", together.features, answers.features, allowed))
    comparisons.append(("a row's logits alone and in a batch", alone, together.logits[singles], steady))
    for what, got, expected, allowed in comparisons:
        if not np.isfinite(got).all():
            return Verdict(False, f"{what} are not finite", grouping)
        typical, worst = _errors(got, expected)
        if typical > allowed[0] or worst > allowed[1]:
            limits = f"allowed: {allowed[0]:.2g} and {allowed[1]:.2g}"
            return Verdict(
                False, f"{what} differ by {typical:.2g} typically, {worst:.2g} at worst ({limits})", grouping
            )
    typical, worst = _errors(together.logits, answers.logits)
    detail = f"logits within {worst:.2g} of the original's, typically {typical:.2g}, on {len(rows)} texts"
    return Verdict(True, detail, grouping)


def _allowance(values: Floats) -> tuple[float, float]:
    spread = max(float(np.sqrt(values.var(axis=0).mean())), _LEAST_SPREAD)
    return TYPICAL * spread, WORST * spread


def _errors(got: Floats, expected: Floats) -> tuple[float, float]:
    errors = np.abs(got - expected.reshape(got.shape))
    return float(np.sqrt(np.mean(errors**2))), float(errors.max())
