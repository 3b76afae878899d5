"""A teacher that pays for each row, and so stores each answer and each failure as it arrives."""

import logging
import threading
from collections.abc import Callable
from typing import NamedTuple

from tutelage_core.errors import LlmError, TutelageError, UnavailableError, UsageError
from tutelage_core.label_store import LabelStore, Stored, store_key, store_path
from tutelage_services.engines.base import Description
from tutelage_services.label_names import LabelNames
from tutelage_services.settings import EngineOptions
from tutelage_services.teachers.base import Answer, Strings, Teacher
from tutelage_services.teachers.llm.caller import Caller, Fields
from tutelage_services.teachers.llm.chat import CHARACTERS_A_TOKEN, Chat
from tutelage_services.teachers.llm.pace import Pace
from tutelage_services.teachers.llm.prompt import Prompt
from tutelage_services.teachers.llm.reading import AnswerReader, Completion
from tutelage_services.teachers.llm.under_way import UnderWay
from tutelage_services.teachers.naming import named_fingerprint, named_task

log = logging.getLogger("tutelage")

_MAX_TOKENS = 2048
_CONCURRENCY = 8
_WAIT_SECONDS = 600
_FINISH_SECONDS = 10
_FAILURES_BEFORE_AN_ANSWER = 50


class _Row(NamedTuple):
    text: str
    pair: str | None
    truncated: bool


class LlmTeacher(Teacher[_Row]):
    kind = "llm"

    def __init__(self, model: str, names: LabelNames, options: EngineOptions) -> None:
        if not model:
            raise UsageError("Give the model's name after openai:, as in openai:llama3.2.")
        task = named_task(names, options.task)
        multi_label, body = task.kind == "multi_label", options.naming().get("llm_body", {})
        chat, prompt = Chat(model, options.llm_url), Prompt(names, multi_label)
        max_tokens = options.max_length or _MAX_TOKENS
        self.names, self.prompt = names, str(prompt)
        self.concurrency = options.llm_concurrency or _CONCURRENCY
        self.description = Description(
            task=task,
            fingerprint=named_fingerprint(self.kind, task, chat.url, model, self.prompt, body, max_tokens),
            device="remote",
            backend="openai",
            precision="unknown",
            revision=None,
            unk_token=None,
            max_tokens=max_tokens,
            token_budget=1,  # with a size of 1, each worker takes one row
            feature_width=None,
            size_bytes=0,
            may_fail=True,
        )
        self._reader = AnswerReader(names.names, multi_label)
        self._pace, self._under_way = Pace(options.llm_rate), UnderWay()
        wait = _WAIT_SECONDS if options.llm_wait is None else options.llm_wait
        self._caller = Caller(chat, prompt, _fields(names, multi_label), body, self._pace, wait)
        path = store_path(self.description.fingerprint, max_tokens)
        self._store = LabelStore(path, {"logits": len(task.labels)})
        self._counting = threading.Lock()
        self._failures, self._answered = 0, False

    def read(self, texts: Strings, pairs: Strings | None, max_tokens: int | None) -> list[_Row]:
        room = CHARACTERS_A_TOKEN * (max_tokens or self.description.max_tokens)
        if pairs is None:
            return [_Row(text[:room], None, len(text) > room) for text in texts]
        half = room // 2
        return [
            _Row(text[:half], pair[:half], max(len(text), len(pair)) > half)
            for text, pair in zip(texts, pairs, strict=True)
        ]

    def size(self, question: _Row) -> int:
        return 1

    def answer(self, questions: list[_Row], features: bool) -> list[Answer | TutelageError]:
        return [self._outcome(row) for row in questions]

    def report_calls(self, listener: Callable[[int], None]) -> None:
        self._caller.bill.listener = listener

    def close(self) -> None:
        self._pace.close()
        self._under_way.finish(_FINISH_SECONDS)
        self._store.close()
        self._caller.bill.tell()

    def _outcome(self, row: _Row) -> Answer | TutelageError:
        key = store_key(row.text, row.pair)
        try:
            with self._under_way.row(key):
                return self._stored(key, row) or self._ask(key, row)
        except (LlmError, UnavailableError) as error:
            return error
        except Exception as error:
            # Not as an error that a client would answer by sending the rows again.
            cause = str(error) if isinstance(error, TutelageError) else f"{type(error).__name__}."
            return LlmError(f"An answer of the LLM could not be read or stored. {cause}")

    def _stored(self, key: bytes, row: _Row) -> Answer | None:
        if answer := self._store.get("logits", [key]).get(key):
            self._answered = True
            return Answer(answer.value, answer.tokens, row.truncated)
        if failure := self._store.get("failures", [key]).get(key):
            zeros = bytes(4 * len(self.description.task.labels))
            return Answer(zeros, failure.tokens, row.truncated, failed=True)
        return None

    def _ask(self, key: bytes, row: _Row) -> Answer:
        completion = self._caller.ask(row.text, row.pair)
        if (logits := self._reader.logits(completion)) is None:
            self._store.put("failures", {key: Stored(b"", completion.cost)})
            self._count_failure(completion)
        else:
            self._store.put("logits", {key: Stored(logits.astype("<f4").tobytes(), completion.cost)})
        # What is read back counts, since another server may have written the row first.
        answer = self._stored(key, row)
        assert answer
        return answer

    def _count_failure(self, completion: Completion) -> None:
        """Stop a caller who would pay for every row and get no label. No log holds what the LLM wrote."""
        with self._counting:
            self._failures += 1
            failures = self._failures
        if completion.cut:
            cause = (
                "The answer was cut off. If the model thinks first, turn that off, or raise max_tokens, "
                "with --llm-body."
            )
        elif completion.text.strip():
            cause = "The answer was not a label's name. Describe the labels, or use a larger model."
        else:
            cause = "The row was refused, or with the prompt it is too long for the model."
        if failures == 1:
            log.warning("The LLM gave no label for a row; later ones are only counted. %s", cause)
        if not self._answered and failures % _FAILURES_BEFORE_AN_ANSWER == 0:
            raise LlmError(f"The LLM gave no label for any of its first {failures} rows. {cause}")


def _fields(names: LabelNames, multi_label: bool) -> Fields:
    """A token is a byte at least, so the limit cuts no answer that is only names."""
    lengths = [len(name.encode()) + 2 for name in names.names]
    fields: Fields = {
        "temperature": 0,
        "max_tokens": 6 + (min(sum(lengths), 1024) if multi_label else max(lengths)),
    }
    # The tokens of a list do not tell how likely each label is.
    return fields if multi_label else fields | {"logprobs": True, "top_logprobs": 20}
