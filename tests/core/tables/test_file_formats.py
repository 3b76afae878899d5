"""Every format and kind of source gives the same rows."""

import gzip
import hashlib
import json
import os
import subprocess
import sys
import threading
import tracemalloc
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from tutelage_core.data.gold import load_gold
from tutelage_core.errors import DataError
from tutelage_core.tables import (
    ErnieFolder,
    Row,
    TableOptions,
    content_digest,
    read_records,
    read_texts,
    read_vocabulary,
)

ROWS = [("a fine café", "pos"), ("dull", "neg"), ("no label yet", None)]
OBJECTS = [{"text": text, "label": label} for text, label in ROWS]
COLUMNS = {"text": [text for text, _ in ROWS], "label": [label for _, label in ROWS]}
LINES = "".join(json.dumps(row) + "\n" for row in OBJECTS)


def labelled(source, **options):
    records = read_records(source, TableOptions(**options), labels=True, pairs=None)
    return [(record.row.text, record.label) for record in records]


def texts(source):
    return [row.text for row in read_texts(source)]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(content.encode()) if path.suffix == ".gz" else content.encode())
    return path


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


FILES = {
    "a.jsonl": LINES,
    "a.jsonl.gz": LINES,
    "lines.json": LINES,
    "no extension": LINES,
    "array.jsonl": json.dumps(OBJECTS),
    "array.json": json.dumps(OBJECTS, indent=2),
    "wrapped.json": json.dumps({"version": 1, "data": OBJECTS}),
    "columns.json": json.dumps(COLUMNS),
    "pandas.json": json.dumps({name: dict(enumerate(cells)) for name, cells in COLUMNS.items()}),
    "split.json": json.dumps({"columns": ["text", "label"], "index": [0, 1, 2], "data": ROWS}),
    "uneven.jsonl": LINES.replace("text", "Text", 1).replace(', "label": null', "").replace("\n", "\n\n"),
    "fasttext.txt": "__label__pos a fine café\ndull __label__neg\nno label yet\n",
    "table.txt": "text\tlabel\na fine café\tpos\ndull\tneg\nno label yet\t\n",
    "a [final].tsv.gz": "sentence\tlabel\na fine café\tpos\ndull\tneg\nno label yet\t\n",
}


@pytest.mark.parametrize("name", FILES)
def test_text_formats(tmp_path, name):
    path = write(tmp_path / name, FILES[name])
    assert labelled(path) == ROWS
    assert texts(str(path)) == COLUMNS["text"]


@pytest.mark.parametrize(
    "rows", [ROWS, OBJECTS, COLUMNS, pyarrow.table(COLUMNS), np.array(ROWS, object)], ids=type
)
def test_rows_from_python(rows):
    assert labelled(rows) == ROWS
    assert texts(rows) == COLUMNS["text"]
    assert len(content_digest(rows)) == 64


def test_a_pandas_frame_and_its_missing_values():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"Review": ["good", "bad", "so so"], "label": [1, 0, np.nan]})
    assert (
        labelled(frame) == labelled(frame.convert_dtypes()) == [("good", "1"), ("bad", "0"), ("so so", None)]
    )
    assert texts(pandas.Series(["good", pandas.NA])) == ["good", ""]
    assert content_digest(frame) == content_digest(frame.copy()) != content_digest(frame[:2])


def test_parquet_with_the_class_names_of_a_hub_data_set(tmp_path):
    info = {"info": {"features": {"label": {"names": ["neg", "pos"], "_type": "ClassLabel"}}}}
    table = pyarrow.table({"idx": [0, 1, 2], "sentence": COLUMNS["text"], "label": [1, 0, -1]})
    table = table.replace_schema_metadata({"huggingface": json.dumps(info)})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    assert labelled(tmp_path / "a.parquet") == ROWS


def test_a_workbook_with_notes_a_title_and_an_offset_table(tmp_path):
    table = [["Reviews"], [], [None, "Text", "Label"], *([None, *row] for row in ROWS), [], [None, 7, 1.0]]
    path = workbook(tmp_path / "a.xlsx", notes=[["Exported in May"]], data=table)
    assert labelled(path) == [*ROWS, ("7", "1")]


