"""A sentence encoder's vectors, of texts and of single words, by way of the label store."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from tutelage_core.progress import progress
from tutelage_core.student.words import split_words
from tutelage_core.tables import Row
from tutelage_core.tasks import Floats
from tutelage_trainer.labels.labeller import Labeller
from tutelage_trainer.labels.space import Halves

ENGLISH_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

_TEXTS_AT_ONCE = 2048
_ENGLISH_SHARE = 0.2  # of the words; English prose has twice as many function words, other languages few
_OWN_WORDS = 20_000
_DIMENSIONS = 256


class Embedded(NamedTuple):
    sentences: Floats
    inner: Halves  # [texts, 2, width]


def default_encoder(texts: Sequence[str]) -> str:
    words = [word for text in texts for word in split_words(text) if word.isalpha()]
    english = sum(word in ENGLISH_STOP_WORDS for word in words) >= _ENGLISH_SHARE * len(words)
    return ENGLISH_ENCODER if english else MULTILINGUAL_ENCODER


def embed(encoder: Labeller, texts: Sequence[str], title: str = "Embedding texts") -> Embedded:
    sentences, inner, width = [], [], encoder.info.feature_width
    with progress(title, len(texts)) as advance:
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            rows = list(map(Row, texts[start : start + _TEXTS_AT_ONCE]))
            features = np.asarray(encoder.label(rows, features=True).features)
            sentences.append(features[:, :width].astype(np.float32))
            inner.append(features[:, width:].reshape(len(rows), 2, encoder.info.inner_width // 2))
            advance(len(rows))
    return Embedded(np.concatenate(sentences), np.concatenate(inner))


class EncoderWords:
    """Each word is embedded alone. The vectors are centred, and their widest directions come first."""

    def __init__(self, encoder: Labeller, vocabulary: Sequence[str]) -> None:
        whole = (found[0] for found in map(split_words, vocabulary) if len(found) == 1)
        self.words = list(dict.fromkeys(whole))[:_OWN_WORDS]
        self._encoder = encoder
        vectors = embed(encoder, self.words, "Embedding words").sentences
        self._axes = PCA(min(_DIMENSIONS, *vectors.shape), svd_solver="covariance_eigh").fit(vectors)
        self._length = np.sqrt(self._axes.explained_variance_.sum())
        self._known: dict[str, Floats] = dict(zip(self.words, self._turned(vectors), strict=True))

    def vectors(self, words: Sequence[str]) -> Floats:
        if new := [word for word in words if word not in self._known]:
            self._known.update(
                zip(new, self._turned(embed(self._encoder, new, "Embedding words").sentences), strict=True)
            )
        return np.array([self._known[word] for word in words], np.float32)

    def _turned(self, vectors: Floats) -> Floats:
        return np.asarray(self._axes.transform(vectors) / self._length, np.float32)
