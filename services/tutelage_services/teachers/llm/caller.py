"""Gets one completion for a row: learns which fields the API takes, and waits out its limits."""

import logging
import random
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from typing import Any

from tutelage_core.errors import LlmError
from tutelage_core.progress import duration
from tutelage_proto.replica import Setback
from tutelage_services.teachers.llm.bill import Bill
from tutelage_services.teachers.llm.chat import Chat, Rejection, ServerSetback
from tutelage_services.teachers.llm.pace import Pace
from tutelage_services.teachers.llm.prompt import Prompt
from tutelage_services.teachers.llm.reading import Completion

log = logging.getLogger("tutelage")

Fields = dict[str, Any]

_FEW_LOGPROBS = 5
_REASONING_TOKENS = 4096
_ATTEMPTS = 4  # before an address that has never answered counts as wrong, or HTTP 500 as the row's doing
_LONGEST_BACKOFF = 30.0


class Caller:
    """`fields` are ours, and give way to the API. `body` is the user's, where None takes a field out."""

    def __init__(
        self, chat: Chat, prompt: Prompt, fields: Fields, body: Mapping[str, Any], pace: Pace, wait: float
    ) -> None:
        self._chat, self._prompt, self._pace, self._wait = chat, prompt, pace, wait
        self._body = {name: value for name, value in body.items() if value is not None}
        self._fields = _not_replaced(fields, body)
        self.bill = Bill()
        self._learning = threading.Lock()
        self._learnt = self._reached = self._waiting = False
        self._last_success = 0.0
        self._unusable: tuple[float, str] | None = None

    def ask(self, text: str, pair: str | None) -> Completion:
        """A row that the API will not take has an empty completion."""
        arrived = time.monotonic()
        if not self._learnt:
            with self._learning:
                if self._unusable and self._unusable[0] > arrived:
                    raise LlmError(self._unusable[1])  # found while this row waited
                try:
                    if not self._learnt:
                        return self._ask(text, pair)
                except LlmError as error:
                    self._unusable = time.monotonic(), str(error)
                    raise
        return self._ask(text, pair)

    def _ask(self, text: str, pair: str | None) -> Completion:
        messages = self._prompt.messages(text, pair)
        with suppress(Rejection):
            return self._complete(messages, harmless=False)
        # A failed row is remembered, so it takes the blame only if it fails again after a harmless one.
        try:
            self._complete(self._prompt.messages("a"), harmless=True)
        except Rejection as rejection:
            raise LlmError(
                f"{self._chat.url} rejects every call ({rejection}). "
                "Check the model's name, OPENAI_API_KEY, --llm-url and --llm-body."
            ) from None
        with suppress(Rejection):
            return self._complete(messages, harmless=False)
        return Completion("")

    def _complete(self, messages: list[Any], harmless: bool) -> Completion:
        fields = self._fields
        while True:
            try:
                completion = self._patiently(messages, fields | self._body, harmless)
            except Rejection as rejection:
                if self._learnt or (plainer := _plainer(fields, str(rejection), harmless)) is None:
                    raise
                fields = plainer
                continue
            if not self._learnt and completion.cost:
                self._fields, self._learnt = fields, True
                soft = "log-probabilities" if completion.tokens else "hard labels, with no log-probabilities"
                log.info("The LLM gives %s.", soft)
            return completion

    def _patiently(self, messages: list[Any], fields: Fields, harmless: bool) -> Completion:
        since = None
        for attempt in count(1):
            self._pace.wait_turn()
            try:
                completion = self._chat.complete(messages, fields)
                break
            except Setback as setback:
                if isinstance(setback, ServerSetback) and attempt >= _ATTEMPTS and not harmless:
                    raise Rejection(str(setback)) from None
                since = since or time.monotonic()
                self._hold(setback, attempt, time.monotonic() - max(since, self._last_success))
        self.bill.add_call(completion.cost)
        self._reached, self._waiting, self._last_success = True, False, time.monotonic()
        return completion

    def _hold(self, setback: Setback, attempt: int, waited: float) -> None:
        self._reached |= setback.answered
        url = self._chat.url
        if not self._reached and attempt >= _ATTEMPTS:
            raise LlmError(f"Nothing answers at {url} ({setback}). Check --llm-url.")
        backoff = min(_LONGEST_BACKOFF, 0.1 * 2.0 ** min(attempt, 10)) * random.uniform(0.5, 1)
        pause = setback.pause or backoff
        state = "is over its rate limit" if setback.busy else "is out of service"
        if waited + setback.pause >= self._wait:
            raise LlmError(
                f"{url} {state} for more than {duration(self._wait)} ({setback}). Every answer so far is "
                "stored: run the same command again later, or allow longer with --llm-wait."
            )
        if self._reached and not self._waiting and waited + pause > 5:
            self._waiting = True
            log.warning("%s %s (%s). Waiting up to %s.", url, state, setback, duration(self._wait))
        self._pace.hold(min(pause, self._wait - waited))


def _not_replaced(fields: Fields, body: Mapping[str, Any]) -> Fields:
    """Our fields, less those that the user's body sets, sets by a newer name, or turns off."""
    replaced = set(body)
    if "max_completion_tokens" in body:
        replaced.add("max_tokens")
    if not body.get("logprobs", True):
        replaced.add("top_logprobs")
    return {name: value for name, value in fields.items() if name not in replaced}


def _plainer(fields: Fields, complaint: str, guess: bool) -> Fields | None:
    """The fields to try next: without the one complained of or, to `guess`, the least usual."""

    def without(*names: str) -> Fields:
        return {name: value for name, value in fields.items() if name not in names}

    complaint = complaint.lower()
    if "top_logprobs" in complaint and fields.get("top_logprobs", 0) > _FEW_LOGPROBS:
        return fields | {"top_logprobs": _FEW_LOGPROBS}
    steps = {
        "logprobs": without("logprobs", "top_logprobs"),
        "temperature": without("temperature"),
        # A model that wants the newer name reasons first, which counts against the limit.
        "max_tokens": without("max_tokens") | {"max_completion_tokens": _REASONING_TOKENS},
    }
    sent = [name for name in steps if name in fields]
    named = [name for name in sent if name in complaint] or (sent if guess else [])
    return steps[named[0]] if named else None
