"""What a run's figures mean, as the closing table and the notes under it."""

from typing import Any

from tutelage_core.data.labels import list_labels
from tutelage_core.metrics import show
from tutelage_trainer.distill.settings import Settings

_WORTH_CLOSING = 0.01  # a gap to the teacher


def table(figures: dict[str, Any]) -> list[dict[str, str]]:
    student, teacher, dev = figures["student"], figures["teacher"], figures["dev"]
    names = list(dict.fromkeys([*(["accuracy"] if "accuracy" in dev else []), figures["metric"]]))

    def row(model: str, scores: dict[str, Any], facts: dict[str, Any]) -> dict[str, str]:
        size, rate, agreement = facts.get("size_bytes"), facts.get("rows_per_second"), scores.get("agreement")
        return {
            "model": model,
            **{name: show(name, scores[name]) for name in names},
            "agreement": "" if agreement is None else show(names[0], agreement),
            "size": f"{size / 1e6:,.1f} MB" if size else "",
            "rows/s": f"{rate:,.0f}" if rate else "",
        }

    rows = [row("teacher", teacher["dev"], teacher)] if "dev" in teacher else []
    rows.append(row(f"student ({student['name']})", dev, student))
    if "gold_alone" in figures:
        rows.append(row("student on gold alone", figures["gold_alone"], {}))
    return rows


def notes(figures: dict[str, Any], settings: Settings) -> list[str]:
    name, dev, student, teacher = (figures[key] for key in ("metric", "dev", "student", "teacher"))
    lines = [
        {
            "gold": f"Scores are on {dev['rows']:,} dev rows, which also chose the best step.",
            "teacher": f"With no gold dev, scores are against the teacher, on {dev['rows']:,} held-out rows.",
            "train": "No class has two rows, so none was held out: scores are on the training rows.",
        }[figures["dev_labels"]]
    ]
    if (alone := figures.get("gold_alone", dev)[name]) > dev[name]:
        lines.append(
            f"The distilled student is worse than on gold alone: {show(name, dev[name])} against "
            f"{show(name, alone)}. Raise --gold-weight, add --unlabeled text like your own, "
            "or use a better teacher."
        )
    if teacher.get("weak"):
        lines.append(
            "The student on gold alone beats this teacher on dev, so gold counts for more by default."
        )
    if dev.get("never_predicted"):
        lines.append(
            f"Never predicted on dev: {list_labels(dev['never_predicted'])}. Try --class-weights balanced."
        )
    if student["share_cut"]:
        lines.append(
            f"{student['share_cut']:.1%} of the gold and dev rows are cut, "
            f"at {student['max_length']} words (--max-length)."
        )
    if teacher.get("dev_rows_left_out"):
        lines.append(
            f"Rows kept out of the transfer set because they stand in dev: {teacher['dev_rows_left_out']:,}."
        )
    if teacher.get("dev_rows_trained_on"):
        lines.append(
            f"{teacher['dev_rows_trained_on']:,} dev rows trained the teacher, which flatters its score."
        )
    if "coverage" in teacher and teacher["dev"][name] - dev[name] > _WORTH_CLOSING:
        lines.append(_advice(teacher, settings))
    if student["fallback_threshold"] is not None:
        lines.append(
            f"`serve --fallback TEACHER_URL` passes on rows under a confidence of "
            f"{student['fallback_threshold']:.3f}. "
            f"On dev that is {student['fallback_share']:.0%} of them, "
            "and comes within half a point of the teacher."
        )
    return lines


def _advice(teacher: dict[str, Any], settings: Settings) -> str:
    stronger = (
        " --student cnn reuses them too, and reads word order."
        if settings.student in ("bow", "ngram")
        else ""
    )
    if teacher["coverage"] < 0.9:
        return (
            f"A larger budget looks worthwhile: this one covers {teacher['coverage']:.0%} of your text. "
            f"--budget {3 * settings.budget} reuses the stored labels.{stronger}"
        )
    return f"More real text (--unlabeled) would help most; the stored labels are reused.{stronger}"
