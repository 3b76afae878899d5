"""CSV and TSV as people save them give the clean file's rows, or a message with the line."""

import csv
import io
import logging

import pytest
from hypothesis import given, strategies

from tutelage_core.errors import DataError
from tutelage_core.tables import TableOptions, read_records, read_texts

CLEAN = [("a fine film", "pos"), ("dull café", "neg"), ("not for me", "neg")]
BODY = "a fine film,pos\ndull café,neg\nnot for me,neg\n"


def gold(folder, name, content, **options):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    records = read_records(folder / name, TableOptions(**options), labels=True, pairs=None)
    return [(record.row.text, record.label) for record in records]


def texts(folder, name, content):
    (folder / name).write_bytes(content.encode())
    return [row.text for row in read_texts(folder / name)]


SAVED = {
    "clean": "text,label\n" + BODY,
    "byte-order mark": "\ufefftext,label\n" + BODY,
    "CRLF": ("text,label\n" + BODY).replace("\n", "\r\n"),
    "CR": ("text,label\n" + BODY).replace("\n", "\r"),
    "semicolons": ("text,label\n" + BODY).replace(",", ";"),
    "tabs": ("text,label\n" + BODY).replace(",", "\t"),
    "other case and names": " Review , CATEGORY\n" + BODY,
    "empty rows": "\ntext,label\n,\n" + BODY.replace("\n", "\n  \n") + ",\n",
    "title": "Reviews, May\n\ntext,label\n" + BODY,
    "export details": "Exported,2024-01-02\nTopic,films\ntext,label\n" + BODY,
    "separator hint": "sep=|\n" + ("text,label\n" + BODY).replace(",", "|"),
    "trailing separator": ("text,label\n" + BODY).replace("\n", ",\n"),
    "no header": BODY,
    "no header, label first": "pos,a fine film\nneg,dull café\nneg,not for me",
    "parts joined": "text,label\na fine film,pos\n\ufefftext,label\ndull café,neg\nnot for me,neg\n",
    "pandas index": ",Kommentar,label\n0,a fine film,pos\n1,dull café,neg\n2,not for me,neg\n",
    "quoted with spaces": '"text", "label"\n"a fine film", "pos"\n"dull café", "neg"\n"not for me", "neg"\n',
}


@pytest.mark.parametrize("how", SAVED)
def test_a_saved_file_gives_the_clean_rows(tmp_path, how):
    assert gold(tmp_path, "a.CSV", SAVED[how]) == CLEAN


def test_skipped_title_lines_are_told(tmp_path, caplog):
    with caplog.at_level(logging.INFO, "tutelage"):
        gold(tmp_path, "a.csv", SAVED["export details"])
    assert "the header is on line 3; skipped 2 above it" in caplog.text


def test_texts_and_labels_that_look_missing_or_numeric_stay_text(tmp_path):
    rows = gold(tmp_path, "a.csv", "text,label\nNA,None\nnull,01\n007,nan\n")
    assert rows == [("NA", "None"), ("null", "01"), ("007", "nan")]


@pytest.mark.parametrize(
    "rows",
    [
        ['"never closed', "second", "third"],
        ['"opens here', "between", 'a disk of 5"'],
        ['"Quoted whole"', 'he said "no"', '"Yes" she said', '"a, b"'],
        ['"', '""', '"'],
    ],
)
def test_quotes_in_an_unquoted_tsv_are_text(tmp_path, rows):
    content = "text\tlabel\n" + "".join(f"{text}\tpos\n" for text in rows)
    assert gold(tmp_path, "a.tsv", content) == [(text, "pos") for text in rows]
    assert texts(tmp_path, "b.tsv", "text\n" + "\n".join([rows[0], "next"])) == [rows[0], "next"]


def test_an_open_quote_in_a_csv_swallows_nothing(tmp_path):
    rows = gold(tmp_path, "a.csv", 'text,label\n"open,pos\nplain,neg\n"a, b",pos\n')
    assert rows == [('"open', "pos"), ("plain", "neg"), ("a, b", "pos")]


awkward = strategies.text('ab ,;"\n\té\u2028', max_size=8).map(lambda text: f"x{text}")


@given(
    strategies.lists(awkward, min_size=1, max_size=6),
    strategies.sampled_from([",", ";", "\t"]),
    strategies.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    strategies.booleans(),
)
def test_what_spreadsheets_and_pandas_write_is_read_back(tmp_path_factory, rows, separator, quoting, flip):
    rows = ['a "real" quote', *rows]
    out = io.StringIO()
    table = [("text", "label"), *((text, "pos") for text in rows)]
    csv.writer(out, delimiter=separator, quoting=quoting).writerows(
        row[::-1] if flip else row for row in table
    )
    name = "a.tsv" if separator == "\t" else "a.csv"
    assert gold(tmp_path_factory.getbasetemp(), name, out.getvalue()) == [(text, "pos") for text in rows]


