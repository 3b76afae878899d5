"""A student as a scikit-learn estimator. It needs the install that trains."""

from tutelage.extras import explain_missing_extra

with explain_missing_extra("cpu"):
    from tutelage.workflows.estimator import StudentClassifier

__all__ = ["StudentClassifier"]
