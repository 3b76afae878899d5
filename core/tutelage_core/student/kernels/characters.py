"""What the reader is told of each character, worked out from the rules in words.py.

A text folds as its characters do one by one, unless one of them may compose with the one before it or
marks stand out of order (Unicode's quick check for normalised text). The first kind of character is odd
here, and the reader watches the order.
"""

import struct
import unicodedata

import regex

from tutelage_core.options import Split
from tutelage_core.student.kernels.reader_kernel import (
    ALONE,
    ATTACHED,
    JOINING_MARK,
    LETTER,
    MARK,
    ODD,
    PLAIN,
    SKIPPED,
)
from tutelage_core.student.words import find_words, fold, is_letter, is_mark, normalise

ENTRY = struct.Struct("6sBB6s?B")  # as `Work.characters` holds it
_MOST_BYTES = 6
_LAST_CLASS = 255  # any mark is out of order behind it
_UNSAFE = regex.compile(r"[\p{NFKC_Quick_Check=Maybe}\p{Unassigned}\p{Surrogate}]")
# In these scripts everyday vowel signs may compose, though only with a few characters.
_SOUTH_ASIAN = range(0x900, 0x10A0)
_JOINING = frozenset(regex.findall(r"\p{NFKC_Quick_Check=Maybe}", "".join(map(chr, _SOUTH_ASIAN))))


def describe(character: str, split: Split) -> bytes:
    if split == "spaces":
        return _entry(character, PLAIN, bytes([SKIPPED if character.isspace() else LETTER]) * _MOST_BYTES)
    if "\u4e00" <= character <= "\u9fff":  # a shortcut, as Chinese has thousands of characters to meet
        return _entry(character, PLAIN, bytes([ALONE, ATTACHED, ATTACHED]))
    plain, folded = normalise(character), fold(character)
    if len(encode(folded)) > _MOST_BYTES:
        return _entry("", ODD)
    state, kinds = MARK if is_mark(character) else PLAIN, b"".join(map(_kinds, folded))
    if not character == plain == folded:
        firsts, lasts = plain[0] + folded[0], plain[-1] + folded[-1]
        if any(map(unicodedata.combining, firsts)) or _UNSAFE.search(firsts, concurrent=False):
            return _entry("", ODD)
        return _entry(folded, state, kinds, _LAST_CLASS * any(map(unicodedata.combining, lasts)))
    if character in _JOINING:
        state = JOINING_MARK
    elif _UNSAFE.match(character, concurrent=False):
        return _entry("", ODD)
    return _entry(character, state, kinds, unicodedata.combining(character), _is_inert(character))


def _entry(folded: str, state: int, kinds: bytes = b"", combining: int = 0, inert: bool = False) -> bytes:
    spelling = encode(folded)
    return ENTRY.pack(spelling, len(spelling), state, kinds, inert, combining)


def _is_inert(character: str) -> bool:
    if ord(character) not in _SOUTH_ASIAN or unicodedata.decomposition(character):
        return False
    return unicodedata.is_normalized("NFKC", " ".join(character + mark for mark in _JOINING))


def encode(text: str) -> bytes:
    """Python's text may hold half of a surrogate pair, which UTF-8 has no place for."""
    return text.encode("utf-8", "surrogatepass")


def _kinds(folded: str) -> bytes:
    """One for each of its bytes."""
    size = len(encode(folded))
    if is_letter(folded):
        return bytes([LETTER | ATTACHED if is_mark(folded) else LETTER]) * size
    return bytes([ALONE] + [ATTACHED] * (size - 1)) if find_words(folded) else bytes(size)
