"""How figures are named and written, the same on a terminal and in a report."""

TITLES = {
    "accuracy": "accuracy",
    "micro_f1": "micro-F1",
    "macro_f1": "macro-F1",
    "calibration_error": "calibration error",
    "pearson": "Pearson",
    "spearman": "Spearman",
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "MAE",
    "agreement": "agreement",
    "teacher_rmse": "RMSE from the teacher",
    "kl": "KL",
}


def show(name: str, value: float) -> str:
    if name in ("accuracy", "micro_f1", "macro_f1", "calibration_error", "agreement"):
        return f"{value:.1%}"
    return f"{value:.4g}" if name in ("rmse", "mae", "teacher_rmse") else f"{value:.3f}"
