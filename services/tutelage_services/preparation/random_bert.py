"""A BERT with random weights, and texts for it, to measure a machine without downloading anything."""

import string
from collections.abc import Iterable
from itertools import islice, product
from pathlib import Path

import numpy as np
import torch
import transformers

_SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
_WORDS = ["".join(letters) for letters in islice(product(string.ascii_lowercase, repeat=4), 30_517)]
_SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}


def save_random_bert(folder: Path, *, small: bool) -> None:
    """BERT-base, or with `small` one of two narrow layers."""
    torch.manual_seed(0)
    config = transformers.BertConfig(**_SMALL if small else {})
    transformers.BertForSequenceClassification(config).save_pretrained(folder)
    vocabulary = {token: index for index, token in enumerate([*_SPECIALS, *_WORDS])}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)


def random_texts(rows: int, seed: int) -> list[str]:
    """Lengths vary as those of review sentences do: 25 tokens on average, and seldom over 60."""
    random = np.random.default_rng(seed)
    return _texts(3 + random.gamma(3.5, 5.85, rows).astype(int), random)


def ragged_requests(count: int, seed: int) -> list[list[str]]:
    """Requests of every shape, from one word to rows that are cut, with about 4,000 tokens at most."""
    random = np.random.default_rng(seed)
    requests = []
    for longest in random.permutation(np.geomspace(1, 600, count).astype(int)):
        others = int((4000 / (longest + 2)) ** random.random()) - 1
        requests.append(_texts([longest, *random.integers(1, longest + 1, others)], random))
    return requests


def _texts(lengths: Iterable[int], random: np.random.Generator) -> list[str]:
    return [
        " ".join(_WORDS[word] for word in random.integers(len(_WORDS), size=length)) for length in lengths
    ]
