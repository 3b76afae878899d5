"""What Ray costs: `tutelage label` with the local engine and with Ray, on the same rows and cores.

    python benchmarks/label_engines.py --data data

A whole command's time is a fixed start plus a time for each row. A job of a few rows gives the first,
and the difference from a large job the second. With `--teacher STUDENT` the engine costs next to
nothing, which shows how many rows the reading and writing around it can carry.
"""

import argparse
import subprocess
import sys
import time
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow.parquet as pq

from tutelage_core.data.labeled import LabeledSet
from tutelage_core.tables import read_texts

TEACHER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
FEW = 8


def timed(teacher, engine, texts, parts, out):
    source = out.with_suffix(".txt")
    source.write_text("\n".join(texts) + "\n", encoding="utf-8")
    command = [sys.executable, "-m", "tutelage", "label", "--teacher", teacher, "--engine", engine]
    command += ["--input", source, "--out", out, "--part-rows", str(max(1, len(texts) // parts))]
    started = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, default=Path("data"))
    parser.add_argument("--teacher", default=TEACHER, help="serve it once first, so that it is prepared")
    parser.add_argument("--rows", type=int, default=2400)
    parser.add_argument("--parts", type=int, default=12)
    options = parser.parse_args()
    snippets = [row.text for row in read_texts(options.data / "movie_reviews" / "snippets.txt.gz")]
    # Rows past the end of the file are numbered, or the batcher's cache would answer them.
    numbered = enumerate(islice(cycle(snippets), options.rows))
    texts = [text if at < len(snippets) else f"{text} {at}" for at, text in numbered]

    print("| engine | start, s | whole job, s | rows/s after the start | tokens/s after the start |")
    print("|---|---|---|---|---|")
    with TemporaryDirectory() as name:
        folder, logits = Path(name), []
        for engine in ("local", "ray"):
            start = timed(options.teacher, engine, texts[:FEW], FEW, folder / f"{engine}-few")
            whole = timed(options.teacher, engine, texts, options.parts, folder / engine)
            labeled = LabeledSet(folder / engine)
            rows, tokens = (amount / (whole - start) for amount in (labeled.rows - FEW, labeled.tokens))
            print(f"| {engine} | {start:.1f} | {whole:.1f} | {rows:,.0f} | {tokens:,.0f} |", flush=True)
            logits.append(np.stack(pq.read_table(folder / engine)["logits"].to_numpy()))
        size = sum(part.stat().st_size for part in labeled.folder.glob("*.parquet"))
    print(
        f"\n{labeled.tokens / labeled.rows:.1f} tokens and {size / labeled.rows:.0f} bytes of Parquet a row."
    )
    print(f"The engines' logits differ by at most {np.abs(logits[0] - logits[1]).max():.1e}.")


if __name__ == "__main__":
    main()
