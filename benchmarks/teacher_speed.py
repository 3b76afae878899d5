"""The teacher over HTTP with its cache off, in turns with a plain ONNX Runtime loop, on the SST-2 dev rows.

python benchmarks/teacher_speed.py --data data
"""

import argparse
import statistics
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from plain_onnx import PlainModel, export
from teacher_peers import TEACHER, start_tutelage

from tutelage import TeacherClient
from tutelage_core.cores import usable_cores
from tutelage_core.tables import TableOptions, read_texts

LOOP = "plain ONNX Runtime loop"


def in_batches(label, texts, size=64):
    return np.concatenate([label(texts[start : start + size]) for start in range(0, len(texts), size)])


def transformers_logits(model, texts):
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model)
    classifier = AutoModelForSequenceClassification.from_pretrained(model)

    @torch.inference_mode()
    def label(batch):
        return classifier(
            **tokenizer(batch, padding=True, truncation=True, return_tensors="pt")
        ).logits.numpy()

    order = np.argsort([len(text) for text in texts])
    return in_batches(label, [texts[index] for index in order], 32)[np.argsort(order)]


def take_turns(contenders, texts, rounds):
    rates, logits = {name: [] for name in contenders}, {}
    for label in contenders.values():
        label(texts[:16])
    for _ in range(rounds):
        for name, label in contenders.items():
            started = time.perf_counter()
            logits[name] = label(texts)
            rates[name].append(len(texts) / (time.perf_counter() - started))
    return rates, logits


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default=Path("data"))
    parser.add_argument("--work", type=Path, default=Path("runs/benchmarks"), help="keeps the plain export")
    parser.add_argument("--model", default=TEACHER)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    texts = [row.text for row in read_texts(args.data / "sst2" / "dev.tsv", TableOptions())]
    plain = PlainModel(export(args.model, args.work), usable_cores())
    expected = transformers_logits(args.model, texts)
    contenders = {LOOP: lambda rows: in_batches(plain.logits, rows)}
    with ExitStack() as stack:
        for precision in ("fp32", "auto"):
            client = stack.enter_context(
                TeacherClient(stack.enter_context(start_tutelage(args.model, precision)))
            )
            contenders[f"--precision {precision} ({client.info().precision})"] = client.logits
        rates, logits = take_turns(contenders, texts, args.rounds)
        print(
            "| | rows/s, median (range) | times the loop | same label | logit error | alone against batched |"
        )
        print("|---|---|---|---|---|---|")
        for name, label in contenders.items():
            rate = statistics.median(rates[name])
            same = np.mean(logits[name].argmax(axis=1) == expected.argmax(axis=1))
            moved = np.abs(in_batches(label, texts[::8], 1) - logits[name][::8]).max()
            print(
                f"| {name} | {rate:.0f} ({min(rates[name]):.0f} to {max(rates[name]):.0f}) "
                f"| {rate / statistics.median(rates[LOOP]):.2f} | {same:.1%} "
                f"| {np.abs(logits[name] - expected).max():.2g} | {moved:.2g} |"
            )


if __name__ == "__main__":
    main()
