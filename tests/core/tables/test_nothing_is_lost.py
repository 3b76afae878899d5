"""A file means the same with and without its labels, and no row or word goes in silence."""

import csv
import gzip
import io
import json
import tracemalloc

import openpyxl
import pytest
from hypothesis import given, settings, strategies

from tutelage_core.errors import DataError
from tutelage_core.tables import TableOptions, content_digest, limits, read_records, read_texts
from tutelage_core.tables.batches import read_batches
from tutelage_core.tables.records import Request

ROWS = [("I was charged", "bill"), ("it is late", "post"), ("a wrong fee", "bill"), ("no box came", "post")]
TEXTS = [text for text, _ in ROWS]


def write(folder, name, content):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(content.encode())
    return folder / name


def lines(form, rows=ROWS):
    return "".join(form.format(text=text, label=label, at=at) + "\n" for at, (text, label) in enumerate(rows))


def texts(path, **options):
    return [row.text for row in read_texts(path, TableOptions(**options))]


def gold(path, **options):
    records = read_records(path, TableOptions(**options), labels=True, pairs=None)
    rows = [(record.row.text, record.label) for record in records]
    assert texts(path, **options) == [text for text, _ in rows]
    return rows


@pytest.mark.parametrize("name", ["a.txt", "a.tsv", "a.csv", "a"])
@pytest.mark.parametrize(
    "form",
    [
        *("{label}\t{text}", "{text}\t{label}", "{label},{text}", "{text};{label}"),
        *("{label}\t{text}\t", '__label__{label} "{text}"', "__label__{label}: {text}"),
        *("__label__{label} {text}", "{text} __label__{label}", '"__label__{label} {text}"'),
    ],
)
def test_a_file_with_no_header_under_any_name(tmp_path, name, form):
    assert gold(write(tmp_path, name, lines(form))) == ROWS


@pytest.mark.parametrize(
    "form", ["{label},{text}", "{label}, {text}", '{label},"{text}"', "{label};{text}", "{label} , {text}"]
)
def test_fasttexts_marks_glued_to_the_text(tmp_path, form):
    assert gold(write(tmp_path, "a.txt", lines("__label__" + form))) == ROWS
    assert gold(write(tmp_path, "a.txt", lines("__label__x,__label__" + form)))[0] == (
        TEXTS[0],
        ("x", "bill"),
    )


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("a.csv", ["great, loved it", "awful, hated it", "fine, I guess"]),
        ("a.csv", ["great; loved it", "awful; hated it", "fine; I guess", "no"]),
        ("a.csv", ["good", "bad", "text", "fine"]),
        ("a.tsv", ["good", "review", "fine"]),
        ("a.csv", ["good", "Review, please", "fine", "dull, slow", "ok"]),
        ("a.txt", ["Hi, it is late", "Hi, a wrong fee", "Hi, no box came"]),
        ("a.txt", ["what is __label__x for", "good", "bad"]),
        ("a.txt", ["__label__x is a prefix", "good", "bad"]),
        ("a.txt", ["what is __label__x for"]),
        ("a.txt", ["I type __label__x", "or __label__y", "good", "bad", "fine"]),
    ],
)
def test_lines_of_prose_stay_whole(tmp_path, name, rows):
    assert texts(write(tmp_path, name, "\n".join(rows))) == rows


def test_a_text_called_text_is_a_row(tmp_path):
    assert texts(write(tmp_path, "a.csv", "id,text\n1,text\n2,good\n")) == ["text", "good"]
    assert texts(write(tmp_path, "a.csv", "text\ngood\ntext\n")) == ["good", "text"]


def test_a_label_or_the_start_of_a_text_is_settled_by_a_flag(tmp_path):
    path = write(tmp_path, "a.csv", lines("{label}, {text}"))
    with pytest.raises(DataError, match=r"--layout lines.*--text-column 2"):
        texts(path)
    assert texts(path, layout="lines") == path.read_text().splitlines()
    assert [text.strip() for text in texts(path, text_column="2")] == TEXTS


def test_a_column_flag_is_obeyed_or_told(tmp_path, caplog):
    assert texts(write(tmp_path, "a.txt", lines("{at}\t{label}\t{text}")), text_column="3") == TEXTS
    assert gold(write(tmp_path, "a.tsv", "1\ta\n2\tb\n"), label_column="2") == [("1", "a"), ("2", "b")]
    assert texts(write(tmp_path, "a.txt", lines("{text}")), text_column="2") == TEXTS
    assert "the column flags do not apply" in caplog.text