def test_two_tables_in_a_workbook_need_the_sheet_named(tmp_path):
    path = workbook(tmp_path / "a.xlsx", May=[("text", "label"), *ROWS], June=[("text", "label"), ("x", "y")])
    with pytest.raises(DataError, match=r"'May', 'June'.*--sheet"):
        labelled(path)
    assert labelled(path, sheet="june") == [("x", "y")]


def test_plain_text_is_one_row_for_each_line(tmp_path):
    lines = ["one", "", "two\u2028halves\x0b\x85", 'a\ttab, "and\rmore', "   ", "[1]"]
    assert texts(write(tmp_path / "a.txt", "\r\n".join(lines) + "\n")) == lines


def test_half_an_emoji_is_replaced_and_told(tmp_path, caplog):
    assert texts(write(tmp_path / "a.jsonl", '{"text": "cut \\ud83d"}\n')) == ["cut \ufffd"]
    assert "lone surrogate" in caplog.text


@pytest.mark.parametrize("header", ["text,text_pair", "Premise,Hypothesis", "sentence1,sentence2"])
def test_pairs_are_found_by_their_names(tmp_path, header):
    path = write(tmp_path / "a.csv", f"{header},label\na,b,yes\nc,d,no\n")
    assert list(read_texts(path, pairs=True)) == [Row("a", "b"), Row("c", "d")]
    assert load_gold(None, path).dev.pairs == ["b", "d"]


def test_pairs_in_plain_text_are_split_at_a_tab(tmp_path):
    assert list(read_texts(write(tmp_path / "a.txt", "a b\tc d\n"), pairs=True)) == [Row("a b", "c d")]
    with pytest.raises(DataError, match="--pair-column"):
        list(read_texts(write(tmp_path / "a.csv", "text\nalone\n"), pairs=True))


def test_parts_of_a_folder_or_glob_come_in_natural_order(tmp_path):
    for name, content in {"part-10.txt": "c", "part-2.txt.gz": "b", "part-1.csv": "text\na"}.items():
        write(tmp_path / name, content)
    for name in ("_SUCCESS", ".DS_Store", "README.md", "~$part.xlsx"):
        write(tmp_path / name, "no data")
    assert texts(tmp_path) == texts(f"{tmp_path}/*") == ["a", "b", "c"]
    assert texts([tmp_path / "part-10.txt", tmp_path / "part-1.csv"]) == ["c", "a"]


def test_a_folder_of_splits_is_not_read_as_one_table(tmp_path):
    write(tmp_path / "train.txt", "a"), write(tmp_path / "test.txt", "b")
    with pytest.raises(DataError, match=r"several splits \(test, train\)"):
        texts(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"text": "a"}\n\n{"text": "b",}\n', "a.jsonl, line 3 is not valid JSON"),
        ("a.json", '[\n\n{"text": "a"},\n}', "a.json, line 4 is not valid JSON"),
        ("a.jsonl", '{"text": "a"}\n{"text": ["b"]}\n', "line 2: a list stands"),
        ("a.json", "[" * 100_000, "not valid JSON"),
        ("a.parquet", "text", "not a readable Parquet file"),
        ("a.xlsx", "text", "not a readable xlsx"),
        ("a.xls", "text", "Save it as CSV, xlsx"),
        ("a.zip", "text", "Unpack it"),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_file_names_its_fault(tmp_path, name, content, message):
    with pytest.raises(DataError, match=message):
        texts(write(tmp_path / name, content))


def test_a_cut_gzip_file_and_a_missing_one(tmp_path):
    path = write(tmp_path / "a.txt.gz", "".join(f"line {n}\n" for n in range(5000)))
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(DataError, match="cut or damaged"):
        texts(path)
    with pytest.raises(DataError, match=r"No file matches .*b\.txt"):
        texts(tmp_path / "b.txt")


def test_the_digest_follows_the_content_alone(tmp_path):
    first = content_digest(write(tmp_path / "a.txt", "good\n"))
    assert first == content_digest(write(tmp_path / "b.txt.gz", "good\n"))
    assert first != content_digest(write(tmp_path / "a.txt", "goof\n"))
    with pytest.raises(DataError, match="Pass a list"):
        content_digest(iter(["good"]))


