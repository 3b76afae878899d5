"""Turns what the LLM wrote into logits. Nothing but a label's name is an answer."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tutelage_core.data.labels import label_key
from tutelage_core.errors import UsageError
from tutelage_core.tasks import Floats
from tutelage_services.teachers.llm.prompt import NO_LABEL

_HARD = 0.98  # the probability of a label that comes with no log-probabilities
_LEAST = 1e-6
_WRAPPING = " \t\r\n\"'`*“”‘’"
_THOUGHTS_END = "</think>"
_LEAD_IN = re.compile(r"\A\W*(?:labels?|answer)\W*:|\A\s*[-•] ", re.I)


class Token(NamedTuple):
    text: str
    choices: dict[str, float]  # the probability of this token, and of the likeliest others in its place


class Completion(NamedTuple):
    text: str  # empty when the row was refused
    cut: bool = False
    tokens: Sequence[Token] = ()
    cost: int = 0  # the tokens of the prompt and the answer


class AnswerReader:
    def __init__(self, names: Sequence[str], multi_label: bool) -> None:
        if multi_label and (name := next((name for name in names if "," in name), None)):
            raise UsageError(f"An LLM puts commas between its labels, so {name!r} cannot have one.")
        self._multi_label = multi_label
        # Names such as * and ** differ in their wrapping alone.
        bare = {label_key(name.replace("_", " ").strip(_WRAPPING)) for name in names} - {""}
        self._wrapping = _WRAPPING if len(bare) == len(names) else None
        self._columns = {self._key(name): column for column, name in enumerate(names)}

    def logits(self, completion: Completion) -> Floats | None:
        """None when the completion holds no answer."""
        answer = completion.text.rpartition(_THOUGHTS_END)[2].lstrip()
        if self._multi_label:
            return None if completion.cut else self._several(answer)
        line, ended, _ = answer.partition("\n")
        if (completion.cut and not ended) or (column := self._column(line)) is None:
            return None
        shares = self._soft(column, completion.tokens) or self._hard(column)
        return np.asarray(np.log(np.array(shares) / sum(shares)), np.float32)

    def _key(self, text: str) -> str:
        return label_key(text.replace("_", " ").strip(self._wrapping))

    def _column(self, written: str) -> int | None:
        for text in (written, _LEAD_IN.sub("", written)):
            for name in (text, text.rstrip(self._wrapping).rstrip(".。!")):
                if (column := self._columns.get(self._key(name))) is not None:
                    return column
        return None

    def _several(self, answer: str) -> Floats | None:
        columns = [self._column(name) for name in re.split(r"[,，\n]", answer) if name.strip()]
        if columns == [None] and self._key(answer.rstrip().rstrip(".")) == NO_LABEL:
            columns = []
        elif not columns or None in columns:
            return None
        signs = [1 if column in columns else -1 for column in range(len(self._columns))]
        return np.array(signs, np.float32) * np.float32(math.log(_HARD / (1 - _HARD)))

    def _hard(self, column: int) -> list[float]:
        others = len(self._columns) - 1
        return [_HARD if each == column else (1 - _HARD) / others for each in range(others + 1)]

    def _soft(self, column: int, tokens: Sequence[Token]) -> list[float] | None:
        """Follow the answer's tokens. A token that was not taken counts for the labels that it leads to.

        So labels with the same first token are told apart at the token where their names part.
        """
        ends = [at + 1 for at, token in enumerate(tokens) if _THOUGHTS_END in token.text]
        tokens = tokens[max(ends, default=0) :]
        spelt = "".join(token.text for token in tokens).lstrip().partition("\n")[0]
        if self._column(spelt) != column or _LEAD_IN.match(spelt):
            return None
        shares: dict[int, float] = defaultdict(float)
        written, reach = "", 1.0
        for token in tokens:
            ahead, kept = self._leads_to(written + token.text), 0.0
            for choice, probability in token.choices.items():
                if (labels := self._leads_to(written + choice)) == ahead:
                    kept += probability  # the token itself, or another spelling of it
                elif len(labels) == 1 or column not in labels:
                    for label in labels:
                        shares[label] += reach * probability / len(labels)
            written, reach = written + token.text, reach * min(kept, 1)
            if len(ahead) <= 1:
                break
        shares[column] += reach
        if shares[column] < _LEAST:
            return None
        # A label that was never listed is less likely than any token that was.
        rest = (1 - sum(shares.values())) / max(len(self._columns) - len(shares), 1)
        unlisted = min(rest, shares[column] / 2, *tokens[0].choices.values())
        return [max(shares.get(each, unlisted), _LEAST) for each in range(len(self._columns))]

    def _leads_to(self, written: str) -> set[int]:
        """The labels that an answer with this start may turn out to be."""
        start = self._key(written)
        if written.rstrip(" _") != written.rstrip(_WRAPPING + "_.") and start in self._columns:
            return {self._columns[start]}
        return {column for key, column in self._columns.items() if key.startswith(start)}
