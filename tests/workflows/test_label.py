"""`tutelage label` through the client: every input row once, whatever stops the job."""

import gzip
import json
import shutil
import subprocess
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.fake_engine import FakeEngine, expected
from tests.servers import serve_engine, until
from tutelage.workflows import label as workflow
from tutelage.workflows.corpus.labellers import open_local
from tutelage.workflows.corpus.parts import Corpus, Cutting
from tutelage.workflows.label import LabelJob, label
from tutelage.workflows.options import TeacherOptions
from tutelage_core.data.labeled import LabeledSet, part_path
from tutelage_core.errors import DataError, UsageError
from tutelage_core.tables import TableOptions
from tutelage_core.tasks import Task

TEXTS = [f"review number {number}" for number in range(95)] + ["", "NA", "好看 😀", "long " * 40, "NA"]


@pytest.fixture(scope="module")
def url():
    with serve_engine(FakeEngine()) as server:
        yield server.url


@pytest.fixture
def corpus(tmp_path):
    path = tmp_path / "corpus.txt"
    path.write_text("\n".join(TEXTS) + "\n", encoding="utf-8")
    return path


@pytest.fixture
def out(tmp_path):
    return tmp_path / "labeled"


def run(url, source, out, max_length=None, **job):
    options = TeacherOptions(teacher=url, teacher_max_length=max_length)
    return label(LabelJob([str(source)], out, **{"part_rows": 16} | job), partial(open_local, options))


def command(url, source, out):
    flags = ["--teacher", url, "--input", str(source), "--out", str(out), "--part-rows", "16"]
    return [sys.executable, "-m", "tutelage", "label", *flags]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name[0] != "."}


def assert_complete(out):
    table = pq.read_table(out).to_pydict()
    assert table["row"] == list(range(len(TEXTS)))
    assert table["text"] == TEXTS
    np.testing.assert_array_equal(table["logits"], expected([" ".join(text.split()[:32]) for text in TEXTS]))


def test_the_folder_is_a_plain_parquet_data_set(url, corpus, out):
    labeled, fresh_rows = run(url, corpus, out)
    assert_complete(out)
    table = pq.read_table(out).to_pydict()
    assert table["label"] == [("negative", "positive")[np.argmax(row)] for row in table["logits"]]
    assert set(table["fingerprint"]) == {"fake"}
    assert np.flatnonzero(table["truncated"]).tolist() == [98]
    assert (fresh_rows, labeled.rows, labeled.pieces, labeled.tokens) == (100, 100, 7, 95 * 3 + 37)


def test_a_damaged_part_alone_is_labelled_again(url, corpus, out):
    run(url, corpus, out)
    sound, damaged = contents(out), bytearray(part_path(out, 2).read_bytes())
    damaged[100] ^= 1
    part_path(out, 2).write_bytes(damaged)
    assert run(url, corpus, out).fresh_rows == 16
    assert contents(out) == sound


def test_a_killed_job_resumes_with_no_row_lost_or_doubled(corpus, out):
    class Stalling(FakeEngine):
        def encode(self, texts, pairs=None, max_length=None):
            if TEXTS[64] in texts:
                until(lambda: killed)
            return super().encode(texts, pairs, max_length)

    killed = False
    with serve_engine(Stalling()) as server:
        with subprocess.Popen(command(server.url, corpus, out)) as process:
            until(lambda: part_path(out, 1).exists() or process.poll() is not None)
            try:
                with pytest.raises(UsageError, match="Another process"):
                    run(server.url, corpus, out)
            finally:
                process.kill()
        killed = True
        with pytest.raises(DataError, match="not a finished labeled set"):
            LabeledSet(out)
        kept = {path: path.stat().st_mtime_ns for path in out.glob("part-*")}
        (out / ".part-0000004.parquet.0a1b2c3d.partial").write_bytes(b"PAR1 and no more")
        assert run(server.url, corpus, out).fresh_rows == 100 - 16 * len(kept)
    assert kept == {path: path.stat().st_mtime_ns for path in kept}
    assert not list(out.glob(".*.partial"))
    assert_complete(out)


