"""Whatever table we write reads back as the same rows."""

import bz2
import gzip
import lzma

import openpyxl
import pyarrow
import pytest
from hypothesis import example, given, settings, strategies

from tutelage_core.data.gold import load_gold
from tutelage_core.errors import DataError
from tutelage_core.tables import content_digest, read_records, read_texts
from tutelage_core.tables.writing import output_format, write_rows

PIECES = [*"ab'=+-@ ,;|\"\\\n\t\x1b\x00é😀\u2028", "_x0041_", "#N/A", "text", "007", "__label__a", '\\"']
TEXTS = strategies.lists(strategies.sampled_from(PIECES), max_size=5).map("".join)
ROWS = strategies.lists(strategies.tuples(TEXTS, strategies.sampled_from([None, "-", "b, c"])), min_size=1)
UNPACK = {
    "gz": gzip.decompress,
    "bz2": bz2.decompress,
    "xz": lzma.decompress,
    "zst": lambda packed: pyarrow.input_stream(pyarrow.py_buffer(packed), compression="zstd").read(),
}


def suggested(path, rows):
    batch = [
        {"id": at, "text": text, "guess": "a", "confidence": 0.5, "label": label}
        for at, (text, label) in enumerate(rows)
    ]
    write_rows([batch[:2], batch[2:]], path, output_format(path))
    return path


@pytest.mark.parametrize("name", ["a.csv", "a.csv.zst", "a.jsonl", "a.xlsx", "a.parquet", "a.parquet.gz"])
@settings(derandomize=True, max_examples=40, deadline=None)
@given(ROWS)
@example([("=1+1", "-"), ("'=1", None), ("'tis", "-"), ("-3", None), ("'-3", None), ("\n=1", None)])
def test_any_text_and_label_come_back(tmp_path_factory, name, rows):
    path = suggested(tmp_path_factory.getbasetemp() / name, rows)
    assert [(record.row.text, record.label) for record in read_records(path, labels=True)] == rows
    assert [row.text for row in read_texts(path)] == [text for text, _ in rows]


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.xlsx"])
def test_a_partly_labelled_file_is_gold_and_unlabeled_text(tmp_path, name):
    gold = load_gold(None, suggested(tmp_path / name, [("=A1", "x"), ("@you", None), ("+1 yes", "y")]))
    assert (gold.dev.texts, gold.task.labels) == (["=A1", "+1 yes"], ("x", "y"))
    assert [row.text for row in gold.unlabeled] == ["@you"]


def test_an_apostrophe_in_another_programs_csv_is_text(tmp_path):
    (tmp_path / "a.csv").write_text("text,label\n'@you' he said,x\n")
    assert [row.text for row in read_texts(tmp_path / "a.csv")] == ["'@you' he said"]


def test_a_workbook_holds_no_formula_and_cuts_no_text(tmp_path):
    write_rows([[{"=a": "=1+1", "id": 10**17 + 1, "n": 0.5, "error": "#N/A"}]], tmp_path / "a.xlsx", "xlsx")
    header, row = openpyxl.load_workbook(tmp_path / "a.xlsx").active.rows
    assert [cell.value for cell in row] == ["=1+1", "100000000000000001", 0.5, "#N/A"]
    assert [cell.data_type for cell in (header[0], *row)] == ["s", "s", "s", "n", "s"]
    with pytest.raises(DataError, match="Row 2 has a text of 40,000 characters"):
        suggested(tmp_path / "b.xlsx", [("a", None), ("a" * 40_000, None)])
    assert not (tmp_path / "b.xlsx").exists()


@pytest.mark.parametrize("packing", UNPACK)
def test_a_file_is_packed_as_its_name_says_and_unpacked_under_any_name(tmp_path, packing):
    plain, packed = (
        suggested(tmp_path / name, [("café", "x")]) for name in ("a.jsonl", f"a.jsonl.{packing}")
    )
    content = packed.read_bytes()
    assert UNPACK[packing](content) == plain.read_bytes()
    for name, held in [("b.jsonl", content), ("b.jsonl.gz", content), ("c.jsonl.gz", plain.read_bytes())]:
        (tmp_path / name).write_bytes(held)
        assert [row.text for row in read_texts(tmp_path / name)] == ["café"]
        assert content_digest(tmp_path / name) == content_digest(plain)
    for damaged in (content[:-9], content[:6] + b"\xff" * 20 + content[26:]):
        packed.write_bytes(damaged)
        with pytest.raises(DataError, match="cut or damaged"):
            list(read_texts(packed))
