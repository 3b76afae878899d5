"""The stored form of a labeled set."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tutelage_core.data.labeled import (
    MANIFEST,
    PIECE_ROWS,
    Identity,
    LabeledManifest,
    LabeledSet,
    Part,
    part_path,
)
from tutelage_core.errors import FormatError
from tutelage_core.tasks import Task

FROZEN = Path(__file__).parents[2] / "frozen" / "labeled-v1"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FROZEN, tmp_path / "labeled")


def test_format_1_opens():
    labeled = LabeledSet(FROZEN)
    assert labeled.identity.task == Task("single_label", ("negative", "positive"))
    assert (labeled.identity.fingerprint, labeled.rows, labeled.tokens, labeled.pieces) == (
        "frozen",
        3,
        12,
        2,
    )
    texts, pairs, logits = labeled.read(0)
    assert (texts, pairs, logits.tolist()) == (["a fine film", "太难看了"], None, [[-1.5, 2], [3, -0.25]])
    assert logits.dtype == np.float32
    assert labeled.read(1)[0] == [""]


def test_a_newer_format_is_refused_by_name(folder):
    (folder / MANIFEST).write_text(json.dumps({"format_version": 2}))
    with pytest.raises(FormatError, match="format version 2"):
        LabeledSet(folder)


@pytest.mark.parametrize("name", [MANIFEST, "part-0000001.parquet"])
def test_a_cut_file_is_named(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:50])
    with pytest.raises(FormatError, match=name):
        LabeledSet(folder)


def test_a_part_in_the_wrong_place_is_refused(folder):
    shutil.copy(part_path(folder, 0), part_path(folder, 1))
    with pytest.raises(FormatError, match="part-0000001"):
        LabeledSet(folder)


def test_damage_inside_a_part_is_never_read_as_data(folder):
    path = part_path(folder, 0)
    path.write_bytes(path.read_bytes().replace(b"a fine film", b"a vile film"))
    with pytest.raises(FormatError, match="part-0000000"):
        LabeledSet(folder).read(0)


def test_a_large_part_is_read_in_pieces(tmp_path):
    rows = PIECE_ROWS + 5
    teacher = Identity(Task("regression", ("score",)), "teacher", 8)
    logits = np.arange(rows, dtype=np.float32)[:, None]
    part = Part(0, 0, [str(row) for row in range(rows)], None)
    part_path(tmp_path, 0).write_bytes(part.encode(teacher, logits, [1] * rows, [False] * rows))
    LabeledManifest(teacher, "digest", rows, rows).write(tmp_path)
    texts, _, tail = LabeledSet(tmp_path).read(1)
    assert texts == part.texts[-5:]
    np.testing.assert_array_equal(tail, logits[-5:])