def test_an_unknown_header_over_positions(tmp_path):
    flags = {"text_column": "3", "label_column": "1"}
    assert gold(write(tmp_path, "a.tsv", "Art\tNr\tSatz\n" + lines("{label}\t{at}\t{text}")), **flags) == ROWS
    path = write(tmp_path, "a.tsv", "Art\tNr\tSatz\n" + lines("{label}\tn{at}\t{text}"))
    with pytest.raises(DataError, match="--header yes or --header no"):
        gold(path, **flags)
    assert gold(path, header="yes", **flags) == ROWS
    assert gold(path, header="no", **flags) == [("Satz", "Art"), *ROWS]


def test_a_first_row_that_alone_has_a_rare_label_may_be_the_header(tmp_path):
    path = write(tmp_path, "a.csv", "Team,What did the customer write\n" + lines("{label},{text}", ROWS * 3))
    for flags in ({}, {"text_column": "2", "label_column": "1"}):
        with pytest.raises(DataError, match="line 1"):
            gold(path, **flags)
    assert gold(path, header="yes", **flags) == ROWS * 3
    assert gold(path, header="no")[1:] == ROWS * 3


@pytest.mark.parametrize(
    "header", ["0,1", "text,label\n----,-----", "text,label\n--- | ---", "text,label\nText, LABEL"]
)
def test_a_numbering_a_rule_or_a_second_header_is_no_row(tmp_path, header):
    assert gold(write(tmp_path, "a.csv", header + "\n" + lines("{text},{label}"))) == ROWS


def test_cells_under_unnamed_columns_are_counted(tmp_path, caplog):
    path = write(tmp_path, "a.csv", "v1,v2,,,\nham,hi,,,\nspam,call us, now, free,\n")
    assert gold(path, text_column="v2", label_column="v1") == [("hi", "ham"), ("call us, now, free", "spam")]
    assert "joined to the text: 1, first at" in caplog.text
    assert gold(write(tmp_path, "a.csv", "text,label,\na,x,\nb,x,check\n")) == [("a", "x"), ("b", "x")]
    with pytest.raises(DataError, match="line 3: 3 columns"):
        gold(write(tmp_path, "a.csv", "text,label,\na,x,\nb, c,x\n"))


def test_quotes_after_a_backslash(tmp_path):
    rows = ['said "soon"', 'a 5"', '"a", b', 'two\n"lines" \\', "C:\\dir"]
    content = r'"said \"soon\"",x|"a 5\"",x|"\"a\", b",x|"two|\"lines\" \\",x|"C:\dir",x'.replace("|", "\n")
    assert gold(write(tmp_path, "a.csv", "text,label\n" + content)) == [(text, "x") for text in rows]


@pytest.mark.parametrize(
    "form", ['text\n"{}"\nlast', 'text,label\n"{}",x\nlast,y', 'label\ttext\nx\t"{}"\ny\tlast']
)
def test_a_cell_may_have_any_number_of_lines(tmp_path, form):
    assert texts(write(tmp_path, "a.csv", form.format("a\n" * 12_000))) == ["a\n" * 12_000, "last"]


def test_null_and_a_missing_key_are_alike(tmp_path, caplog):
    assert texts(write(tmp_path, "a.jsonl", '{"text": "a"}\n{"text": null}\n{"id": 3}\n')) == ["a", "", ""]
    assert "read as blank texts: 2, first at" in caplog.text


def test_a_text_key_that_comes_late_is_told(tmp_path, caplog):
    path = write(tmp_path, "a.jsonl", '{"title": "a"}\n' * 1000 + '{"title": "a", "text": "b"}\n')
    assert texts(path) == [
        text for batch in read_batches([path], Request(TableOptions())) for text in batch.texts
    ]
    assert caplog.text.count("line 1001 has a 'text'") == 2


def test_a_folder_for_each_class(tmp_path):
    root = tmp_path / "data"
    write(tmp_path, "data/urls.txt", "no class")
    for at, (text, label) in enumerate(ROWS):
        write(root, f"{label}/{at}.txt", f"{text}\r\n\r\nThanks\r\n")
    expected = [(f"{text}\n\nThanks", label) for text, label in sorted(ROWS, key=lambda row: row[1])]
    assert [(record.row.text, record.label) for record in read_records(root, labels=True)] == expected
    assert gold(f"{root}/*/*.txt", layout="files") == expected
    before = content_digest(root, labels=True), content_digest(root)
    (root / "post").rename(root / "mail")
    assert (content_digest(root, labels=True) == before[0], content_digest(root) == before[1]) == (
        False,
        True,
    )


def test_folders_of_two_levels_need_the_flag(tmp_path):
    write(tmp_path, "may/x/1.txt", "good"), write(tmp_path, "june/y/1.txt", "bad")
    with pytest.raises(DataError, match=r"could be 'june' or 'y'.*--layout files"):
        gold(f"{tmp_path}/*/*/*")
    assert gold(f"{tmp_path}/*/*/*", layout="files") == [("bad", "y"), ("good", "x")]


