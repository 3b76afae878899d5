"""What a student's model card says of its run."""

from typing import Any

from tutelage_core.metrics import TITLES, show, show_interval


def card_scores(figures: dict[str, Any]) -> tuple[dict[str, str], str]:
    """The scores by their titles, and the rows that they are of."""
    dev, against = figures["dev"], figures["dev_labels"]
    scores = {
        title: f"{show(name, dev[name])} (95% interval {show_interval(name, dev)})"
        for name, title in TITLES.items()
        if f"{name}_interval" in dev and name != "agreement"
    }
    if against == "train":
        return scores, f"its own {dev['rows']:,} training rows, which promise nothing"
    how = "by cross-validation" if figures.get("folds") else "which also chose the student"
    labels = "" if against == "gold" else f" labelled by its {against}"
    return scores, f"{dev['rows']:,} rows{labels}, {how}"
