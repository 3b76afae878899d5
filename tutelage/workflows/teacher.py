"""The one way to reach a teacher: a client, to its URLs or to a server started for the purpose."""

import json
import logging
import os
import re
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, replace
from itertools import repeat
from pathlib import Path
from typing import Any

from tutelage.workflows.options import TeacherOptions
from tutelage_core.data.labels import label_key, list_labels
from tutelage_core.errors import ModelError, TutelageError, UsageError
from tutelage_core.options import flag
from tutelage_proto.blocking import TeacherClient
from tutelage_proto.messages import Info
from tutelage_services.settings import LLM_PREFIX, EngineOptions, NamingOptions

log = logging.getLogger("tutelage")

# Nobody restarts a child that has died, so there is little to wait for.
_CHILD_WAIT_SECONDS = 20
_LLM_CLOSING_SECONDS = 15


def teacher_names(options: TeacherOptions) -> tuple[str, ...]:
    teacher = options.teacher or ()
    assert not isinstance(teacher, TeacherClient)
    return (os.fspath(teacher),) if isinstance(teacher, str | os.PathLike) else tuple(teacher)


def engine_options(options: TeacherOptions) -> EngineOptions:
    """For a teacher that is given as MODEL."""
    device, precision, revision = options.teacher_device, options.teacher_precision, options.teacher_revision
    return EngineOptions(
        device, precision=precision, revision=revision, task=options.task, **options.naming()
    )


def teacher_urls(teachers: tuple[str, ...], option: str = "--teacher") -> list[str]:
    """The URLs, which may also be joined by commas; empty when `teachers` names a model."""
    if len(teachers) == 1 and not _is_url(teachers[0].partition(",")[0].strip()):
        return []
    names = [name.strip() for teacher in teachers for name in teacher.split(",") if name.strip()]
    if not names or not all(map(_is_url, names)):
        raise UsageError(f"{option} takes one model, or one or more URLs of the same served teacher.")
    return [name if "://" in name else f"http://{name}" for name in names]


@contextmanager
def open_teacher(options: TeacherOptions, **engine: Any) -> Iterator[TeacherClient]:
    """Yield a client whose teacher has answered. `engine` are more of the `EngineOptions` of a MODEL."""
    if isinstance(options.teacher, TeacherClient):
        if options.naming():
            check_naming(options, options.teacher.info())
        yield options.teacher
        return
    with ExitStack() as stack:
        names = teacher_names(options)
        urls, api_key, wait = teacher_urls(names), options.api_key, options.wait
        if not (served := bool(urls)):
            if names[0].startswith(LLM_PREFIX) and options.llm_wait is None:
                engine["llm_wait"] = wait
            url, api_key = stack.enter_context(
                child_server(names[0], replace(engine_options(options), **engine))
            )
            urls, wait = [url], min(wait, _CHILD_WAIT_SECONDS)
        client = TeacherClient(
            urls,
            batch_size=options.teacher_batch_size,
            concurrency=options.concurrency,
            api_key=api_key,
            max_length=options.teacher_max_length,
            wait=wait,
            ca_file=options.ca_file,
        )
        info = stack.enter_context(client).info()
        if served:
            check_naming(options, info)
        yield client


def check_naming(options: NamingOptions, info: Info) -> None:
    """A teacher that is served already cannot be changed, so these options can only agree with it."""
    given = options.naming()
    if names := given.pop("labels", None):
        theirs = dict(zip(map(label_key, info.labels), info.descriptions or repeat(""), strict=False))
        if sorted(map(label_key, names.labels)) != sorted(map(label_key, info.labels)):
            raise _served("labels", f"has the labels {list_labels(info.labels)}" if theirs else "has none")
        if any(about and about != theirs[label_key(name)] for name, about in names.labels.items()):
            raise _served("labels", "has other descriptions")
        if info.kind == "llm" and names.instruction not in ("", info.instruction):
            raise _served("labels", "has another instruction")
    if given.pop("template", info.template) != info.template:
        raise _served("template", f"has the template {info.template!r}" if info.template else "has none")
    if given:
        raise _served(min(given), "has its own settings")


def _served(option: str, difference: str) -> UsageError:
    return UsageError(
        f"{flag(option)} cannot change a teacher that is served already, and this one {difference}. "
        "Leave it out, or give it to `tutelage serve`."
    )


def _is_url(teacher: str) -> bool:
    return "://" in teacher or bool(re.fullmatch(r"[\w.-]+:\d+/?", teacher) and not Path(teacher).exists())


@contextmanager
def child_server(model: str, engine: EngineOptions) -> Iterator[tuple[str, str]]:
    """Yield the URL and the key of a server that lasts as long as the block."""
    api_key = secrets.token_urlsafe()
    settings = {
        "model": model,
        "engine": asdict(engine),
        "api_key": api_key,
        "log_level": log.getEffectiveLevel(),
    }
    log.info("Starting the teacher %s.", model)
    with _child(settings) as answer:
        if not answer["just_prepared"]:
            yield answer["url"], api_key
            return
    # Only a new process is rid of the libraries that prepared the model, which take hundreds of megabytes.
    with _child(settings | {"quiet_start": True}) as answer:
        yield answer["url"], api_key


@contextmanager
def _child(settings: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the answer of a child that is ready."""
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
            yield answer
        finally:
            try:
                # An LLM's server first stores the answers under way, which are paid for.
                if settings["model"].startswith(LLM_PREFIX):
                    with suppress(OSError, subprocess.TimeoutExpired):
                        child.stdin.close()
                        child.wait(_LLM_CLOSING_SECONDS)
            finally:
                child.kill()
