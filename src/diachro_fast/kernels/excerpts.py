"""Finding the tokens that a model must not read: excess repetitions, and foreign passages.

`flag_texts` runs on every text, so it must be fast. The other kernels read all the features of one
text, and run only on the few that it has flagged.
"""

import numpy as np
from numpy.typing import NDArray

from diachro_fast.kernels.intrinsics import (
    SIMD_BYTES,
    count_trailing_zeros,
    load_uint64,
    mask_less_than,
    popcount,
    stack_array,
)
from diachro_fast.kernels.jit import RecordArray, jit_inline, jit_no_alloc, to_int64
from diachro_fast.kernels.linalg import FloatArray
from diachro_fast.kernels.normalize import FIRST_DIGIT
from diachro_fast.kernels.quality import FOREIGN
from diachro_fast.kernels.tokenize import (
    FLAG_LONG,
    HASH_MULTIPLIER_1,
    NGRAM_LENGTH,
    NGRAM_MASK,
    find_next_at_least,
)

TEXT_FLAGS_DTYPE = np.dtype(
    [("text", np.int64), ("is_repetitive", np.bool_), ("is_multilingual", np.bool_)], align=True
)
"""A text's index, and which of its tokens may have to be excluded."""

# A text may be multilingual if it has this many foreign function words, plus this fraction.
_MIN_FOREIGN_COUNT, _MIN_FOREIGN_FRACTION = 5, 0.016

SHINGLE_LENGTH = 4
MAX_SHINGLE_COUNT = 3
"""If a page has the same `SHINGLE_LENGTH` tokens more often, all but the first are excess."""
MAX_PROBE_COUNT = 16
"""Linear probing stops there, so that colliding shingles cannot make the time quadratic."""
# A 5-gram is excess if it has more occurrences than this constant plus this fraction of the
# symbols. The most frequent 5-gram of French, " de l", is about 0.4% of them.
_MAX_NGRAM_COUNT, _MAX_NGRAM_FRACTION = 12, 0.007

# The minimum distances between samples, in tokens and in symbols.
_SHINGLE_STRIDE, _NGRAM_STRIDE = 6, 16
_MAX_SAMPLE_SIZE = 256
_MAX_SAMPLED_SHINGLE_COUNT = 2
_SAMPLE_TABLE_BITS = 10
_SAMPLE_TABLE_SIZE = 1 << _SAMPLE_TABLE_BITS
_SAMPLE_SHIFT = np.uint64(64 - _SAMPLE_TABLE_BITS)
# A text is repetitive if its most frequent 5-gram, or its excess shingles, reach this count plus
# these fractions of their sample. Laws and lists repeat a few shingles.
_MIN_SAMPLE_COUNT, _MIN_NGRAM_SAMPLE_FRACTION, _MIN_SHINGLE_SAMPLE_FRACTION = 4, 0.012, 0.02

# A run is a long token that repeats a few symbols, and a loop is a phrase repeated without a gap.
# A text is also repetitive if they have this many symbols, plus this fraction of its length.
_MIN_LOOP_LENGTH, _MIN_LOOP_FRACTION = 28, 0.0025
_MAX_RUN_PERIOD = 4
# Loops are sought at these intervals of tokens: the short ones, and those of any period.
_SHORT_LOOP_STRIDE, _LONG_LOOP_STRIDE = 6, 48
_BLOCK_SIZE = 1024
_PADDED_BLOCK_SIZE = _BLOCK_SIZE + SIMD_BYTES

_HALF_BITS = np.uint64(32)
_COUNT_BITS = np.uint64(16)
_ONE = np.uint64(1)
_NO_TAG = 0xFF
_MAX_COUNT = 0xFFFF
_COUNT_MASK = np.uint64(_MAX_COUNT)


@jit_inline
def _hash_shingle(hashes: NDArray[np.uint64], start: np.uint64) -> np.uint64:
    shingle = np.uint64(0)
    for index in range(SHINGLE_LENGTH):
        shingle = (shingle << _COUNT_BITS) + hashes[start + np.uint64(index)]
    return shingle * HASH_MULTIPLIER_1


@jit_inline
def _hash_ngram(codes: NDArray[np.uint8], position: np.uint64) -> np.uint64:
    return (load_uint64(codes, position) & NGRAM_MASK) * HASH_MULTIPLIER_1