def test_the_first_quoted_cell_of_a_tsv_may_come_late(tmp_path):
    content = "text\tlabel\n" + "plain\tpos\n" * 1500 + '"two\r\nlines"\tneg\n"a ""b"""\tneg\n'
    assert gold(tmp_path, "a.tsv", content)[-2:] == [("two\nlines", "neg"), ('a "b"', "neg")]


def test_a_cell_may_be_long(tmp_path):
    text = "word, " * 100_000
    assert gold(tmp_path, "a.csv", f'text,label\n"{text}",pos\n') == [(text, "pos")]


def test_a_label_called_question_is_no_header(tmp_path):
    rows = [("why is that", "question"), ("it is so", "answer"), ("and how", "question")]
    assert gold(tmp_path, "a.tsv", "".join(f"{text}\t{label}\n" for text, label in rows)) == rows


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.tsv", "a"])
@pytest.mark.parametrize(
    "lines", [["great film"], ["great film, really"], ["Review, in short: dull", "next"]]
)
def test_unlabeled_text_needs_no_header(tmp_path, name, lines):
    assert texts(tmp_path, name, "\n".join(lines)) == lines


def test_one_column_keeps_its_commas_and_its_empty_cells(tmp_path):
    assert texts(tmp_path, "a.csv", 'text\ndull, slow\n""\n"a, b"\n') == ["dull, slow", "", "a, b"]


def test_one_column_under_export_details(tmp_path):
    assert texts(tmp_path, "a.csv", "# Exported in May\nText\nfine\n") == ["fine"]


def test_columns_are_chosen_by_name_or_position(tmp_path):
    content = "Subject,Body,Queue,Owner\nHello,my card,cards,a\n,only a body,other,b\n"
    rows = gold(tmp_path, "a.csv", content, text_columns=("subject", "body"), label_column="queue")
    assert rows == [("Hello my card", "cards"), ("only a body", "other")]
    assert gold(tmp_path, "a.tsv", "gj04\t1\t\tIt is so.\n", text_columns=("4",), label_column="2") == [
        ("It is so.", "1")
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.tsv",
            "text\tlabel\nok\tpos\na\tb\tpos\n",
            r"a.tsv, line 3: 3 columns .* 2 are expected \(text, label\)",
        ),
        (
            "a.csv",
            'text,label\n"two\nlines",pos\ndull, slow,neg\n',
            "a.csv, line 4: 3 columns.*double quotes",
        ),
        ("a.csv", "text,label\nbroken\nline,neg\n", "a.csv, line 2: 1 column "),
        ("a.tsv", "7\tfine film\tpos\n8\tdull\tneg\n", "a.tsv, line 1: .* 3 columns .*--text-column"),
        (
            "a.csv",
            "Kommentar,Urteil\ngut so,ja\nnicht gut,ja\n",
            "line 1: .*'Kommentar', 'Urteil'.*--label-column",
        ),
        ("a.csv", "text,category,intent\na,b,c\n", "'category' or 'intent'.*--label-column"),
        ("a.csv", "text,text,label\na,b,c\n", "'text' or 'text'.*--text-column"),
        ("a.csv", "id,label,date\n1,a,2024-01-02\n", "no text column among 'id', 'label', 'date'"),
        ("a.csv", "id,text\n1,a\n", "no label column among 'id', 'text'"),
        ("a.csv", "text,label\na,#N/A\n", "line 2: .*spreadsheet error"),
        (
            "a.csv",
            b"text,label\n" + b"a,b\n" * 5000 + b"caf\xe9,b\n",
            "line 5002 is not utf-8.*--encoding cp1252",
        ),
        ("a.csv", "text,label\n".encode("utf-16"), "line 1 .*utf-16"),
        ("a.csv", "text,label\n".encode("utf-16-le"), "line 1 .*utf-16"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_what_is_ambiguous_or_broken_names_its_line_and_fix(tmp_path, name, content, message):
    with pytest.raises(DataError, match=message):
        gold(tmp_path, name, content)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "gb18030"])
def test_legacy_encodings_are_read_when_named(tmp_path, encoding):
    assert gold(tmp_path, "a.csv", SAVED["CRLF"].encode(encoding), encoding=encoding) == CLEAN