def test_a_cut_or_missing_part_is_labelled_again(url, corpus, out):
    run(url, corpus, out)
    part_path(out, 6).unlink()
    part_path(out, 2).write_bytes(part_path(out, 2).read_bytes()[:-20])
    assert run(url, corpus, out).fresh_rows == 20
    assert_complete(out)


def test_the_same_rows_in_another_file_are_the_same_job(url, corpus, out):
    run(url, corpus, out)
    packed = corpus.with_name("moved.txt.gz")
    packed.write_bytes(gzip.compress(corpus.read_bytes()))
    assert run(url, packed, out).fresh_rows == 0


def test_another_teacher_is_refused_and_nothing_is_lost(url, corpus, out):
    run(url, corpus, out)
    part_path(out, 3).unlink()
    before = contents(out)
    with (
        serve_engine(FakeEngine(fingerprint="other")) as other,
        pytest.raises(UsageError, match=r"teacher\.fingerprint.*--overwrite"),
    ):
        run(other.url, corpus, out)
    with pytest.raises(UsageError, match=r"teacher\.max_length was 32, now 8"):
        run(url, corpus, out, max_length=8)
    assert contents(out) == before


def test_changed_input_is_refused_until_overwrite(url, corpus, out):
    run(url, corpus, out)
    (out / "_notes.txt").write_text("mine")
    corpus.write_text(corpus.read_text("utf-8").replace("number 50", "number fifty"), encoding="utf-8")
    with pytest.raises(UsageError, match=r"input_digest.*--overwrite"):
        run(url, corpus, out)
    corpus.write_text("great film\n")
    run(url, corpus, out, overwrite=True)
    assert pq.read_table(out)["text"].to_pylist() == ["great film"]
    assert (out / "_notes.txt").read_text() == "mine"


@pytest.mark.parametrize("edited", [TEXTS[:96], [*TEXTS, "more"], ["other", *TEXTS[1:]]])
def test_input_edited_during_the_job_is_noticed(corpus, edited):
    surveyed = Corpus(Cutting([corpus], TableOptions(), False, 16))
    corpus.write_text("\n".join(edited) + "\n", encoding="utf-8")
    with pytest.raises(DataError, match="changed while"):
        list(surveyed.parts({0, 6}))


def test_a_bad_line_is_found_before_the_teacher_is_asked(tmp_path, out):
    source = tmp_path / "corpus.jsonl"
    source.write_text('{"text": "fine"}\n' * 50 + "{broken\n")
    engine = FakeEngine()
    with serve_engine(engine) as server, pytest.raises(DataError, match="51"):
        run(server.url, source, out)
    assert not engine.batches


def test_users_files_are_never_replaced(url, corpus, out, tmp_path):
    run(url, corpus, out)
    before = contents(out)
    for source in (out, out / "*.parquet", tmp_path):
        with pytest.raises(UsageError, match="overlap"):
            run(url, source, out, overwrite=True)
    assert contents(out) == before
    (out / "_job.json").unlink()
    with pytest.raises(UsageError, match="not from `tutelage label`"):
        run(url, corpus, out, overwrite=True)


def test_empty_input_is_refused(url, corpus, out):
    corpus.write_text("")
    with pytest.raises(DataError):
        run(url, corpus, out)
    assert not out.exists()


def test_standard_input(url, corpus, out):
    done = subprocess.run(command(url, "-", out), input=corpus.read_bytes(), capture_output=True)
    assert b"100 rows" in done.stdout, done.stderr
    assert_complete(out)


