"""The one way to reach a teacher: a client, to its URLs or to a server started for the purpose."""

import json
import logging
import os
import re
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from tutelage.workflows.options import TeacherOptions
from tutelage_core.errors import ModelError, TutelageError, UsageError
from tutelage_proto.blocking import TeacherClient
from tutelage_services.settings import EngineOptions

log = logging.getLogger("tutelage")

# Nobody restarts a child that has died, so there is little to wait for.
_CHILD_WAIT_SECONDS = 20


def teacher_names(options: TeacherOptions) -> tuple[str, ...]:
    teacher = options.teacher or ()
    assert not isinstance(teacher, TeacherClient)
    return (os.fspath(teacher),) if isinstance(teacher, str | os.PathLike) else tuple(teacher)


def engine_options(options: TeacherOptions) -> EngineOptions:
    """For a teacher that is given as MODEL."""
    device, precision, revision = options.teacher_device, options.teacher_precision, options.teacher_revision
    return EngineOptions(device, precision=precision, revision=revision, task=options.task)


def teacher_urls(teachers: tuple[str, ...]) -> list[str]:
    """The URLs, which may also be joined by commas; empty when `teachers` names a model."""
    if len(teachers) == 1 and not _is_url(teachers[0].partition(",")[0].strip()):
        return []
    names = [name.strip() for teacher in teachers for name in teacher.split(",") if name.strip()]
    if not names or not all(map(_is_url, names)):
        raise UsageError("--teacher takes one model, or one or more URLs of the same served teacher.")
    return [name if "://" in name else f"http://{name}" for name in names]


@contextmanager
def open_teacher(options: TeacherOptions, **engine: Any) -> Iterator[TeacherClient]:
    """Yield a client whose teacher has answered. `engine` are more of the `EngineOptions` of a MODEL."""
    if isinstance(options.teacher, TeacherClient):
        yield options.teacher
        return
    with ExitStack() as stack:
        names = teacher_names(options)
        urls, api_key, wait = teacher_urls(names), options.api_key, options.wait
        if not urls:
            api_key, wait = secrets.token_urlsafe(), min(wait, _CHILD_WAIT_SECONDS)
            child = _child_server(names[0], replace(engine_options(options), **engine), api_key)
            urls = [stack.enter_context(child)]
        client = TeacherClient(
            urls,
            batch_size=options.teacher_batch_size,
            concurrency=options.concurrency,
            api_key=api_key,
            max_length=options.teacher_max_length,
            wait=wait,
            ca_file=options.ca_file,
        )
        stack.enter_context(client).info()
        yield client


def _is_url(teacher: str) -> bool:
    return "://" in teacher or bool(re.fullmatch(r"[\w.-]+:\d+/?", teacher) and not Path(teacher).exists())


@contextmanager
def _child_server(model: str, engine: EngineOptions, api_key: str) -> Iterator[str]:
    settings = {
        "model": model,
        "engine": asdict(engine),
        "api_key": api_key,
        "log_level": log.getEffectiveLevel(),
    }
    log.info("Starting the teacher %s.", model)
    # -P keeps a user's own files in the working directory from shadowing modules.
    command = [sys.executable, "-P", "-m", "tutelage.workflows.child_server"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        assert child.stdin and child.stdout
        try:
            print(json.dumps(settings), file=child.stdin, flush=True)
            answer = json.loads(child.stdout.readline() or "{}")
            if "error" in answer:
                raise (ModelError if answer["exit_code"] == 2 else TutelageError)(answer["error"])
            if "url" not in answer:
                raise TutelageError(
                    f"The teacher's process ended with code {child.wait()} before it was ready. "
                    "If it printed no cause, it most likely ran out of memory."
                )
            yield answer["url"]
        finally:
            child.kill()
