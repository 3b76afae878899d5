"""Builds the images of docker-compose.yml, runs its three services, and asks the student a question.

    make images

The teacher and the encoder for word vectors are tiny ones, made on the spot. Docker runs the services where
it has an engine, and `chroots.py` elsewhere. Compose reads its variables from the environment, not `.env`.
"""

import json
import os
import secrets
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from deploy import chroots
from tests.runs import write_rows
from tests.tiny_models import build_encoder, build_teacher, reviews

ROOT = Path(__file__).parents[1]
# Runs in the student's container.
QUESTION = """
import os, httpx
assert os.getuid() != 0, "the student runs as root"
url, body = "http://127.0.0.1:8000/v1/classify", {"texts": ["a great film", "a dull film"]}
assert httpx.post(url, json=body, trust_env=False).status_code == 401, "the student asks for no key"
key = {"Authorization": "Bearer " + os.environ["TUTELAGE_API_KEY"]}
reply = httpx.post(url, json=body, headers=key, trust_env=False).raise_for_status().json()
assert [row["label"] for row in reply["predictions"]] == ["positive", "negative"], reply
"""


def write_data(folder: Path) -> None:
    build_teacher(folder / "teacher")
    build_encoder(folder / "encoder")
    write_rows(folder / "train.tsv", reviews(60, 1))
    write_rows(folder / "dev.tsv", reviews(100, 2))
    (folder / "unlabeled.txt").write_text("".join(f"{text}\n" for text, _ in reviews(600, 3)))
    for path in [folder, *folder.rglob("*")]:  # the images' user is not ours
        path.chmod(0o755 if path.is_dir() else 0o644)


def has_engine() -> bool:
    return (
        bool(shutil.which("docker"))
        and not subprocess.run(["docker", "info"], capture_output=True).returncode
    )


def main() -> None:
    flags = [f"--file={ROOT}/docker-compose.yml", f"--env-file={os.devnull}", "--project-name=tutelage-check"]
    question = ["python", "-c", QUESTION]
    with TemporaryDirectory() as data:
        variables = {
            "TUTELAGE_DATA": data,
            "TUTELAGE_MODEL": "/data/teacher",
            "TUTELAGE_BUDGET": "8000",
            "TUTELAGE_DISTILL_FLAGS": "--word-vectors /data/encoder",
            "TUTELAGE_API_KEY": secrets.token_hex(),
            "TUTELAGE_TEACHER_PORT": "0",
            "TUTELAGE_STUDENT_PORT": "0",
        }
        os.environ.update(variables | dict(os.environ))
        write_data(Path(data))
        if has_engine():
            compose = ["docker", "compose", *flags]
            try:
                subprocess.check_call([*compose, "up", "--build", "--wait", "student"])
                subprocess.check_call([*compose, "exec", "-T", "student", *question])
            finally:
                subprocess.call([*compose, "logs"])
                subprocess.call([*compose, "down", "--volumes"])
        else:
            if missing := [name for name in ("docker-compose", *chroots.PROGRAMS) if not shutil.which(name)]:
                sys.exit(f"No Docker engine answers. Start one, or install {', '.join(missing)}.")
            config = subprocess.check_output(["docker-compose", *flags, "config", "--format=json"])
            chroots.check(json.loads(config.replace(b"$$", b"$"))["services"], question)  # it escapes $
    print("The images work.")


if __name__ == "__main__":
    main()
