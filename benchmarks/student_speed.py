"""Raw text to label on one thread: students beside fastText with bigrams and the fp32 teacher.

    python benchmarks/student_speed.py runs/benchmark/sst2/*-distilled-0

Each pass loads the student afresh and gives it no text twice, so that it remembers no word from before.
"""

import argparse
import os
import time
from pathlib import Path
from statistics import median

from student_peers import train_fasttext

from tutelage import Student
from tutelage_core.data.gold import load_gold
from tutelage_core.tables import TableOptions, read_texts
from tutelage_services.settings import EngineOptions
from tutelage_services.teachers.loading import load_teacher

TEACHER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
PASSES = 21


def rate(predict, texts):
    start = time.perf_counter()
    assert len(predict(texts)) == len(texts)
    return len(texts) / (time.perf_counter() - start)


def teacher_rate(texts):
    engine = load_teacher(TEACHER, EngineOptions(device="cpu", precision="fp32", threads=1)).engine

    def predict(texts):
        rows = sorted(engine.encode(texts), key=lambda row: len(row.ids))
        return [
            row for at in range(0, len(rows), 32) for row in engine.run(rows[at : at + 32]).logits.argmax(1)
        ]

    predict(texts[:8])
    return rate(predict, texts)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("students", nargs="+", type=Path)
    parser.add_argument("--data", type=Path, default=Path("data"))
    options = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"

    sst2 = options.data / "sst2"
    texts = [
        row.text
        for split in ("train", "dev", "test")
        for row in read_texts(sst2 / f"{split}.tsv", TableOptions())
    ]
    data = load_gold(sst2 / "train.tsv", sst2 / "dev.tsv")
    peer = train_fasttext(data.task, data.train, epochs=5)
    rates = {name: [] for name in ["fastText", *options.students]}
    for _ in range(PASSES):
        rates["fastText"].append(rate(lambda texts: peer.predict(texts)[0], texts))
        for path in options.students:
            rates[path].append(rate(Student.load(path).predict, texts))
    teacher, peer_rate = teacher_rate(texts[:: len(texts) // 256]), median(rates.pop("fastText"))

    print(f"{len(texts):,} SST-2 sentences. Teacher {teacher:.1f} rows/s; fastText {peer_rate:,.0f} rows/s.")
    for path, passes in rates.items():
        student, ours = Student.load(path), median(passes)
        single = 1e6 / median(rate(student.predict, [text]) for text in texts[:2000])
        print(
            f"{student.manifest.student:<6} {ours:>8,.0f} rows/s, {ours / peer_rate:.2f} of fastText, "
            f"{ours / teacher:,.0f} times the teacher; one text {single:.0f} µs"
        )


if __name__ == "__main__":
    main()
