"""A kernel: UTF-8 text to word ids, as featuriser.py defines them.

It knows nothing of Unicode: characters.py tells it how each character folds and of what kind it is. A row
that this does not settle is given up, and the featuriser reads it.
"""

from typing import NamedTuple

from tutelage_core.student.kernels.primitives import (
    Bytes,
    Ints,
    Longs,
    load_eight,
    not_inlined,
    prefetch,
    store_eight,
    trailing_zeros,
    which_of_sixteen,
)
from tutelage_core.student.words import MOST_MARKS

SEPARATOR = 0xFF  # ends each text and each spelling, and stands in no UTF-8
CHARACTERS = 0x20000  # the first two planes, which hold all living scripts and emoji
# The kind of each folded byte. A mark is a letter, and also attaches to a character that stands alone.
SKIPPED, LETTER, ATTACHED, ALONE = 0, 1, 2, 4
# The state of a character. A joining mark may compose with the character before it, unless that is inert.
UNMET, WANTED, ODD, PLAIN, MARK, JOINING_MARK = range(6)
# The places in `Work.counts`.
WORDS, UNKNOWN_WORDS, ROWS_GIVEN_UP, CHARACTERS_WANTED = range(4)
BEGINNING_BITS = 20
STRETCH = 64  # words whose slots are fetched together
NOTE = 5

_UNSETTLED = 64  # words this many bytes from where reading stopped may yet change
_KEY_BYTES, _ID_MASK = 12, (1 << 24) - 1
_BEGINS_A_PART, _IS_A_PART = 1, 2
_ONES, _HIGH_BITS, _MIXER = 0x0101010101010101, 0x8080808080808080, 0x9E3779B97F4A7C15
_QUOTE = ord("'")
_NT, _S, _D, _M, _RE, _VE, _LL, _SQUARE_MASK, _ANGLE_MASK = (
    int.from_bytes(word, "little") for word in b"n't 's 'd 'm 're 've 'll [unk] <unk>".split()
)
_UPPER_A, _UPPER_Z, _A, _Z, _ZERO, _NINE, _FIRST_VISIBLE, _LAST_VISIBLE = b"AZaz09!~"


class Table(NamedTuple):
    """A hash table. A slot is two numbers: a word's first 8 bytes; then 4 more, its size and its id."""

    bits: int
    slots: Longs
    spellings: Bytes
    starts: Ints  # of each slot's spelling
    ids: Ints  # of each spelling


class Lookup(NamedTuple):
    words: Table
    parts: Table
    beginnings: Bytes  # two bits for the hash of each beginning of a part
    unknown: int
    folds: int
    most_parts: int
    last_start: int  # the last character of a word at which a part is looked for


class Work(NamedTuple):
    """One thread's arrays. `folded`, `kinds` and `ids` hold `capacity` values."""

    lookup: Lookup
    capacity: int
    text: Bytes
    text_ends: Ints
    ids: Ints
    id_ends: Ints
    given_up: Bytes
    counts: Longs
    # 16 bytes for each: 6 folded ones, their number, the state; 6 kinds, 1 if inert, the combining class.
    characters: Bytes
    wanted: Ints
    folded: Bytes
    kinds: Bytes
    notes: Longs  # `NOTE` for each word of a stretch: its start and size, its first slot and its key


def read(work: Work, first_row: int, rows: int, separated: int, reach: int, limit: int) -> int:
    """Read up to `limit` ids from the first `reach` bytes of each row, and give the number of rows done.

    It stops at a row with characters that it has not met. They are then `wanted`, with those of the rows
    behind it, and reading goes on from that row once they are described.
    """
    for at in range(CHARACTERS_WANTED if first_row else 0, CHARACTERS_WANTED + 1):
        work.counts[at] = 0
    done = first_row
    for row in range(first_row, rows):
        start, first_id = row and work.text_ends[row - 1] + separated, row and work.id_ends[row - 1]
        if separated:
            work.text_ends[row] = start + _until_separator(work.text[start:])
        size = work.text_ends[row] - start
        end = _fold(work, work.text[start:], min(size, reach))
        if not work.counts[CHARACTERS_WANTED]:
            count = _look_up(work, max(end, ~end), end >= 0 and size <= reach, limit, first_id)
            work.given_up[row] = count < 0
            work.counts[ROWS_GIVEN_UP] += count < 0
            work.id_ends[row] = first_id + max(count, 0)
            done += 1
    return done


def fill(lookup: Lookup, of_parts: int, entries: int) -> int:
    table, start = lookup.parts if of_parts else lookup.words, 0
    for entry in range(entries):
        word = table.spellings[start:]
        size = _until_separator(word)
        slot = _find(table, word, size)
        table.slots[2 * slot] = _first_bytes(word, size)
        table.slots[2 * slot + 1] = _rest_of_key(word, size) | table.ids[entry]
        table.starts[slot] = start
        hashed = 0
        for at in range(size * of_parts):
            hashed = (hashed + word[at] + 1) * _MIXER
            place, flags = hashed >> 64 - BEGINNING_BITS, _BEGINS_A_PART | _IS_A_PART * (at == size - 1)
            lookup.beginnings[place >> 2] |= flags << 2 * (place & 3)
        start += size + 1
    return 0


