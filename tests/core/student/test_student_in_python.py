"""A student among frames, processes and the Hub."""

import hashlib
import json
import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from huggingface_hub import ModelCard

from tests.runs import train_student
from tests.tiny_models import reviews
from tutelage import Student
from tutelage_core.errors import UsageError

TEXTS = ["a good film", None, "so awful", "superb"]
PLAIN = [text or "" for text in TEXTS]
COLUMNS = {"id": [4, 3, 2, 1], "review": TEXTS, "label": ["a"] * 4}


@pytest.fixture(scope="module")
def student(muddled):
    return Student.load(muddled.student)


@pytest.mark.parametrize(
    "given",
    [
        pd.DataFrame(COLUMNS, index=[7, 5, 3, 1]),
        pd.DataFrame(TEXTS),
        pl.DataFrame(COLUMNS),
        pa.table(COLUMNS),
        pa.record_batch(COLUMNS),
        COLUMNS | {"review": PLAIN},
        pd.Series(TEXTS, index=["columns", "b", "c", "d"]),
        pd.Series(TEXTS, dtype="string[pyarrow]"),
        pd.Series(TEXTS, dtype="category"),
        pl.Series(TEXTS),
        pa.array(TEXTS),
        pa.array(PLAIN).dictionary_encode(),
        pa.chunked_array([PLAIN[:1], PLAIN[1:]]),
        np.array(PLAIN),
    ],
    ids=lambda given: f"{type(given).__module__.partition('.')[0]} {type(given).__name__}",
)
def test_a_frame_or_a_column_gives_what_a_list_gives(student, given):
    np.testing.assert_allclose(student.logits(given), student.logits(PLAIN), atol=1e-5)
    assert [each.label for each in student.explain(given)] == student.predict(given) == student.predict(PLAIN)


def test_a_frame_is_read_by_the_columns_of_training(tmp_path):
    rows = [{"head": "note", "rest": text, "other": "it", "label": label} for text, label in reviews(100, 1)]
    student = Student.load(
        train_student(tmp_path / "run", rows, text_column=["head", "rest"], pair_column="other", steps=20)
    )
    frame = pl.DataFrame({"other": PLAIN, "text": "unread", "rest": TEXTS, "head": "the film"})
    expected = student.logits([f"the film {text}" for text in PLAIN], PLAIN)
    np.testing.assert_allclose(student.logits(frame), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (
            pd.DataFrame({"first": PLAIN, "second": PLAIN}),
            "no text column among 'first', 'second'.*pass the column",
        ),
        (pl.LazyFrame(COLUMNS), "collect"),
        (pd.Series([["a", "b"]]), "a list stands where one text"),
    ],
)
def test_an_unclear_frame_is_refused(student, given, message):
    with pytest.raises(UsageError, match=message):
        student.predict(given)


def test_a_pickle_needs_no_files_and_keeps_the_rule(abstaining, tmp_path):
    student = Student.load(shutil.copytree(abstaining, tmp_path / "gone"))
    shutil.rmtree(tmp_path / "gone")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(student.predict, PLAIN).result() == ["positive", None, "negative", "positive"]
    pickle.loads(pickle.dumps(student)).save(tmp_path / "again")
    assert Student.load(tmp_path / "again").manifest == student.manifest
    with pytest.raises(UsageError, match="new or empty folder"):
        student.save(tmp_path)


def test_a_bundle_has_a_card_that_the_hub_reads(muddled, abstaining):
    card = ModelCard.load(muddled.student / "student" / "README.md")
    assert card.data.pipeline_tag == "text-classification"
    accuracy = json.loads((muddled.student / "metrics.json").read_bytes())["dev"]["accuracy"]
    assert f"| accuracy | {accuracy:.1%}" in card.text
    assert "accuracy of 95% or more" in ModelCard.load(abstaining / "README.md").text


def test_a_hub_id_loads_and_loads_again_with_no_network(abstaining, tmp_path):
    commit, files = "a" * 40, {path.name: path.read_bytes() for path in abstaining.iterdir()}

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            path = self.path.partition("?")[0]
            body = files.get(path.rpartition("/")[2]) if path.startswith("/team/tickets/resolve/") else None
            if "/tree/" in path:
                listed = [
                    {"type": "file", "path": name, "size": len(data), "oid": commit}
                    for name, data in files.items()
                ]
                body = json.dumps(listed).encode()
            elif path.startswith("/api/"):
                siblings = [{"rfilename": name} for name in files]
                body = json.dumps({"id": "team/tickets", "sha": commit, "siblings": siblings}).encode()
            self.send_response(200 if body else 404)
            self.send_header("X-Repo-Commit", commit)
            self.send_header(
                *(("ETag", hashlib.sha1(body).hexdigest()) if body else ("X-Error-Code", "EntryNotFound"))
            )
            self.send_header("Content-Length", str(len(body or b"")))
            self.end_headers()
            return body or b""

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    def load(name, **more):
        script = f"import tutelage; print(tutelage.Student.load({name!r}).predict(['superb', '']))"
        env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HUB_CACHE": str(tmp_path),
            "NO_PROXY": "127.0.0.1",
        }
        env |= {"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1", "HF_HUB_OFFLINE": "0"} | more
        done = subprocess.run(
            [sys.executable, "-c", script], env=os.environ | env, capture_output=True, text=True
        )
        return done.stdout.strip() or done.stderr

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        try:
            assert load("team/tickets") == "['positive', None]"
            assert "team/bert on the Hub is no student" in load("team/bert")
        finally:
            hub.shutdown()
    assert load("team/tickets", HF_HUB_OFFLINE="1") == "['positive', None]"
