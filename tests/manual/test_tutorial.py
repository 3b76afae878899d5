import csv
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import httpx

from tests.servers import run_server
from tests.tiny_models import build_base, reviews
from tutelage.cli import app

ROOT = Path(__file__).parents[2]
BASE = "sentence-transformers/all-MiniLM-L6-v2"


def test_the_tutorials_commands_lead_from_a_csv_to_a_served_student(tmp_path, monkeypatch):
    blocks = re.findall(
        r"```sh\n(.*?)\n```", (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8"), re.DOTALL
    )
    finetune, distill, predict, serve, curl = map(shlex.split, blocks)
    monkeypatch.chdir(tmp_path)
    build_base(tmp_path / BASE)  # a folder of that name stands in for the download
    with open("reviews.csv", "w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *reviews(200, 1)])

    app([*finetune[1:], "--learning-rate", "3e-3", "--epochs", "12"], standalone_mode=False)
    quick = ["--budget", "3000", "--steps", "200", "--no-baseline", "--word-vectors", "none"]
    app([*distill[1:], *quick], standalone_mode=False)
    piped = subprocess.run(
        [sys.executable, "-m", *predict[3:]], input=predict[1], capture_output=True, text=True
    )
    assert json.loads(piped.stdout)["label"] == "positive"
    with run_server(serve[2]) as served:
        url = curl[1].replace(f"http://127.0.0.1:{serve[-1]}", served.url)
        reply = httpx.post(url, content=curl[-1], headers=[curl[3].split(": ")], trust_env=False)
    assert reply.json()["predictions"][0]["label"] == "positive"