def test_labelled_parts_in_folders_keep_their_own_labels(tmp_path):
    write(tmp_path, "may/a.txt", "__label__x good\n"), write(tmp_path, "june/a.txt", "__label__y bad\n")
    assert gold(tmp_path) == [("bad", "y"), ("good", "x")]


@pytest.mark.parametrize(
    ("name", "start", "repeated"),
    [
        ("a.txt.gz", "good\n", "a"),
        ("a.txt.gz", "good\r", "a"),
        ("a.csv.gz", 'text\n"', "a line of words\n"),
        ("a.jsonl.gz", '{"text": "', '\\",'),
        ("a.jsonl.gz", '{"text": "a", "more": [', '"a",'),
        ("a.txt.gz", "[", '"a",'),
        ("a.json.gz", '[{"id": 1, "text": "', "a"),
    ],
)
def test_a_line_or_cell_past_the_limit_is_refused_before_it_is_read(
    tmp_path, monkeypatch, name, start, repeated
):
    monkeypatch.setattr(limits, "LONGEST_LINE", 50_000)
    (tmp_path / name).write_bytes(
        gzip.compress((start + repeated * (20_000_000 // len(repeated))).encode(), 1)
    )
    tracemalloc.start()
    with pytest.raises(DataError, match=r"line [12] is longer than the limit of 50,000 characters"):
        texts(tmp_path / name)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000_000


@pytest.mark.parametrize(
    ("name", "content"), [("a.json", json.dumps(TEXTS * 50)), ("a.txt", "\r".join(TEXTS * 50))]
)
def test_short_texts_may_fill_a_file_that_has_no_line_feed(tmp_path, monkeypatch, name, content):
    monkeypatch.setattr(limits, "LONGEST_LINE", 100)
    assert texts(write(tmp_path, name, content)) == TEXTS * 50


@pytest.mark.parametrize("indent", [None, 1])
def test_a_json_document_has_a_limit_of_its_own(tmp_path, monkeypatch, indent):
    monkeypatch.setattr(limits, "LONGEST_LINE", 100)
    monkeypatch.setattr(limits, "LONGEST_DOCUMENT", 1000)
    with pytest.raises(DataError, match="1,000 bytes for a JSON document"):
        texts(write(tmp_path, "a.json", json.dumps(TEXTS * 50, indent=indent)))


def test_a_wide_row_and_a_long_label_are_refused(tmp_path):
    with pytest.raises(DataError, match="line 1 has a cell past the limit of 10,000 columns"):
        texts(write(tmp_path, "a.csv", ("a," * 20_000 + "\n") * 3))
    with pytest.raises(DataError, match="line 2: the label is longer than the limit"):
        gold(write(tmp_path, "a.csv", "text,label\na," + "b" * 1_000_001))


def test_a_key_is_read_by_its_own_spelling_first(tmp_path):
    content = '{"text": "a", "Text": "no"}\n{"Text": "b"}\n'
    assert texts(write(tmp_path, "a.jsonl", content)) == ["a", "b"]


def test_a_cell_in_a_workbooks_last_column_is_named(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["A2"] = "text", "good"
    book.active["XFD2"].number_format = "0.0"
    book.save(tmp_path / "a.xlsx")
    assert texts(tmp_path / "a.xlsx") == ["good"]
    book.active["XFD2"] = "x"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(DataError, match=r"XFD2.*10,000 columns"):
        texts(tmp_path / "a.xlsx")


PIECES = [*"ab ,;|\"'\\\n\té#[{\u2028", "text", "label", "__label__x ", "NA"]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    strategies.lists(strategies.lists(strategies.sampled_from(PIECES), max_size=5).map("".join), max_size=5),
    strategies.sampled_from(",;|\t"),
    strategies.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    strategies.sampled_from(["\n", "\r\n"]),
    strategies.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    strategies.sampled_from(["a.csv", "a.tsv", "a.txt"]),
    strategies.permutations(["id", "text", "label"]),
)
def test_any_dialect_reads_back(tmp_path_factory, cells, separator, quoting, end, encoding, name, order):
    rows = [('a "real" quote', "x"), *((cell.lstrip(" "), "y") for cell in cells)]
    out = io.StringIO()
    writer = csv.DictWriter(out, order, delimiter=separator, quoting=quoting, lineterminator=end)
    writer.writeheader()
    writer.writerows({"id": at, "text": text, "label": label} for at, (text, label) in enumerate(rows))
    path = tmp_path_factory.getbasetemp() / name
    path.write_bytes(out.getvalue().encode(encoding))
    assert gold(path, encoding=encoding) == rows
