"""How right a model is, how close to its teacher, and how to make its scores honest.

Everything takes a `Task` and logits. SciPy loads on first use.
"""

from tutelage_core.metrics.agreement import compare, fallback_curve, suggest_threshold
from tutelage_core.metrics.calibration import calibrate
from tutelage_core.metrics.display import TITLES, show, show_interval
from tutelage_core.metrics.quality import METRICS, check_metric, default_metric, measure, metric

__all__ = [
    "METRICS",
    "TITLES",
    "calibrate",
    "check_metric",
    "compare",
    "default_metric",
    "fallback_curve",
    "measure",
    "metric",
    "show",
    "show_interval",
    "suggest_threshold",
]