@pytest.mark.parametrize("line", ["a line of text", '{"text": "a line of text"}', '"a, line",of text'])
def test_memory_does_not_follow_the_file(tmp_path, line):
    name, header = {"a": ("a.txt", ""), "{": ("a.jsonl", ""), '"': ("a.csv", "text,note\n")}[line[0]]
    peaks = []
    for rows in (1_500, 6_000):
        path = write(tmp_path / name, header + f"{line}\n" * rows)
        tracemalloc.start()
        assert sum(1 for _ in read_texts(path)) == rows
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 100_000


def test_ernie_folder(tmp_path):
    write(tmp_path / "train/part.0", '"很 好\t1\n不 好\t0\n')
    write(tmp_path / "train/part.1", "text\t1\n")
    write(tmp_path / "dev/part.0", "还 行\t1\n")
    write(tmp_path / "unsup_train_aug/part.0", "很 [UNK]\t很好\n")
    write(tmp_path / "vocab.txt", "[PAD]\t0\n[UNK]\n\u2028\n很\t9\n")
    folder, options = ErnieFolder.find(tmp_path), TableOptions(layout="ernie")
    gold = load_gold(folder.train, folder.dev, options)
    assert (gold.train.texts, gold.train.targets.tolist()) == (['"很 好', "不 好", "text"], [1, 0, 1])
    assert list(read_texts(folder.unlabeled, options)) == [Row("很 [UNK]", None, "很好")]
    assert read_vocabulary(folder.vocabulary) == ["[PAD]", "[UNK]", "\u2028", "很"]
    write(tmp_path / "dev/part.1", "a\t1\na\tb\t1\n")
    with pytest.raises(DataError, match=r"part\.1, line 2: 3 columns"):
        load_gold(folder.train, folder.dev, options)


class Hub(BaseHTTPRequestHandler):
    """The routes of the Hub that a download of the data set acme/reviews uses."""

    commit = "a" * 40

    def do_GET(self):
        path, files = self.path.partition("?")[0], self.server.files
        name = path.partition(f"/resolve/{self.commit}/")[2]
        if path.startswith("/api/datasets/acme/reviews/tree/"):
            rows = [
                {"type": "file", "path": name, "size": len(data), "oid": "b" * 40}
                for name, data in files.items()
            ]
            body = json.dumps(rows).encode()
        elif path.startswith("/api/datasets/acme/reviews"):
            siblings = [{"rfilename": name} for name in files]
            body = json.dumps({"id": "acme/reviews", "sha": self.commit, "siblings": siblings}).encode()
        elif name in files:
            self.server.fetched.add(name)
            body = files[name]
        else:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.send_header("X-Repo-Commit", self.commit)
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.end_headers()
        return self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def test_hub_addresses(tmp_path):
    # The library reads its endpoint when it is imported, so the reader runs in a process of its own.
    script = """
from pathlib import Path
from tutelage_core.errors import DataError
from tutelage_core.tables import read_texts
for source in ["reviews/data/train-*.csv", "reviews@main/data/train-1.csv", "reviews/no.csv", "other/a"]:
    try:
        print([row.text for row in read_texts(Path("hf://datasets/acme/" + source))])
    except DataError as error:
        print(str(error)[:15])
"""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.files = {
            "data/train-0.csv": b"text\na\n",
            "data/train-1.csv": b"text\nb\n",
            "data/test.csv": b"text\n",
        }
        hub.fetched = set()
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        env |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path)}
        env |= {"HF_HUB_DISABLE_TELEMETRY": "1", "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
        done = subprocess.run(
            [sys.executable, "-c", script], env=env, capture_output=True, text=True, timeout=120
        )
        hub.shutdown()
    assert done.stdout.splitlines() == ["['a', 'b']", "['b']", "No file matches", "Could not fetch"], (
        done.stderr
    )
    assert {Path(name).name for name in hub.fetched} == {"train-0.csv", "train-1.csv"}


def test_a_download_that_fails_with_no_message_is_named_by_its_type(monkeypatch):
    def time_out(*_, **__):
        raise TimeoutError

    monkeypatch.setattr("huggingface_hub.snapshot_download", time_out)
    with pytest.raises(DataError, match=r"Could not fetch hf://datasets/acme/reviews: TimeoutError"):
        list(read_texts("hf://datasets/acme/reviews"))