@pytest.mark.parametrize(
    ("task", "column"),
    [
        (Task("multi_label", ("a", "b", "c"), thresholds=(0.1, 0.5, 0.9)), "labels"),
        (Task("regression", ("score",)), "value"),
        (Task("single_label", ("no", "yes"), pairs=True), "label"),
    ],
)
def test_other_tasks(task, column, tmp_path, out):
    source = tmp_path / "pairs.csv"
    source.write_text("text,text_pair\na dog runs,it moves\na cat sits,it flies\n")
    with serve_engine(FakeEngine(task)) as server:
        labeled = run(server.url, source, out, table=TableOptions(text_column="text")).labeled
    texts, pairs, logits = labeled.read(0)
    asked = ["a dog runs | it moves", "a cat sits | it flies"] if task.pairs else texts
    assert labeled.identity.task == task
    assert pairs == (["it moves", "it flies"] if task.pairs else None)
    np.testing.assert_array_equal(logits, expected(asked, len(task.labels)))
    assert pq.read_table(out)[column].to_pylist() == task.name(task.decide(logits))


def test_parts_are_cut_by_bytes_too(url, corpus, out, monkeypatch):
    monkeypatch.setattr(workflow, "PART_BYTES", 200)
    labeled = run(url, corpus, out).labeled
    assert_complete(out)
    parts = [labeled.read(piece)[0] for piece in range(labeled.pieces)]
    assert all(len("".join(texts[:-1]).encode()) < 200 for texts in parts) and len(parts) == 9
    assert json.loads((out / "_labeled.json").read_text())["format_version"] == 2
    part_path(out, 7).unlink()
    assert run(url, corpus, out).fresh_rows == len(parts[7])
    assert_complete(out)


def test_a_released_job_goes_on_with_its_own_parts(url, corpus, out, monkeypatch):
    monkeypatch.setattr(workflow, "PART_BYTES", 200)
    shutil.copytree(Path(__file__).parents[1] / "frozen" / "label-job-v1", out)
    assert run(url, corpus, out).fresh_rows == 100 - 16
    assert_complete(out)


def test_ids_are_kept_with_one_type_in_all_parts(url, tmp_path, out):
    rows = [{"id": at, "text": text, "label": "old", "none": {}} for at, text in enumerate(TEXTS)]
    rows[-1] |= {"id": 0.5, "meta": {"tags": ["a"]}}
    (source := tmp_path / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert run(url, source, out, keep=True).labeled.read(0)[0] == TEXTS[:16]
    assert_complete(out)
    table = pq.read_table(out).to_pydict()
    assert list(table)[-5:] == ["fingerprint", "id", "input_label", "none", "meta"]
    assert (table["id"], table["meta"]) == ([*range(99), 0.5], [None] * 99 + [{"tags": ["a"]}])
    source.write_text(source.read_text().replace('"id": 7,', '"id": 700,'))
    with pytest.raises(UsageError, match="input_digest"):
        run(url, source, out, keep=True)


def test_plain_text_has_nothing_more_to_keep(url, corpus, out):
    run(url, corpus, out, keep=True)
    assert pq.read_table(out).column_names[-1] == "fingerprint"


def test_fields_that_fit_no_column_are_found_before_the_teacher_is_asked(tmp_path, out):
    (tmp_path / "a.jsonl").write_text('{"text": "a", "id": [1]}\n')
    (tmp_path / "b.jsonl").write_text('{"text": "a", "id": 1}\n' * 2)
    engine = FakeEngine()
    with serve_engine(engine) as server, pytest.raises(DataError, match="leave --keep out"):
        run(server.url, tmp_path / "*.jsonl", out, keep=True)
    assert not engine.batches


def test_bad_rows_are_skipped_and_the_rest_summed_up(url, tmp_path, out):
    lines = [json.dumps({"text": text}) for text in TEXTS]
    (source := tmp_path / "a.jsonl").write_text("\n".join([*lines[:50], "{broken", *lines[50:]]))
    for _ in range(2):
        run(url, source, out, bad_rows="skip")
        assert_complete(out)
        summary = json.loads((out / "_summary.json").read_text())
        assert (summary["rows"], summary["skipped"], summary["cut"]) == (100, 1, 1)
        assert summary["labels"] == Counter(pq.read_table(out)["label"].to_pylist())
        assert (out / "_bad_rows.log").read_text().count("line 51 is not valid JSON") == 1
