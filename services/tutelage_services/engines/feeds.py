"""Lay a batch of rows out as a model's input arrays: padded to a rectangle, or end to end."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tutelage_services.engines.base import Encoded

Feeds = dict[str, NDArray[Any]]


def padded(rows: Sequence[Encoded], pad_id: int, length: int = 0) -> Feeds:
    """The inputs of a transformers model, padded on the right to the longest row or to `length`."""
    lengths, ids, type_ids = _flatten(rows)
    filled = np.arange(max(lengths.max(), length)) < lengths[:, None]
    feeds = {
        "input_ids": np.full(filled.shape, pad_id, np.int64),
        "token_type_ids": np.zeros(filled.shape, np.int64),
        "attention_mask": filled.astype(np.int64),
    }
    feeds["input_ids"][filled] = ids
    feeds["token_type_ids"][filled] = type_ids
    return feeds


def packed(rows: Sequence[Encoded], position_pad: int | None) -> Feeds:
    """The inputs of the tuned graph. RoBERTa counts positions on from its `position_pad` id, and skips it.

    `slots` [rows, longest] points at each row's tokens, `filled` marks those that exist, and `places`
    points back. `groups` has the first token, the end and the length of each run of equally long rows.
    """
    lengths, ids, type_ids = _flatten(rows)
    starts = lengths.cumsum() - lengths
    columns = np.arange(lengths.max())
    filled = columns < lengths[:, None]
    slots = (starts[:, None] + columns) * filled
    if position_pad is None:
        positions = np.nonzero(filled)[1]
    else:
        counted = (ids != position_pad)[slots]
        positions = (counted.cumsum(axis=1) * counted)[filled] + position_pad
    firsts = np.flatnonzero(np.diff(lengths, prepend=0))
    bounds = np.append(starts[firsts], len(ids))
    return {
        "input_ids": ids,
        "token_type_ids": type_ids,
        "position_ids": positions,
        "lengths": lengths,
        "slots": slots,
        "filled": filled,
        "places": np.flatnonzero(filled),
        "groups": np.stack([bounds[:-1], bounds[1:], lengths[firsts]], axis=1),
    }


def _flatten(rows: Sequence[Encoded]) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    lengths = np.array([len(row.ids) for row in rows], np.int64)
    ids = np.fromiter(chain.from_iterable(row.ids for row in rows), np.int64, int(lengths.sum()))
    if all(row.type_ids is None for row in rows):
        return lengths, ids, np.zeros_like(ids)
    types = ([0] * len(row.ids) if row.type_ids is None else row.type_ids for row in rows)
    return lengths, ids, np.fromiter(chain.from_iterable(types), np.int64, len(ids))
