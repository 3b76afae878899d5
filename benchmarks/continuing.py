"""What `--init-from` on the rows of new labels alone does to the old labels.

    python benchmarks/continuing.py TRAIN TEST --new 7 --out DIR [--labels 12] [--runs old ...]

The labels are shuffled; of the first `--labels`, the first `--new` are kept from the old student.
With "mixed text", half of the new labels' rows are gold, and the rest hide unlabeled among the old text.
"""

import argparse
import random
from pathlib import Path

import numpy as np

from tutelage import distill
from tutelage_core.tables import read_records


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("train", "test"):
        parser.add_argument(name)
    parser.add_argument("--new", type=int, required=True)
    parser.add_argument("--labels", type=int)
    parser.add_argument("--student", default="bow")
    parser.add_argument("--runs", nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    given = parser.parse_args()
    train, test = (
        [{"text": each.row.text, "label": each.label} for each in read_records(path, labels=True)]
        for path in (given.train, given.test)
    )
    labels = sorted({row["label"] for row in train})
    random.Random(1).shuffle(labels)
    new, old = labels[: given.new], labels[given.new : given.labels]

    def having(rows: list[dict], wanted: list[str]) -> list[dict]:
        return [row for row in rows if row["label"] in wanted]

    def texts(rows: list[dict]) -> list[str]:
        return [row["text"] for row in rows]

    fresh = having(train, new)
    continued = {"init_from": given.out / "old", "train": fresh}
    reminded = continued | {"train": fresh + [row for label in old for row in having(train, [label])[:5]]}
    runs = {
        "old": {"train": having(train, old)},
        "no rehearsal": continued | {"rehearse": False},
        "made-up text": continued,
        "old text": continued | {"unlabeled": texts(having(train, old))},
        "mixed text": continued | {"train": fresh[::2], "unlabeled": texts(having(train, old) + fresh[1::2])},
        "five old rows, no rehearsal": reminded | {"rehearse": False},
        "five old rows": reminded,
        "all rows anew": {"train": having(train, old + new)},
    }
    for name in given.runs or runs:
        student = distill(out=given.out / name, student=given.student, folds=0, **runs[name]).student
        old_score, new_score = (
            np.mean([student.predict([row["text"]]) == [row["label"]] for row in having(test, wanted)])
            for wanted in (old, new)
        )
        print(f"{name}: {old_score:.1%} on the old labels, {new_score:.1%} on the new", flush=True)


if __name__ == "__main__":
    main()
