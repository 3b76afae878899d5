"""How much the reader takes, so that a small packed file cannot fill the memory."""

from collections.abc import Iterator

from tutelage_core.errors import DataError

LONGEST_LINE = 20_000_000  # characters, also of a cell and of a row that runs over several lines
LONGEST_DOCUMENT = 300_000_000  # bytes of a JSON document, which is read whole
LONGEST_LABEL = 1_000_000  # characters, also of a printed list
MOST_COLUMNS = 10_000
SHEET_ROWS = 1_048_576  # as in Excel
HEAD_ROWS = 1000  # are looked at to find the header, the separator and the keys
BATCH_ROWS = 4096
BATCH_BYTES = 1 << 20  # few enough to stay in the processor's cache from reading to writing


def too_long(where: str, fix: str = "Cut the text, or check that the file is a table of texts.") -> DataError:
    return DataError(f"{where} is longer than the limit of {LONGEST_LINE:,} characters. {fix}")


def too_long_a_document(file: str) -> DataError:
    return DataError(
        f"{file} is longer than the limit of {LONGEST_DOCUMENT:,} bytes for a JSON document. "
        "Save it as JSON Lines, with one object on each line."
    )


def too_wide(where: str) -> DataError:
    return DataError(f"{where} has a cell past the limit of {MOST_COLUMNS:,} columns. Remove it.")


def clipped(lines: list[str]) -> list[str]:
    """Long lines less their middle. Their ends show the layout as well, and cost less to look at."""
    return [line if len(line) < 200_000 else line[:100_000] + line[-100_000:] for line in lines]


def take_head(lines: Iterator[str], rows: int = HEAD_ROWS) -> list[str]:
    """The first lines, up to one that is not blank; fewer where they are long."""
    head, size = [], 0
    for line in lines:
        head.append(line)
        size += len(line) + 1
        if (len(head) >= rows and line.strip()) or size > LONGEST_LINE:
            break
    return head
