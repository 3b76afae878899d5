"""A kernel: the `bow`, `ngram` and `cnn` students from word ids to logits, as their graphs compute them.

Every width here is a multiple of `LANES`, filled with zeros. No row is padded, and each is summed in an
order of its own, so its result is the same in any batch.
"""

from typing import NamedTuple

from tutelage_core.student.bundle import CNN_REACHES, NGRAM_ID_BITS
from tutelage_core.student.kernels.primitives import (
    LANES,
    Bytes,
    Ints,
    Lanes,
    Longs,
    SignedBytes,
    from_exponent,
    in_each_lane,
    larger,
    largest,
    load,
    load_bytes,
    not_inlined,
    prefetch,
    store,
    total,
)
from tutelage_core.tasks import Floats

GROUP = 6  # rows that a layer takes together; `_apply` spells them out
STRETCH = 128  # words whose embeddings are fetched together
FILTER_BITS = 22
MARGIN = max(CNN_REACHES)  # empty words on each side of a text

_MIXER = 0x9E3779B97F4A7C15
_FAR_BELOW = -1e30
_ROUNDER = 1.5 * 2**23  # a float this large has no fraction


class Embeddings(NamedTuple):
    rows: int
    quantised: int
    bytes: SignedBytes
    floats: Floats  # each row's scale if they are quantised, and else the values


class Ngrams(NamedTuple):
    embeddings: Embeddings
    keys: Longs
    bits: int
    slots: Longs  # a hash table of two numbers a slot: the key and its row
    filter: Bytes  # a bit for the hash of each key; unlike the slots, it stays in the cache


class Model(NamedTuple):
    """For each `LANES` outputs in turn, a layer holds their biases, then their weights for each input."""

    width: int
    sides: int
    words: Embeddings
    ngrams: Ngrams
    convolutions: int
    reaches: Ints
    convolution_layers: Floats  # four for each
    attention: Floats
    hidden: Floats
    output: Floats
    output_width: int


class Side(NamedTuple):
    ids: Ints
    ends: Ints


class Work(NamedTuple):
    """One thread's arrays."""

    model: Model
    first: Side
    second: Side
    results: Floats
    vectors: Floats  # these three are of one group of rows
    features: Floats
    logits: Floats
    keys: Longs  # these two are of one stretch
    ngram_rows: Ints
    # The rest is a `cnn`'s, for texts that stand in a line with `MARGIN` empty words around each.
    longest: int  # words in one text
    starts: Ints  # of each text, and of the place behind the last
    words: Ints
    states: Floats
    couples: Ints  # the first word of each
    mixes: Floats  # these two hold four arrays with a vector for each couple
    products: Floats
    scores: Floats


def run_bag(work: Work, rows: int, as_features: int, columns: int) -> int:
    """Write `columns` results for each row. Gives 0, or 1 at a row that the model cannot read."""
    for row in range(rows):
        for side in range(work.model.sides):
            count = _count(work, side, row)
            if count < 0:
                return 1
            _bag(work, _ids(work, side, row), count, _vector(work, side, row))
        _head(work, row, rows, as_features, columns)
    return 0


def run_cnn(work: Work, rows: int, as_features: int, columns: int) -> int:
    """Short texts are convolved together, since each alone would leave its last group part empty."""
    paired, done = work.model.sides - 1, 0
    while done < rows << paired:
        texts = 0
        while done + texts < rows << paired and work.starts[texts] < STRETCH:
            side, row = done + texts & paired, done + texts >> paired
            count = _count(work, side, row)
            if count < 0 or count > work.longest:
                return 1
            _line_up(work, _ids(work, side, row), count, work.starts[texts])
            work.starts[texts + 1] = work.starts[texts] + count + MARGIN
            texts += 1
        for index in range(work.model.convolutions):
            _convolve(work, index, texts)
        for text in range(texts):
            side, row, start = done + text & paired, done + text >> paired, work.starts[text]
            _attend(work, start, work.starts[text + 1] - start - MARGIN, _vector(work, side, row))
            if side == paired:
                _head(work, row, rows, as_features, columns)
        done += texts
    return 0


def fill_ngrams(ngrams: Ngrams) -> int:
    for row in range(1, ngrams.embeddings.rows):
        key = ngrams.keys[row]
        slot, place = _slot(ngrams, key), key * _MIXER >> 64 - FILTER_BITS
        ngrams.slots[2 * slot], ngrams.slots[2 * slot + 1] = key, row
        ngrams.filter[place >> 3] |= 1 << (place & 7)
    return 0


def _ids(work: Work, side: int, row: int) -> Ints:
    rows = work.second if side else work.first
    return rows.ids[row and rows.ends[row - 1] :]


