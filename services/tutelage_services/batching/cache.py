"""The most recently used answers, by row digest."""

from collections import OrderedDict

# A row's float32 logits followed by any features, its token count, and whether it was cut.
Answer = tuple[bytes, int, bool]

_BYTES_A_ROW = 256


class RowCache:
    """A wide answer, such as one with features, counts as several rows, so that memory is bounded too."""

    def __init__(self, rows: int) -> None:
        self._room = rows
        self._answers: OrderedDict[bytes, Answer] = OrderedDict()

    def get(self, key: bytes) -> Answer | None:
        answer = self._answers.get(key)
        if answer is not None:
            self._answers.move_to_end(key)
        return answer

    def put(self, key: bytes, answer: Answer) -> None:
        if key not in self._answers:
            self._answers[key] = answer
            self._room -= _weight(answer)
        while self._room < 0:
            self._room += _weight(self._answers.popitem(last=False)[1])


def _weight(answer: Answer) -> int:
    return 1 + len(answer[0]) // _BYTES_A_ROW