def _look_up(work: Work, end: int, whole: int, limit: int, first_id: int) -> int:
    """The number of ids in the `folded` text, or -1 when the row is given up."""
    for at in range(end, end + 24, 8):
        store_eight(work.folded[at:], 0)
        store_eight(work.kinds[at:], SKIPPED)
    ids, most, table = work.ids[first_id:], min(limit, work.capacity - first_id), work.lookup.words
    at = count = words = unknown_words = 0
    while at < end and count < most:
        # Split a stretch before looking it up, so that its cache misses overlap.
        found, wanted = 0, min(STRETCH, most - count)
        while at < end and found < wanted:
            if work.kinds[at] != SKIPPED:
                word, note = work.folded[at:], work.notes[NOTE * found :]
                size = _word_size(word, work.kinds[at:])
                slot, first, rest = (
                    _home(table, word, size),
                    _first_bytes(word, size),
                    _rest_of_key(word, size),
                )
                prefetch(table.slots[2 * slot :])
                note[0], note[1], note[2], note[3], note[4] = at, size, slot, first, rest
                found, at = found + 1, at + size
            at += work.kinds[at] == SKIPPED
        for index in range(found):
            note = work.notes[NOTE * index :]
            word, size = work.folded[note[0] :], note[1]
            entry = table.slots[2 * _probe(table, word, size, note[2], note[3], note[4]) + 1]
            if entry:
                ids[count] = entry & _ID_MASK
                count += 1
            else:
                count += _read_parts(work.lookup, word, size, ids[count:])
                unknown_words += 1
            words += 1
            if count >= most:
                break
    settled = count >= limit and (whole or at + _UNSETTLED <= end)
    if not (settled or (whole and count < most)):
        return -1
    work.counts[WORDS] += words
    work.counts[UNKNOWN_WORDS] += unknown_words
    return min(count, limit)


def _fold(work: Work, text: Bytes, size: int) -> int:
    """Fill `folded` and `kinds`, and give their size: inverted, if a character did not fold by itself."""
    at = end = marks = last_class = inert = 0
    while at < size:
        if end >= work.capacity:
            return ~end
        eight = load_eight(text[at:])
        if work.lookup.folds and not eight & 0x80:
            _fold_ascii(eight & ~_HIGH_BITS, work.folded[end:], work.kinds[end:])
            marks = last_class = inert = 0
            if not eight & _HIGH_BITS and at + 8 <= size:
                at, end = at + 8, end + 8
            else:
                run = min(trailing_zeros(eight & _HIGH_BITS) >> 3, size - at)
                at, end = at + run, end + run
            continue
        length = 1 + (eight & 0xFF >= 0x80) + (eight & 0xFF >= 0xE0) + (eight & 0xFF >= 0xF0)
        code = _decode(eight, length)
        at += length
        if code >= CHARACTERS or at > size:
            return ~end
        character = work.characters[16 * code :]
        state, combining_class = character[7], character[15]
        if state == UNMET:
            character[7] = WANTED
            work.wanted[work.counts[CHARACTERS_WANTED]] = code
            work.counts[CHARACTERS_WANTED] += 1
        marks = marks + 1 if state >= MARK else 0
        if state == ODD or marks > MOST_MARKS or (combining_class and combining_class < last_class):
            return ~end
        if state == JOINING_MARK and not inert:
            return ~end
        last_class, inert = combining_class, inert if combining_class else character[14]
        store_eight(work.folded[end:], load_eight(character))
        store_eight(work.kinds[end:], load_eight(character[8:]))
        end += character[6]
    return end


def _fold_ascii(eight: int, folded: Bytes, kinds: Bytes) -> None:
    eight |= _within(eight, _UPPER_A, _UPPER_Z) * (_A - _UPPER_A)
    letters = _within(eight, _A, _Z) | _within(eight, _ZERO, _NINE)
    store_eight(folded, eight)
    store_eight(kinds, letters * LETTER | (_within(eight, _FIRST_VISIBLE, _LAST_VISIBLE) ^ letters) * ALONE)


def _within(eight: int, first: int, last: int) -> int:
    """1 in each byte that is from `first` to `last`, and 0 in the others."""
    return (eight + (0x80 - first) * _ONES & ~(eight + (0x7F - last) * _ONES) & _HIGH_BITS) >> 7


def _decode(eight: int, length: int) -> int:
    """Bytes that are not UTF-8 give `CHARACTERS`."""
    first, second, third = eight & 0x7F, eight >> 8 & 0x3F, eight >> 16 & 0x3F
    if length == 1:
        return first
    if length == 2:
        code, least, valid = (first & 0x1F) << 6 | second, 0x80, eight & 0xC0E0 == 0x80C0
    elif length == 3:
        code, least, valid = (first & 0xF) << 12 | second << 6 | third, 0x800, eight & 0xC0C000 == 0x808000
    else:
        code, least, valid = (
            second << 12 | third << 6 | eight >> 24 & 0x3F,
            0x10000,
            eight & 0xC0C0C0FF == 0x808080F0,
        )
    return code if valid and code >= least else CHARACTERS


