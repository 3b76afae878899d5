"""Whether explanations point at the words that matter, and the report at the rows that are mislabelled.

python benchmarks/explanations.py FILE STUDENT...
python benchmarks/explanations.py TRAIN --flip 0.05 --out DIR
"""

import argparse
import html
import random
import re
import time

import numpy as np

from tutelage import Student, distill
from tutelage_core.tables import read_records

TAKEN = 3


def take_out_words(path: str, texts: list[str]) -> None:
    student, chance = Student.load(path), random.Random(0)
    start = time.process_time()
    found = student.explain(texts)
    rate = len(texts) / (time.process_time() - start)
    found = [each for each in found if len(each.words) >= 2 * TAKEN]
    ranks = [np.argsort([-weight for _, weight in each.words]).tolist() for each in found]
    columns = [student.labels.index(each.label) for each in found]

    def score(dropped: list[list[int]]) -> float:
        rest = [
            " ".join(word for at, (word, _) in enumerate(each.words) if at not in gone)
            for each, gone in zip(found, dropped, strict=True)
        ]
        return float(student.predict_proba(rest)[range(len(rest)), columns].mean())

    whole, top = score([[]] * len(found)), score([order[:TAKEN] for order in ranks])
    drawn = score([chance.sample(order, TAKEN) for order in ranks])
    print(
        f"{path}: whole {whole:.2f}, without the top {top:.2f}, without any {drawn:.2f}; {rate:,.0f} rows/s"
    )


def flip_labels(rows: list[dict], share: float, out: str) -> None:
    chance, labels, flipped = random.Random(0), sorted({row["label"] for row in rows}), set()
    for row in chance.sample(rows, int(share * len(rows))):
        row["label"] = chance.choice([label for label in labels if label != row["label"]])
        flipped.add(row["text"].strip())
    page = (distill(out=out, train=rows).out / "report.html").read_text("utf-8")
    section = page.partition("may be mislabelled")[2].partition("</section>")[0]
    listed = list(map(html.unescape, re.findall('<div dir="auto">(.*?)</div>', section, re.DOTALL)))
    print(f"{sum(text in flipped for text in listed)} of the {len(listed)} listed rows were flipped")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("students", nargs="*")
    parser.add_argument("--flip", type=float)
    parser.add_argument("--out")
    given = parser.parse_args()
    rows = [{"text": each.row.text, "label": each.label} for each in read_records(given.file, labels=True)]
    for student in given.students:
        take_out_words(student, [row["text"] for row in rows])
    if given.flip:
        flip_labels(rows, given.flip, given.out)


if __name__ == "__main__":
    main()