def _count(work: Work, side: int, row: int) -> int:
    """The number of the row's ids, or -1 if one of them is no word's. Their embeddings are sent for."""
    rows, words = work.second if side else work.first, work.model.words
    start = row and rows.ends[row - 1]
    for at in range(start, rows.ends[row]):
        if rows.ids[at] < 0 or rows.ids[at] >= words.rows:
            return -1
        _send_for(words, rows.ids[at], work.model.width)
    return int(rows.ends[row] - start)


def _vector(work: Work, side: int, row: int) -> Floats:
    return work.vectors[(4 * (row % GROUP) + side) * work.model.width :]


def _send_for(table: Embeddings, row: int, width: int) -> None:
    prefetch(table.bytes[row * width :])
    prefetch(table.floats[row:])


def _embedding(table: Embeddings, row: int, width: int, column: int) -> Lanes:
    if table.quantised:
        return load_bytes(table.bytes[row * width + column :]) * float(table.floats[row])
    return load(table.floats[row * width + column :])


def _bag(work: Work, ids: Ints, count: int, vector: Floats) -> None:
    model = work.model
    _clear(vector, model.width)
    _add(model.words, ids, count, model.width, vector)
    for start in range(0, count if model.ngrams.embeddings.rows else 0, STRETCH):
        found = _find_ngrams(work, ids[start:], count - start)
        _add(model.ngrams.embeddings, work.ngram_rows, found, model.width, vector)
    for column in range(0, model.width, LANES):
        sums = load(vector[column:])
        store(vector[column:], sums / (_magnitude(sums) + 1))


@not_inlined
def _add(table: Embeddings, rows: Ints, count: int, width: int, vector: Floats) -> None:
    for column in range(0, width, LANES):
        sums = load(vector[column:])
        for at in range(count):
            sums += _embedding(table, rows[at], width, column)
        store(vector[column:], sums)


def _find_ngrams(work: Work, ids: Ints, count: int) -> int:
    """Fill `ngram_rows` with those that begin in the first stretch, and give their number."""
    ngrams, likely, found = work.model.ngrams, 0, 0
    for at in range(min(count - 1, STRETCH)):
        key = work.keys[likely] = ids[at] << NGRAM_ID_BITS | ids[at + 1]
        likely += _may_hold(ngrams, key)
        key = work.keys[likely] = key << NGRAM_ID_BITS | ids[at + 2]
        likely += _may_hold(ngrams, key) & (at + 2 < count)
    for at in range(likely):
        prefetch(ngrams.slots[2 * (work.keys[at] * _MIXER >> 64 - ngrams.bits) :])
    for at in range(likely):
        row = work.ngram_rows[found] = ngrams.slots[2 * _slot(ngrams, work.keys[at]) + 1]
        _send_for(ngrams.embeddings, row, work.model.width)
        found += row > 0
    return found


def _may_hold(ngrams: Ngrams, key: int) -> int:
    place = key * _MIXER >> 64 - FILTER_BITS
    return int(ngrams.filter[place >> 3]) >> (place & 7) & 1


def _slot(ngrams: Ngrams, key: int) -> int:
    """The key's own, or the empty one that it would take."""
    slot = key * _MIXER >> 64 - ngrams.bits
    while ngrams.slots[2 * slot] != key and ngrams.slots[2 * slot + 1]:
        slot = slot + 1 & (1 << ngrams.bits) - 1
    return slot


def _state(work: Work, word: int) -> Floats:
    return work.states[(MARGIN + word) * work.model.width :]


def _line_up(work: Work, ids: Ints, count: int, start: int) -> None:
    model = work.model
    for at in range(count):
        work.words[start + at] = ids[at]
        for column in range(0, model.width, LANES):
            store(_state(work, start + at)[column:], _embedding(model.words, ids[at], model.width, column))
    for at in range(start + count, start + count + MARGIN):
        work.words[at] = 0
    _clear(_state(work, start + count), MARGIN * model.width)


def _convolve(work: Work, index: int, texts: int) -> None:
    """Winograd's F(2, 3): a couple of words that stand `reach` apart takes four products in place of six."""
    width, reach, couples = work.model.width, int(work.model.reaches[index]), 0
    for text in range(texts):
        end = work.starts[text + 1] - MARGIN
        for start in range(work.starts[text], end, 2 * reach):
            for at in range(start, min(start + reach, end)):
                work.couples[couples] = at
                couples += 1
    size, gap = (couples + GROUP) * width, reach * width
    for couple in range(couples):
        for column in range(0, width, LANES):
            state, mix = _state(work, work.couples[couple])[column:], work.mixes[couple * width + column :]
            one, other = load(state), load(state[gap:])
            store(mix, load(state[0 - gap :]) - other)
            store(mix[size:], one + other)
            store(mix[2 * size :], other - one)
            store(mix[3 * size :], one - load(state[2 * gap :]))
    for part in range(4):
        layer = work.model.convolution_layers[(4 * index + part) * (1 + width) * width :]
        _apply(layer, width, work.mixes[part * size :], couples, width, width, work.products[part * size :])
    for couple in range(couples):
        at = work.couples[couple]
        for column in range(0, width, LANES):
            state, product = _state(work, at)[column:], work.products[couple * width + column :]
            second, third = load(product[size:]), load(product[2 * size :])
            if work.words[at]:
                _raise(state, load(product) + second + third)
            if work.words[at + reach]:
                _raise(state[gap:], second - third - load(product[3 * size :]))


