"""An encoder's guesses from the labels' names, mended by how the unlabeled text lies."""

import numpy as np
from sklearn.neighbors import KNeighborsRegressor

from tutelage_core.tasks import Floats, Task
from tutelage_trainer.labels.space import neighbour_count

_CENTRES_TO_NAMES = 20  # the weight of a squared distance, where a guess is 20 times a cosine


def mend_guesses(task: Task, vectors: Floats, guesses: Floats) -> Floats:
    """Each row takes after its neighbours, and then after the class whose surest rows lie nearest.

    One such step is all: further ones drift from the labels toward the text's topics.
    """
    if count := neighbour_count(len(vectors)):
        guesses = (guesses + KNeighborsRegressor(count).fit(vectors, guesses).predict(None)) / 2
    if task.kind != "single_label":
        return guesses
    surest = np.array(surer_half(task, guesses))
    classes, mended = guesses[surest].argmax(axis=1), np.full_like(guesses, -np.inf)
    for each in np.unique(classes):
        distances = ((vectors - vectors[surest[classes == each]].mean(axis=0)) ** 2).sum(axis=1)
        mended[:, each] = guesses[:, each] - _CENTRES_TO_NAMES * distances
    return np.asarray(mended / 2, np.float32)


def surer_half(task: Task, logits: Floats) -> list[int]:
    """Class by class, so that a rare class keeps its rows."""
    classes, order = logits.argmax(axis=1), np.argsort(-task.confidence(logits), kind="stable")
    groups = (order[classes[order] == each] for each in np.unique(classes))
    return sorted(at for group in groups for at in group[: -(-len(group) // 2)].tolist())
