"""Label Studio's full export: a task holds its row under `data` and its labels under `annotations`."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from tutelage_core.tables.cells import taxonomy_class

log = logging.getLogger("tutelage")


def is_task(item: Any) -> bool:
    return (
        isinstance(item, Mapping)
        and isinstance(item.get("data"), Mapping)
        and "text" not in item
        and any(isinstance(item.get(key), list) for key in ("annotations", "completions", "predictions"))
    )


def flat_tasks(tasks: Iterator[tuple[int, Any]], place: str) -> Iterator[tuple[int, Any]]:
    """Each task as its data, a column for each question, and all its choices as `label`."""
    disputed = []
    for number, task in tasks:
        if not is_task(task):
            yield number, task
            continue
        done = [
            each
            for each in _objects(task.get("annotations") or task.get("completions"))
            if not each.get("was_cancelled")
        ]
        answers = [_choices(each) for each in [each for each in done if each.get("ground_truth")] or done]
        votes = Counter(answer for answer in answers if answer).most_common(2)
        if len(votes) == 2 and votes[0][1] == votes[1][1]:
            disputed.append(number)
            votes = []
        questions = defaultdict(list)
        for question, choice in votes[0][0] if votes else ():
            questions[question].append(choice)
        label = [choice for choices in questions.values() for choice in choices] or None
        yield number, {"id": task.get("id"), **task["data"], "label": label, **questions}
    if disputed:
        log.warning(
            "Rows whose annotations tie, and that get no label: %d, first at %s %d.",
            len(disputed),
            place,
            disputed[0],
        )


def _objects(items: Any) -> list[Mapping[str, Any]]:
    return [item for item in items if isinstance(item, Mapping)] if isinstance(items, list) else []


def _choices(annotation: Mapping[str, Any]) -> tuple[tuple[str, str], ...]:
    found = set()
    for result in _objects(annotation.get("result")):
        for value in _objects([result.get("value")]):
            choices = value.get("choices", value.get("rating", value.get("number", [])))
            if isinstance(value.get("taxonomy"), list):
                choices = [*map(taxonomy_class, value["taxonomy"])]
            for choice in choices if isinstance(choices, list) else [choices]:
                found.add((str(result.get("from_name", "label")), str(choice)))
    return tuple(sorted(found))
