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
_UNSAFE = regex.compile(r"[\p{NFKC_Quick_Check=Maybe}\p{Unassigned}\p{Surrogate}]")


def describe(character: str, split: Split) -> bytes:
    if split == "spaces":
        spelling = encode(character)
        kinds = bytes([SKIPPED if character.isspace() else LETTER]) * len(spelling)
        return ENTRY.pack(spelling, len(spelling), PLAIN, kinds, 0)
    plain, folded = normalise(character), fold(character)
    spelling, changes = encode(folded), not character == plain == folded
    if (
        len(spelling) > _MOST_BYTES
        or _UNSAFE.search(plain + folded, concurrent=False)
        or (changes and any(map(unicodedata.combining, plain + folded)))
    ):
        return ENTRY.pack(b"", 0, ODD, b"", 0)
    state, kinds = MARK if is_mark(character) else PLAIN, b"".join(map(_kinds, folded))
    return ENTRY.pack(spelling, len(spelling), state, kinds, unicodedata.combining(character))


def encode(text: str) -> bytes:
    """Python's text may hold half of a surrogate pair, which UTF-8 has no place for."""
    return text.encode(errors="surrogatepass")


def _kinds(folded: str) -> bytes:
    """One for each of its bytes."""
    size = len(encode(folded))
    if is_letter(folded):
        return bytes([LETTER | ATTACHED if is_mark(folded) else LETTER]) * size
    return bytes([ALONE] + [ATTACHED] * (size - 1)) if find_words(folded) else bytes(size)