def _raise(state: Floats, change: Lanes) -> None:
    store(state, load(state) + larger(change, in_each_lane(0)))


def _attend(work: Work, start: int, count: int, vector: Floats) -> None:
    width, scores, ids, states = work.model.width, work.scores, work.words[start:], _state(work, start)
    for at in range(count):
        sums = in_each_lane(0)
        for column in range(0, width, LANES):
            sums += load(states[at * width + column :]) * load(work.model.attention[column:])
        scores[at] = total(sums) if ids[at] else _FAR_BELOW
    highest, weights = in_each_lane(_FAR_BELOW), in_each_lane(0)
    store(scores[count:], highest)
    for at in range(0, count, LANES):
        highest = larger(load(scores[at:]), highest)
    for at in range(0, count, LANES):
        store(scores[at:], _exp(load(scores[at:]) - largest(highest)))
        weights += load(scores[at:])
    for column in range(0, width, LANES):
        sums = in_each_lane(0)
        for at in range(count):
            sums += load(states[at * width + column :]) * scores[at]
        store(vector[column:], sums / total(weights) if count else sums)


def _head(work: Work, row: int, rows: int, as_features: int, columns: int) -> None:
    """Waits until a group of rows is whole."""
    model, width, count = work.model, work.model.width, row % GROUP + 1
    for column in range(0, width * (model.sides - 1), LANES):
        vector = _vector(work, 0, row)[column:]
        one, other = load(vector), load(vector[width:])
        store(vector[2 * width :], _magnitude(one - other))
        store(vector[3 * width :], one * other)
    if count == GROUP or row == rows - 1:
        inputs = width * model.sides * model.sides
        _apply(model.hidden, width, work.vectors, count, 4 * width, inputs, work.features)
        for place in range(0, count * width, LANES):
            store(work.features[place:], _tanh(load(work.features[place:])))
        _apply(model.output, model.output_width, work.features, count, width, width, work.logits)
        for each in range(count):
            values = (
                work.features[each * width :] if as_features else work.logits[each * model.output_width :]
            )
            for column in range(0, columns, LANES):  # the next row overwrites what is too much
                store(work.results[(row + 1 - count + each) * columns + column :], load(values[column:]))


@not_inlined
def _apply(
    layer: Floats, outputs: int, values: Floats, rows: int, stride: int, inputs: int, out: Floats
) -> None:
    """A dense layer over whole groups of rows, which stand `stride` apart."""
    for column in range(0, outputs, LANES):
        for row in range(0, rows, GROUP):
            weights = layer[column * (1 + inputs) :]
            a = b = c = d = e = f = load(weights)
            for at in range(0, inputs, 2):
                start = values[row * stride + at :]
                lanes = load(weights[(at + 1) * LANES :])
                a += lanes * start[0]
                b += lanes * start[stride]
                c += lanes * start[2 * stride]
                d += lanes * start[3 * stride]
                e += lanes * start[4 * stride]
                f += lanes * start[5 * stride]
                lanes = load(weights[(at + 2) * LANES :])
                a += lanes * start[1]
                b += lanes * start[stride + 1]
                c += lanes * start[2 * stride + 1]
                d += lanes * start[3 * stride + 1]
                e += lanes * start[4 * stride + 1]
                f += lanes * start[5 * stride + 1]
            start = out[row * outputs + column :]
            store(start, a)
            store(start[outputs:], b)
            store(start[2 * outputs :], c)
            store(start[3 * outputs :], d)
            store(start[4 * outputs :], e)
            store(start[5 * outputs :], f)


def _clear(values: Floats, count: int) -> None:
    for at in range(0, count, LANES):
        store(values[at:], in_each_lane(0))


def _magnitude(values: Lanes) -> Lanes:
    return larger(values, values * -1)


def _exp(values: Lanes) -> Lanes:
    """Of values up to 80: a power of two times a short series. Below -40 it is as good as 0."""
    values = larger(values, in_each_lane(-40))
    power = values * 1.44269504 + _ROUNDER - _ROUNDER
    x = values - power * 0.693147181
    series = (((((x * (1.0 / 720) + 1.0 / 120) * x + 1.0 / 24) * x + 1.0 / 6) * x + 0.5) * x + 1) * x + 1
    return series * from_exponent(power + 127)


def _tanh(values: Lanes) -> Lanes:
    falling = _exp(larger(values, in_each_lane(-20)) * -2)
    return (falling * -1 + 1) / (falling + 1)
