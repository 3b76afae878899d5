"""Start a student's embeddings from a pretrained encoder's vectors of its words."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch

from tutelage_core.student.featuriser import PART
from tutelage_core.student.words import MASKS
from tutelage_core.tasks import Floats
from tutelage_trainer.students.model import TorchStudent


class WordVectors(Protocol):
    words: list[str]  # that the encoder knows whole, commonest first

    def vectors(self, words: Sequence[str]) -> Floats:
        """Of any words. They are about 1 long."""


def with_known_words(vocabulary: Sequence[str], source: WordVectors, size: int) -> list[str]:
    """The encoder's words follow the text's own, as far as `size` allows."""
    return list(dict.fromkeys([*vocabulary, *(word for word in source.words if word not in MASKS)]))[:size]


def start_from_words(model: TorchStudent, source: WordVectors) -> None:
    """Padding, the unknown word and the parts of words start at 0."""
    vocabulary, unknown = model.featuriser.vocabulary, model.featuriser.unknown
    ids = [at for at, word in enumerate(vocabulary) if at not in (0, unknown) and not word.startswith(PART)]
    if ids:
        found = source.vectors([vocabulary[at] for at in ids])
        vectors = np.zeros((len(vocabulary), found.shape[1]), np.float32)
        vectors[ids] = found
        model.network.encoder.words.start_from(torch.from_numpy(vectors))
