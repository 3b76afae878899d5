"""The teacher beside Infinity, mosec and an OpenVINO loop: one model, caches off, 8 callers that send JSON.

Infinity needs older libraries than Tutelage, so the peers get an environment of their own:

    python -m venv peers && peers/bin/pip install "infinity-emb[torch,server]" mosec onnxruntime
    peers/bin/pip install openvino nncf "tokenizers<1" && peers/bin/opt_in_out --opt_out
    python benchmarks/teacher_peers.py --data data --peers peers
"""

import argparse
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import httpx
import numpy as np
import plain_onnx
import psutil

from tutelage_core.cores import usable_cores
from tutelage_core.tables import TableOptions, read_texts

TEACHER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
CALLERS = 8
NO_REPORTS = {"DO_NOT_TRACK": "1", "INFINITY_ANONYMOUS_USAGE_STATS": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}
# A server this many times slower than ours in fp32 is timed on a few rows only.
HOPELESS = 5


@contextmanager
def start(command, health):
    """Yield the URL of a server on a free loopback port, once it is ready."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url, command = f"http://127.0.0.1:{port}", [*map(str, command), "--port", str(port)]
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | NO_REPORTS) as process,
    ):
        try:
            deadline = time.monotonic() + 600
            while not is_up(url + health):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    sys.exit(f"{command[0]} did not start:\n{log.read()}")
                time.sleep(0.2)
            yield url
        finally:
            process.terminate()


def is_up(url):
    try:
        return httpx.get(url, trust_env=False).is_success
    except httpx.TransportError:
        return False


def start_tutelage(model, precision):
    flags = ["--device", "cpu", "--precision", precision, "--cache-rows", 0]
    return start([sys.executable, "-m", "tutelage", "serve", model, *flags], "/health/ready")


@dataclass(frozen=True)
class Contender:
    url: str
    field: str  # of the request, for the texts
    labels: Callable  # reads the label names from a reply

    def label(self, http, texts, per_request):
        def ask(start):
            reply = http.post(self.url, json={self.field: texts[start : start + per_request]})
            return self.labels(reply.raise_for_status().json())

        with ThreadPoolExecutor(CALLERS) as callers:
            return np.concatenate(list(callers.map(ask, range(0, len(texts), per_request))))


class Loop:
    """A peer with no server. It gets all the texts at once through a pipe, so it can sort them."""

    def __init__(self, stack, command, names):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        process = subprocess.Popen(list(map(str, command)), env=os.environ | NO_REPORTS, **pipes)
        self.process, self.names = stack.enter_context(process), names

    def label(self, http, texts, per_request):
        print(json.dumps(texts), file=self.process.stdin, flush=True)
        return np.array([self.names[index] for index in json.loads(self.process.stdout.readline())])


def start_infinity(stack, args, names):
    from huggingface_hub import snapshot_download

    folder = snapshot_download(
        args.model, allow_patterns=["config.json", "model.safetensors", "token*", "vocab*"]
    )
    infinity = [args.peers / "bin" / "infinity_emb", "v2", "--model-id", folder, "--host", "127.0.0.1"]
    flags = ["--engine", "torch", "--device", "cpu", "--no-bettertransformer", "--no-model-warmup"]
    return {
        f"Infinity {name}": Contender(
            stack.enter_context(start([*infinity, *flags, "--dtype", dtype], "/health")) + "/classify",
            "input",
            lambda reply: [max(row, key=lambda each: each["score"])["label"] for row in reply["data"]],
        )
        for name, dtype in (("fp32", "float32"), ("bf16", "bfloat16"), ("int8", "int8"))
    }


def start_mosec(stack, args, names):
    mosec = [args.peers / "bin" / "python", plain_onnx.__file__, plain_onnx.export(args.model, args.work)]
    url = stack.enter_context(
        start([*mosec, usable_cores(), "--address", "127.0.0.1", "--timeout", 600_000], "/")
    )
    return {
        "mosec fp32": Contender(
            f"{url}/inference", "texts", lambda reply: [names[np.argmax(row)] for row in reply]
        )
    }


def start_openvino(stack, args, names):
    loop = [args.peers / "bin" / "python", Path(__file__).with_name("openvino_loop.py")]
    files = [plain_onnx.export(args.model, args.work), args.data / "sst2" / "train.tsv"]
    return {"OpenVINO int8 loop": Loop(stack, [*loop, *files, usable_cores()], names)}


PEERS = {"infinity": start_infinity, "mosec": start_mosec, "openvino": start_openvino}


def start_all(stack, args):
    from transformers import AutoConfig

    contenders, names = {}, AutoConfig.from_pretrained(args.model).id2label
    for precision in ("fp32", "auto"):
        url = stack.enter_context(start_tutelage(args.model, precision))
        contenders[f"Tutelage {precision}"] = Contender(
            f"{url}/v1/classify", "texts", lambda reply: [row["label"] for row in reply["predictions"]]
        )
    for peer in args.against:
        contenders |= PEERS[peer](stack, args, names)
    return contenders


def cpu_seconds():
    """Of this process and all that it started. Only one contender works at a time."""
    this = psutil.Process()
    return sum(sum(each.cpu_times()[:2]) for each in (this, *this.children(recursive=True)))


def compare(contenders, http, texts, per_request, rounds, clock):
    def timed(name, rows, clock):
        started = clock()
        labels = contenders[name].label(http, rows, per_request)
        return len(rows) / (clock() - started), labels

    few = texts[: max(per_request // 4, 1)]
    pace = {}
    for name, contender in contenders.items():
        contender.label(http, ["warm up"], 1)
        pace[name], _ = timed(name, few, time.perf_counter)
    rates = {name: [] for name in contenders if pace[name] * HOPELESS > pace["Tutelage fp32"]}
    labels = {}
    for _ in range(rounds):
        for name in rates:
            rate, labels[name] = timed(name, texts, clock)
            rates[name].append(rate)
    medians = {name: statistics.median(each) for name, each in rates.items()}
    for name in contenders:
        if name in rates:
            same = np.mean(labels[name] == labels["Tutelage fp32"])
            each = ", ".join(f"{rate:.1f}" for rate in rates[name])
            print(f"  {name}: {medians[name]:.1f} rows/s ({each}), {same:.1%} the same label as fp32")
        else:
            slower = pace["Tutelage fp32"] / pace[name]
            print(f"  {name}: left out, {slower:.1f} times slower than our fp32 on {len(few)} of the rows")
    peers = {name: rate for name, rate in medians.items() if not name.startswith("Tutelage")}
    if in_fp32 := [rate for name, rate in peers.items() if name.endswith("fp32")]:
        print(f"  fp32: {medians['Tutelage fp32'] / max(in_fp32):.2f} times the best peer in fp32")
    print(f"  auto: {medians['Tutelage auto'] / max(peers.values()):.2f} times the best peer", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default=Path("data"))
    parser.add_argument("--peers", type=Path, required=True, help="the peers' virtual environment")
    parser.add_argument("--against", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--work", type=Path, default=Path("runs/benchmarks"), help="keeps the plain export")
    parser.add_argument("--model", default=TEACHER, help="a Hub id")
    parser.add_argument("--sentences", type=int, default=872)
    parser.add_argument("--reviews", type=int, default=32)
    parser.add_argument("--rounds", type=int, nargs=2, default=[3, 1], help="on sentences, and on reviews")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine; run it on one core")
    args = parser.parse_args()
    clock = cpu_seconds if args.cpu_time else time.perf_counter

    loads = [
        ("sentences", args.data / "sst2" / "dev.tsv", args.sentences, 32),
        ("whole reviews", args.data / "movie_reviews" / "full_reviews.txt.gz", args.reviews, 4),
    ]
    with ExitStack() as stack, httpx.Client(timeout=600, trust_env=False) as http:
        contenders = start_all(stack, args)
        for (title, path, rows, per_request), rounds in zip(loads, args.rounds, strict=True):
            if not rounds:
                continue
            texts = [row.text for row in islice(read_texts(path, TableOptions()), rows)]
            print(f"{len(texts)} {title}, {per_request} a request")
            compare(contenders, http, texts, per_request, rounds, clock)


if __name__ == "__main__":
    main()