def _word_size(word: Bytes, kinds: Bytes) -> int:
    """The bytes of the word that begins here: `_word_pattern` in words.py."""
    letters, attached = which_of_sixteen(kinds, LETTER), which_of_sixteen(kinds, ATTACHED)
    size = trailing_zeros(~(letters if letters & 1 else attached | 1))
    while size >= 16 and kinds[size] & (LETTER if letters & 1 else ATTACHED):
        size += 1
    if word[size] == _QUOTE and letters & 1 and _is_ending(word[size - 1 :], kinds[size - 1 :], _NT, 3):
        return 3 if size == 1 else size - 1
    if word[0] == _QUOTE:
        if _is_ending(word, kinds, _S, 2) or _is_ending(word, kinds, _D, 2) or _is_ending(word, kinds, _M, 2):
            return 2
        if (
            _is_ending(word, kinds, _RE, 3)
            or _is_ending(word, kinds, _VE, 3)
            or _is_ending(word, kinds, _LL, 3)
        ):
            return 3
    if _first_bytes(word, 5) == _SQUARE_MASK or _first_bytes(word, 5) == _ANGLE_MASK:
        return size if letters & 1 else 5
    return size


def _is_ending(word: Bytes, kinds: Bytes, ending: int, size: int) -> int:
    return _first_bytes(word, size) == ending and not kinds[size] & LETTER


@not_inlined
def _read_parts(lookup: Lookup, word: Bytes, size: int, ids: Ints) -> int:
    """`Featuriser.word_ids` of a word that the vocabulary lacks. Gives the number of ids."""
    at = count = characters = 0
    while at < size and count < lookup.most_parts and characters <= lookup.last_start:
        entry = _longest_part(lookup, word[at:], size - at)
        ids[count] = entry & _ID_MASK
        count += entry != 0
        stop = at + max(entry >> 24 & 0xFF, 1)
        while at < stop or (at < size and word[at] & 0xC0 == 0x80):
            characters += word[at] & 0xC0 != 0x80
            at += 1
    if not count:
        ids[0] = lookup.unknown
    return max(count, 1)


def _longest_part(lookup: Lookup, word: Bytes, size: int) -> int:
    """The second number of its slot, or 0."""
    while True:
        hashed = longest = 0
        for at in range(size):
            hashed = (hashed + word[at] + 1) * _MIXER
            place = hashed >> 64 - BEGINNING_BITS
            flags = lookup.beginnings[place >> 2] >> 2 * (place & 3)
            if not flags & _BEGINS_A_PART:
                break
            longest = at + 1 if flags & _IS_A_PART else longest
        entry = longest and lookup.parts.slots[2 * _find(lookup.parts, word, longest) + 1]
        if entry or not longest:
            return entry
        size = longest - 1  # the hash was another part's


def _find(table: Table, word: Bytes, size: int) -> int:
    """The word's slot, or the empty one that it would take."""
    slot, first, rest = _home(table, word, size), _first_bytes(word, size), _rest_of_key(word, size)
    return _probe(table, word, size, slot, first, rest)


def _probe(table: Table, word: Bytes, size: int, slot: int, first: int, rest: int) -> int:
    while table.slots[2 * slot + 1]:
        same_key = not (table.slots[2 * slot] ^ first | table.slots[2 * slot + 1] & ~_ID_MASK ^ rest)
        if same_key and (size <= _KEY_BYTES or _spells(table.spellings[table.starts[slot] :], word, size)):
            break
        slot = slot + 1 & (1 << table.bits) - 1
    return slot


def _home(table: Table, word: Bytes, size: int) -> int:
    hashed = (_first_bytes(word, size) ^ _rest_of_key(word, size)) * _MIXER
    for at in range(_KEY_BYTES, size, 8):
        hashed = (hashed ^ hashed >> 32 ^ _first_bytes(word[at:], size - at)) * _MIXER
    return hashed >> 64 - table.bits


def _first_bytes(word: Bytes, size: int) -> int:
    return load_eight(word) & -1 >> 64 - 8 * min(size, 8)


def _rest_of_key(word: Bytes, size: int) -> int:
    return (load_eight(word[8:]) & (1 << 8 * min(max(size - 8, 0), 4)) - 1) << 32 | min(size, 0xFF) << 24


@not_inlined
def _spells(spelling: Bytes, word: Bytes, size: int) -> int:
    at = 0
    while at < size and spelling[at] == word[at]:
        at += 1
    return at == size and spelling[size] == SEPARATOR


def _until_separator(text: Bytes) -> int:
    size = 0
    while True:
        eight = load_eight(text[size:])
        found = (eight & ~_HIGH_BITS) + _ONES & eight & _HIGH_BITS
        if found:
            return size + (trailing_zeros(found) >> 3)
        size += 8
