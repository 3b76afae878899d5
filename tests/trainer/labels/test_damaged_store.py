import random
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from tests.fake_engine import FakeEngine, expected
from tests.servers import metric, serve_engine
from tutelage import TeacherClient
from tutelage_core.errors import TutelageError
from tutelage_core.label_store import LabelStore, Stored, store_key
from tutelage_core.tables import Row
from tutelage_trainer.labels.labeller import open_labeller

TEXTS = [f"row {index} " + "word " * index for index in range(20)]
ROWS = [Row(text) for text in TEXTS]
KEY = store_key(TEXTS[7], None)


@pytest.fixture(scope="module")
def url():
    with serve_engine(FakeEngine()) as server:
        yield server.url


@pytest.fixture
def label(url, tmp_path, monkeypatch):
    """Labels the rows through the store, checks the answers, and gives how many were asked for."""
    monkeypatch.setenv("TUTELAGE_CACHE", str(tmp_path))

    def label():
        before = metric(url, "tutelage_rows_total")
        with TeacherClient(url) as teacher, open_labeller(teacher) as labeller:
            answers = labeller.label(ROWS, features=True)
        np.testing.assert_array_equal(answers.logits, expected(TEXTS))
        assert answers.features[:, 0].tolist() == list(range(2, 22)) and answers.tokens == 230
        return metric(url, "tutelage_rows_total") - before

    assert label() == 20
    return label


def edit(folder, *statements):
    with closing(sqlite3.connect(next(folder.glob("labels/*.sqlite")))) as db, db:
        db.create_function("flip", 1, lambda blob: bytes([blob[0] ^ 1]) + blob[1:])
        for statement in statements:
            db.execute(statement, {"key": KEY})


@pytest.mark.parametrize("table", ["logits", "features"])
@pytest.mark.parametrize("change", ["key = flip(key)", "value = flip(value)", "tokens = 8", "value = 3"])
def test_a_damaged_row_alone_is_asked_for_again(label, tmp_path, table, change):
    edit(tmp_path, f"UPDATE {table} SET {change} WHERE key = :key")
    assert [label(), label()] == [1, 0]


def test_rows_with_no_checksum_are_kept_if_they_could_be_right_and_guarded_from_then_on(label, tmp_path):
    for value in ("x'0000c07f0000c07f'", "zeroblob(12)"):  # NaN, and three logits for two labels
        edit(tmp_path, "DELETE FROM logits_checksums", f"UPDATE logits SET value = {value} WHERE key = :key")
        assert label() == 1
    edit(tmp_path, "UPDATE logits SET value = flip(value) WHERE key != :key")
    assert label() == 19


def test_a_release_that_knows_no_checksums_can_share_the_file(tmp_path):
    ours, theirs = Stored(bytes(8), 1), Stored(np.ones(2, "<f4").tobytes(), 2)
    with closing(LabelStore(tmp_path / "a")) as store, closing(sqlite3.connect(tmp_path / "a")) as earlier:
        assert earlier.execute("PRAGMA user_version").fetchone() == (1,)
        with earlier:
            earlier.execute("INSERT OR IGNORE INTO logits VALUES (?, ?, ?)", [b"theirs", *theirs])
        store.put("logits", {b"ours": ours, b"theirs": ours, b"empty": Stored(b"", 3)})
        wanted = {b"ours": ours, b"theirs": theirs, b"empty": (b"", 3)}
        assert store.get("logits", list(wanted)) == wanted
        assert {key: tuple(row) for key, *row in earlier.execute("SELECT * FROM logits")} == wanted


def test_no_flipped_bit_gives_a_wrong_answer(tmp_path):
    chance, path = random.Random(0), tmp_path / "a.sqlite"
    rows = {store_key(str(row), None): Stored(chance.randbytes(24), row) for row in range(200)}
    with closing(LabelStore(path)) as store:
        store.put("logits", rows)
        store.put("features", rows)
    sound, mended = path.read_bytes(), 0
    for trial, place in enumerate(chance.sample([at for at, byte in enumerate(sound) if byte], 100)):
        copy = tmp_path / f"{trial}.sqlite"
        copy.write_bytes(sound[:place] + bytes([sound[place] ^ 1 << trial % 8]) + sound[place + 1 :])
        try:
            with closing(LabelStore(copy)) as store:
                for output in ("logits", "features"):
                    found = store.get(output, list(rows))
                    assert found.items() <= rows.items()
                    store.put(output, rows)
                    mended += found != rows and store.get(output, list(rows)) == rows
        except TutelageError as error:
            assert copy.name in str(error)
    assert mended > 20  # some builds of SQLite leave stale bytes in a file, where a flip harms nothing
