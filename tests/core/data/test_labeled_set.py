"""The stored form of a labeled set."""

import json
import random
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
    is_sound,
    part_path,
)
from tutelage_core.errors import FormatError
from tutelage_core.tasks import Task

FROZEN = Path(__file__).parents[2] / "frozen" / "labeled-v1"
CHECKED = FROZEN.with_name("labeled-v1-checksums-v1")


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FROZEN, tmp_path / "labeled")


@pytest.mark.parametrize("sample", [FROZEN, CHECKED])
def test_format_1_opens(sample):
    labeled = LabeledSet(sample)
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


def test_a_set_with_failed_rows_opens_without_them():
    labeled = LabeledSet(FROZEN.with_name("labeled-v1-failed"))
    texts, _, logits = labeled.read(0)
    assert (labeled.rows, labeled.failed, labeled.tokens) == (3, 2, 12)
    assert (texts, logits.tolist()) == (["a fine film"], [[-1.5, 2]])
    assert labeled.read(1)[2].shape == (0, 2)


def test_a_newer_format_is_refused_by_name(folder):
    (folder / MANIFEST).write_text(json.dumps({"format_version": 3}))
    with pytest.raises(FormatError, match="format version 3"):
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


@pytest.mark.parametrize("sample", [FROZEN, CHECKED])
def test_no_flipped_bit_in_a_part_changes_what_is_read(tmp_path, sample):
    def read():
        labeled = LabeledSet(folder)
        texts, _, logits = labeled.read(0)
        return labeled.tokens, labeled.pieces, texts, logits.tolist()

    folder = shutil.copytree(sample, tmp_path / "labeled")
    path, manifest, wanted = part_path(folder, 0), LabeledManifest.read(folder), read()
    sound, unseen = path.read_bytes(), 0
    for place in random.Random(0).sample(range(len(sound)), 300):
        path.write_bytes(sound[:place] + bytes([sound[place] ^ 1 << place % 8]) + sound[place + 1 :])
        if is_sound(folder, 0, manifest):
            unseen += 1
            assert read() == wanted
        else:
            with pytest.raises(FormatError, match="part-0000000"):
                read()
    assert sample == FROZEN or unseen < 10  # only those in the checksum's own name


@pytest.mark.parametrize(("written", "damaged"), [("positive", "posiTive"), ("1.0", "3.0")])
def test_a_manifest_that_does_not_fit_the_parts_is_refused(tmp_path, written, damaged):
    manifest = shutil.copytree(CHECKED, tmp_path / "labeled") / MANIFEST
    manifest.write_text(manifest.read_text().replace(written, damaged))
    with pytest.raises(FormatError, match=MANIFEST):
        LabeledSet(manifest.parent)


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


def test_format_2_opens_with_its_uneven_parts():
    labeled = LabeledSet(FROZEN.with_name("labeled-v2"))
    assert [labeled.read(piece)[0] for piece in range(labeled.pieces)] == [
        ["a very long text"],
        ["a", "b"],
        ["c"],
    ]
