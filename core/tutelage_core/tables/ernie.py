"""The data folder of ERNIE's distillation recipe, read as it is."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tutelage_core.errors import DataError
from tutelage_core.tables.records import Columns, Request, Table
from tutelage_core.tables.streams import read_lines


@dataclass(frozen=True)
class ErnieFolder:
    """Its sources, to be read with `TableOptions(layout="ernie")`."""

    train: Path
    dev: Path | None
    unlabeled: Path | None
    vocabulary: Path | None

    @classmethod
    def find(cls, folder: str | os.PathLike[str]) -> "ErnieFolder":
        root = Path(folder)
        if not (root / "train").exists():
            raise DataError(
                f"{root} has no train/ folder. --data-dir takes ERNIE's layout: train/, dev/, "
                "unsup_train_aug/ and vocab.txt. For other files use --train."
            )

        def first(*names: str) -> Path | None:
            return next((root / name for name in names if (root / name).exists()), None)

        return cls(
            root / "train", first("dev"), first("unsup_train_aug"), first("vocab.txt", "vocab.bow.txt")
        )


def read_vocabulary(path: str | os.PathLike[str], encoding: str = "utf-8-sig") -> list[str]:
    """The tokens of a `vocab.txt` by id: the first tab field of each line, blank and repeated ones too."""
    tokens = [line.partition("\t")[0] for line in read_lines(Path(path), encoding)]
    if not any(tokens):
        raise DataError(f"{path} holds no words. A vocabulary has one token on each line.")
    return tokens


def open_ernie(lines: Iterator[str], file: str, request: Request) -> Table:
    """No header and no quoting: text and class number, or the student's text and the teacher's."""
    names = ["text", "label" if request.labels else "teacher_text"]

    def rows() -> Iterator[tuple[int, list[str]]]:
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            cells = line.rstrip("\t ").split("\t")
            if len(cells) > 2 or (request.labels and "\t" not in line):
                raise DataError(
                    f"{file}, line {number}: {len(cells)} column{'s' * (len(cells) > 1)} where "
                    f"ERNIE's layout has 2 ({', '.join(names)}). Keep exactly one tab on each line."
                )
            yield number, cells if len(cells) == 2 else [*cells, ""]

    chosen = Columns((0,), labels=(1,)) if request.labels else Columns((0,), teacher_text=1)
    return Table(f"{file}, line", names, chosen, rows())
