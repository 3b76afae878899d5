"""What the reader is told of each character, worked out from the rules in words.py.

A text folds as its characters do one by one, unless one of them may compose with the one before it or
marks stand out of order (Unicode's quick check for normalised text). The first kind of character is odd
here, and the reader watches the order.
"""

import struct
import unicodedata

import regex

from tutelage_core.options import Split
from tutelage_core.student.kernels.reader_kernel import ALONE, ATTACHED, LETTER, MARK, ODD, PLAIN, SKIPPED
from tutelage_core.student.words import find_words, fold, is_letter, is_mark, normalise

ENTRY = struct.Struct("6sBB7sB")  # as `Work.characters` holds it
_MOST_BYTES = 6
_LAST_CLASS = 255  # any mark is out of order behind it
_UNSAFE = regex.compile(r"[\p{NFKC_Quick_Check=Maybe}\p{Unassigned}\p{Surrogate}]")


def describe(character: str, split: Split) -> bytes:
    if split == "spaces":
        spelling = encode(character)
        kinds = bytes([SKIPPED if character.isspace() else LETTER]) * len(spelling)
        return ENTRY.pack(spelling, len(spelling), PLAIN, kinds, 0)
    plain, folded = normalise(character), fold(character)
    spelling, firsts, changes = encode(folded), plain[0] + folded[0], not character == plain == folded
    starts_with_mark = changes and any(map(unicodedata.combining, firsts))
    if len(spelling) > _MOST_BYTES or starts_with_mark or _UNSAFE.search(firsts, concurrent=False):
        return ENTRY.pack(b"", 0, ODD, b"", 0)
    ends_in_mark = changes and any(map(unicodedata.combining, plain[-1] + folded[-1]))
    combining_class = _LAST_CLASS if ends_in_mark else unicodedata.combining(character)
    state, kinds = MARK if is_mark(character) else PLAIN, b"".join(map(_kinds, folded))
    return ENTRY.pack(spelling, len(spelling), state, kinds, combining_class)


def encode(text: str) -> bytes:
    """Python's text may hold half of a surrogate pair, which UTF-8 has no place for."""
    return text.encode(errors="surrogatepass")


def _kinds(folded: str) -> bytes:
    """One for each of its bytes."""
    size = len(encode(folded))
    if is_letter(folded):
        return bytes([LETTER | ATTACHED if is_mark(folded) else LETTER]) * size
    return bytes([ALONE] + [ATTACHED] * (size - 1)) if find_words(folded) else bytes(size)