@jit_inline
def _scale_hash(digest: np.uint64, size: int) -> np.uint64:
    """Map the high bits of `digest` to an index below `size`."""
    return ((digest >> _HALF_BITS) * np.uint64(size)) >> _HALF_BITS


@jit_inline
def _compute_sample_offset(sample: int, stride: int) -> np.uint64:
    """Return an offset in block `sample` of `stride` items. A fixed one could miss a period."""
    return np.uint64(sample * stride) + _scale_hash(np.uint64(sample) * HASH_MULTIPLIER_1, stride)


@jit_inline
def _get_count(table: NDArray[np.uint64], slot: np.uint64, digest: np.uint64) -> int:
    """Return the count of `digest`. An entry is the high bits of a digest, then its count."""
    count = table[slot] ^ (digest & ~_COUNT_MASK)
    return to_int64(count) * (count <= _COUNT_MASK)


@jit_inline
def _count_occurrence(table: NDArray[np.uint64], slot: np.uint64, digest: np.uint64) -> int:
    """Count `digest` in `table[slot]`, which evicts any other, and return its count so far."""
    count = min(_get_count(table, slot, digest) + 1, _MAX_COUNT)
    table[slot] = digest & ~_COUNT_MASK | np.uint64(count)
    return count


@jit_inline
def _is_run(codes: NDArray[np.uint8], start: int, length: int) -> bool:
    """Return whether the token at `start` is long, and has a short period around its middle."""
    is_periodic, position = False, start + length // 2 - 8
    if length > 16:
        for period in range(1, _MAX_RUN_PERIOD + 1):
            is_periodic |= load_uint64(codes, position) == load_uint64(codes, position + period)
    return is_periodic


@jit_inline
def _measure_runs(
    codes: NDArray[np.uint8], positions: NDArray[np.int64], flags: NDArray[np.uint8]
) -> int:
    """Return the number of symbols in the runs among the tokens of one text."""
    symbol_count, token = 0, find_next_at_least(flags, 0, len(flags), FLAG_LONG)
    while token < len(flags):
        start = stop = positions[token]
        while codes[stop] >= FIRST_DIGIT:
            stop += 1
        symbol_count += (stop - start) * _is_run(codes, start, stop - start)
        token = find_next_at_least(flags, token + 1, len(flags), FLAG_LONG)
    return symbol_count


@jit_inline
def _find_loop(
    hashes: NDArray[np.uint64], token: int, period: int, min_start: int
) -> tuple[int, int]:
    """Return the longest span around `token` whose tokens recur `period` tokens later."""
    start = stop = token
    while stop + period < len(hashes) and hashes[stop] == hashes[stop + period]:
        stop += 1
    while stop > token and start > min_start and hashes[start - 1] == hashes[start - 1 + period]:
        start -= 1
    return start, stop


@jit_inline
def _measure_loops(positions: NDArray[np.int64], hashes: NDArray[np.uint64]) -> int:
    """Return the number of symbols in the loops of one text whose period is under `SIMD_BYTES`.

    Each trigram has a one-byte tag, so that one comparison finds its recurrences in a SIMD block.
    """
    tags = stack_array(np.uint8, _PADDED_BLOCK_SIZE)
    symbol_count = loop_stop = 0
    for block_start in range(0, len(hashes) - 2, _BLOCK_SIZE):
        block = hashes[block_start:]
        tag_count = min(len(block) - 2, _PADDED_BLOCK_SIZE)
        for index in range(tag_count):
            tag = np.uint8(block[index] + (block[index + 1] << _ONE) + (block[index + 2] >> _ONE))
            tags[index] = min(tag, np.uint8(_NO_TAG - 1))
        for index in range(tag_count, min(tag_count + SIMD_BYTES, _PADDED_BLOCK_SIZE)):
            tags[index] = _NO_TAG
        for index in range(0, min(tag_count, _BLOCK_SIZE), _SHORT_LOOP_STRIDE):
            mask = mask_less_than(tags, index + 1, tags[index] + 1)
            mask &= ~mask_less_than(tags, index + 1, tags[index])
            if to_int64(popcount(mask)) < (MAX_SHINGLE_COUNT if index % _LONG_LOOP_STRIDE else 1):
                continue
            while mask and block_start + index >= loop_stop:
                period = to_int64(count_trailing_zeros(mask)) + 1
                start, stop = _find_loop(hashes, block_start + index, period, loop_stop)
                if stop - start + 1 >= MAX_SHINGLE_COUNT * period + SHINGLE_LENGTH:
                    symbol_count, loop_stop = (
                        symbol_count + positions[stop] - positions[start],
                        stop,
                    )
                mask &= mask - _ONE
    return symbol_count


