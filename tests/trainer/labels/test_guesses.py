import numpy as np
from sklearn.preprocessing import normalize

from tutelage_core.tasks import Task
from tutelage_trainer.labels.guesses import mend_guesses, surer_half

TASK = Task("single_label", ("common", "usual", "rare", "absent"))


def test_noisy_guesses_are_mended_and_a_rare_class_survives():
    random = np.random.default_rng(0)
    classes = random.choice(3, 2000, p=[0.6, 0.38, 0.02])
    vectors = normalize(np.eye(16)[classes] + random.normal(0, 0.2, (2000, 16))).astype(np.float32)
    guesses = (2 * np.eye(4)[classes] + random.normal(size=(2000, 4)) - [0, 0, 0, 9]).astype(np.float32)

    mended = mend_guesses(TASK, vectors, guesses)

    assert (guesses.argmax(1) == classes).mean() < 0.9 < (mended.argmax(1) == classes).mean()
    surest = surer_half(TASK, mended)
    assert (mended[surest].argmax(1)[classes[surest] == 2] == 2).sum() >= (classes == 2).sum() / 3
