"""One call to an OpenAI-compatible chat API, and what its failure means."""

import math
import os
import re
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import openai
from pydantic import BaseModel, Field, ValidationError

from tutelage_core.errors import LlmError, QuotaError, UsageError
from tutelage_proto.client import check_key
from tutelage_proto.replica import Setback, skips_proxy
from tutelage_services.teachers.llm.reading import Completion, Token

CHARACTERS_A_TOKEN = 4  # we have no tokenizer for the model

# A call that is given up may still be billed, so it gets long.
_TIMEOUT = openai.Timeout(600, connect=5)
_QUOTA = re.compile(r"insufficient_quota|billing_hard_limit|credit balance", re.I)
_OF_THE_ROW = re.compile(
    r"content_filter|content_policy|invalid_prompt|context[_ ](size|length|window)|prompt is too long", re.I
)


class Rejection(Exception):
    """The API did not take a call, and did not say that the row is the cause."""


class ServerSetback(Setback):
    """HTTP 500, which some servers give for one row again and again."""


class _Likelihood(BaseModel):
    token: str
    logprob: float = Field(lt=0.01)


class _TokenLikelihoods(_Likelihood):
    top_logprobs: list[_Likelihood] | None = None


class _Likelihoods(BaseModel):
    content: list[_TokenLikelihoods]


class _Message(BaseModel):
    content: Any = None
    refusal: Any = None


class _Choice(BaseModel):
    message: _Message | None = None
    finish_reason: str | None = None
    logprobs: Any = None


class _Usage(BaseModel):
    prompt_tokens: int | None = Field(None, ge=0, lt=2**30)
    completion_tokens: int | None = Field(None, ge=0, lt=2**30)


class _Reply(BaseModel):
    choices: list[_Choice]
    usage: _Usage | None = None


class Chat:
    def __init__(self, model: str, url: str | None) -> None:
        if not (url := (url or os.environ.get("OPENAI_BASE_URL", "")).strip()):
            raise UsageError(
                "An LLM has no default host. Name its API with --llm-url or OPENAI_BASE_URL, "
                "such as http://127.0.0.1:8080/v1."
            )
        try:
            address = urlsplit(url)
            host = address.hostname if address.scheme in ("http", "https") and address.port != 0 else None
        except ValueError:
            host = None
        if not host:
            raise UsageError("--llm-url must look like http://127.0.0.1:8080/v1.")
        if "@" in address.netloc:
            raise UsageError("--llm-url cannot hold a name or a password. Put the key in OPENAI_API_KEY.")
        path = address.path.rstrip("/").removesuffix("/chat/completions")
        self.url = f"{address.scheme}://{address.netloc.lower()}{path}"
        self._model = model
        self._key = os.environ.get("OPENAI_API_KEY", "").strip()
        self._client = openai.OpenAI(
            base_url=self.url,
            api_key=check_key(self._key or "none"),
            default_query=dict(parse_qsl(address.query)),
            max_retries=0,
            timeout=_TIMEOUT,
            # A redirect would send the text to an address that the user did not name.
            http_client=openai.DefaultHttpxClient(trust_env=not skips_proxy(host), follow_redirects=False),
        )

    def complete(self, messages: list[Any], fields: dict[str, Any]) -> Completion:
        """Raises `Setback` when it is worth waiting, `Rejection`, or an error that no other row escapes."""
        try:
            response = self._client.chat.completions.with_raw_response.create(
                model=self._model, messages=messages, extra_body=fields
            )
        except openai.APIStatusError as error:
            self._raise_unless_of_the_row(error)
            return Completion("")
        except openai.APIConnectionError as error:
            raise Setback(self._quoted(error.__cause__ or error)) from None
        try:
            reply = _Reply.model_validate_json(response.content)
        except ValidationError:
            raise Rejection("its reply is not a chat completion") from None
        return _completion(reply, messages)

    def _raise_unless_of_the_row(self, error: openai.APIStatusError) -> None:
        status, said = error.status_code, str(error.body)
        message = error.body.get("message", said) if isinstance(error.body, dict) else said
        reason = f"HTTP {status}: {self._quoted(message)}"
        if status == 402 or _QUOTA.search(said):
            raise QuotaError(
                f"The quota at {self.url} is spent. Every answer so far is stored: "
                "add credit, then run the same command again."
            ) from None
        if status in (400, 413, 422, 500) and _OF_THE_ROW.search(said):
            return
        if status in (408, 409, 429) or status >= 500:
            kind = ServerSetback if status == 500 else Setback
            pause = _retry_after(error.response.headers)
            raise kind(f"HTTP {status}", answered=True, busy=status == 429, pause=pause) from None
        if status == 401:  # its message may quote part of the key
            raise LlmError(f"{self.url} needs a valid key. Set OPENAI_API_KEY.") from None
        if status not in (400, 403, 413, 422):
            raise LlmError(
                f"{self.url} did not take the call ({reason}). Check the model's name, and --llm-url, "
                "which most often ends in /v1."
            ) from None
        raise Rejection(f"{reason} ({self._quoted(error.param)})" if error.param else reason) from None

    def _quoted(self, said: object) -> str:
        text = str(said).replace(self._key, "[the key]") if self._key else str(said)
        return " ".join(text.split())[:300].rstrip(".")


def _retry_after(headers: Any) -> float:
    for name, seconds in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(ValueError):
            if 0 <= (pause := float(headers.get(name, "")) * seconds) < math.inf:
                return pause
    return 0


def _completion(reply: _Reply, messages: list[Any]) -> Completion:
    choice = reply.choices[0] if reply.choices else _Choice()
    message = choice.message or _Message()
    refused = message.refusal or choice.finish_reason == "content_filter"
    text = "" if refused else _written(message.content)
    if reply.usage and reply.usage.prompt_tokens:
        cost = reply.usage.prompt_tokens + (reply.usage.completion_tokens or 0)
    else:
        cost = (len(text) + sum(len(each["content"]) for each in messages)) // CHARACTERS_A_TOKEN
    return Completion(text, choice.finish_reason == "length", _tokens(choice.logprobs), cost)


def _written(content: object) -> str:
    """Some APIs give a list of parts, with the model's thoughts in parts of another type."""
    if isinstance(content, list):
        parts = (part for part in content if isinstance(part, dict) and part.get("type") == "text")
        return "".join(_written(part.get("text")) for part in parts)
    return content if isinstance(content, str) else ""


def _tokens(logprobs: object) -> list[Token]:
    """Empty when the server gave none, or gave them in a form of its own."""
    try:
        written = _Likelihoods.model_validate(logprobs).content
    except ValidationError:
        return []
    return [
        Token(each.token, {one.token: math.exp(one.logprob) for one in [*(each.top_logprobs or ()), each]})
        for each in written
    ]