@jit_inline
def _has_frequent_ngram(codes: NDArray[np.uint8], start: int, stop: int) -> bool:
    """Return whether one 5-gram is too frequent in a sample of the text `codes[start:stop]`."""
    counts = stack_array(np.uint16, _SAMPLE_TABLE_SIZE)
    for index in range(_SAMPLE_TABLE_SIZE):
        counts[index] = 0
    length = max(stop - start - NGRAM_LENGTH + 1, 0)
    stride = max(_NGRAM_STRIDE, length // _MAX_SAMPLE_SIZE)
    sample_size, max_count = length // stride, np.uint16(0)
    for sample in range(sample_size):
        position = np.uint64(start) + _compute_sample_offset(sample, stride)
        counts[_hash_ngram(codes, position) >> _SAMPLE_SHIFT] += 1
    for index in range(_SAMPLE_TABLE_SIZE):
        max_count = max(max_count, counts[index])
    return bool(max_count >= _MIN_SAMPLE_COUNT + _MIN_NGRAM_SAMPLE_FRACTION * sample_size)


@jit_inline
def _has_frequent_shingles(hashes: NDArray[np.uint64]) -> bool:
    """Return whether too many shingles recur in a sample of the tokens of one text."""
    counts = stack_array(np.uint8, _SAMPLE_TABLE_SIZE)
    for index in range(_SAMPLE_TABLE_SIZE):
        counts[index] = 0
    length = max(len(hashes) - SHINGLE_LENGTH + 1, 0)
    stride = max(_SHINGLE_STRIDE, length // _MAX_SAMPLE_SIZE)
    sample_size, excess_count = length // stride, 0
    for sample in range(sample_size):
        slot = _hash_shingle(hashes, _compute_sample_offset(sample, stride)) >> _SAMPLE_SHIFT
        excess_count += counts[slot] >= _MAX_SAMPLED_SHINGLE_COUNT
        counts[slot] += 1
    return excess_count >= _MIN_SAMPLE_COUNT + _MIN_SHINGLE_SAMPLE_FRACTION * sample_size


@jit_no_alloc
def flag_texts(
    codes: NDArray[np.uint8],
    starts: NDArray[np.int64],
    stops: NDArray[np.int64],
    positions: NDArray[np.int64],
    hashes: NDArray[np.uint64],
    flags: NDArray[np.uint8],
    offsets: NDArray[np.int64],
    statistics: FloatArray,
    text_flags: RecordArray,
) -> int:
    """List the texts that may have repetitions or foreign passages, and return their number.

    A dozen repeats can move an estimate, and a sample would miss them. So runs and loops, which
    OCR makes, are sought everywhere, and only scattered repetitions in a sample.

    Args:
        codes: Normalized symbols, followed by `SYMBOL_PADDING`.
        starts: Shape (texts,).
        stops: Shape (texts,).
        positions: Shape (tokens,). Each token's start in `codes`.
        hashes: Shape (tokens,). Token hashes.
        flags: Shape (tokens,), followed by `TOKEN_PADDING`. From `tokenize_texts`.
        offsets: Shape (texts + 1,). Offsets into the token arrays.
        statistics: Shape (texts, STATISTIC_COUNT). Those of the quality filter.
        text_flags: Output of `TEXT_FLAGS_DTYPE`, shape (texts,).
    """
    text_count = 0
    for text in range(len(starts)):
        tokens = slice(offsets[text], offsets[text + 1])
        loop_length = _measure_runs(codes, positions[tokens], flags[tokens])
        loop_length += _measure_loops(positions[tokens], hashes[tokens])
        record, foreign_surplus = (
            text_flags[text_count],
            statistics[text, FOREIGN] - _MIN_FOREIGN_FRACTION,
        )
        record.text = text
        record.is_multilingual = foreign_surplus * len(hashes[tokens]) > _MIN_FOREIGN_COUNT
        record.is_repetitive = (
            loop_length >= _MIN_LOOP_LENGTH + _MIN_LOOP_FRACTION * (stops[text] - starts[text])
            or _has_frequent_ngram(codes, starts[text], stops[text])
            or _has_frequent_shingles(hashes[tokens])
        )
        text_count += record.is_multilingual | record.is_repetitive
    return text_count


@jit_no_alloc
def count_shingles(
    hashes: NDArray[np.uint64],
    page_indices: NDArray[np.int64],
    table: NDArray[np.uint64],
    counts: NDArray[np.int64],
) -> None:
    """Count the occurrences, within its page, of the shingle that starts at each token.

    Args:
        hashes: Shape (tokens,). One text's token hashes.
        page_indices: Shape (tokens,). Pages are counted apart, so that running heads are kept.
        table: Zeros, with a few elements for each token, and `MAX_PROBE_COUNT` more.
        counts: Output, shape (2, tokens). The counts up to that token, and in all. The last
            `SHINGLE_LENGTH - 1` columns are not written.
    """
    for row in range(2):
        for start in range(len(hashes) + 1 - SHINGLE_LENGTH):
            shingle = _hash_shingle(hashes, np.uint64(start))
            shingle += np.uint64(page_indices[start]) * HASH_MULTIPLIER_1
            slot = _scale_hash(shingle, len(table) - MAX_PROBE_COUNT)
            for _ in range(MAX_PROBE_COUNT):
                if table[slot] == 0 or _get_count(table, slot, shingle):
                    break
                slot += _ONE
            if row == 0:
                counts[row, start] = _count_occurrence(table, slot, shingle)
            else:
                counts[row, start] = _get_count(table, slot, shingle)


@jit_no_alloc
def mark_repeated_ngrams(
    codes: NDArray[np.uint8],
    boundaries: NDArray[np.int64],
    ngram_counts: NDArray[np.uint32],
    is_excluded: NDArray[np.bool_],
) -> None:
    """Mark each run, and each token most of whose 5-grams are far more frequent than any of French.

    The latter are repetitions of one symbol or of a few, however they are spaced.

    Args:
        codes: Normalized symbols, followed by `SYMBOL_PADDING`.
        boundaries: Shape (tokens + 1,). The start of each token of one text, then the text's stop.
        ngram_counts: Zeros, with some thousands of elements.
        is_excluded: Updated, shape (tokens,). The tokens that are already marked are not counted.
    """
    symbol_count, last_position = 0, boundaries[-1] - NGRAM_LENGTH
    for token in range(len(is_excluded)):
        if not is_excluded[token]:
            symbol_count += boundaries[token + 1] - boundaries[token]
            for position in range(
                boundaries[token] - 1, min(boundaries[token + 1] - 1, last_position)
            ):
                ngram = _hash_ngram(codes, np.uint64(position))
                ngram_counts[_scale_hash(ngram, len(ngram_counts))] += 1
    max_count = _MAX_NGRAM_COUNT + _MAX_NGRAM_FRACTION * symbol_count
    for token in range(len(is_excluded)):
        excess_count = 0
        for position in range(boundaries[token] - 1, min(boundaries[token + 1] - 1, last_position)):
            ngram = _hash_ngram(codes, np.uint64(position))
            excess_count += ngram_counts[_scale_hash(ngram, len(ngram_counts))] > max_count
        start, length = boundaries[token], boundaries[token + 1] - boundaries[token] - 1
        is_excluded[token] |= 2 * excess_count > length + 1 or _is_run(codes, start, length)


@jit_no_alloc
def decode_two_states(
    log_odds: FloatArray, switch_penalty: float, states: NDArray[np.bool_]
) -> None:
    """Find the states that maximize the sum of `log_odds` where true, less the switch penalties.

    This is the Viterbi algorithm, which for two states needs only the difference of their scores.

    Args:
        log_odds: Shape (tokens,). It is overwritten.
        switch_penalty: The cost of each change of state.
        states: Output, shape (tokens,).
    """
    difference = 0.0
    for token in range(len(log_odds)):
        difference = min(max(difference, -switch_penalty), switch_penalty) + log_odds[token]
        log_odds[token] = difference
    state = difference > 0
    for token in range(len(log_odds) - 1, -1, -1):
        if abs(log_odds[token]) > switch_penalty:
            state = log_odds[token] > 0
        states[token] = state
