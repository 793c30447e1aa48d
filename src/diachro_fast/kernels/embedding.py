"""From hashed features to logits over years, through a table of int8 embeddings.

`lookup_row_ids` maps keys to rows, `sum_embeddings` sums the rows of each segment of a text, and
`project_segment_sums` multiplies the total by a basis over years. The segment sums also show when a
text mixes two periods: see `split_segments_by_period`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from diachro_fast.kernels.intrinsics import (
    EMBEDDING_DIM,
    add_vectors,
    load_vector,
    make_zero_vector,
    prefetch,
    stack_array,
    store_vector,
)
from diachro_fast.kernels.jit import jit_inline, jit_no_alloc
from diachro_fast.kernels.linalg import MAX_YEAR_COUNT, FloatArray, argmax, vecmat, vector_max
from diachro_fast.kernels.tokenize import KEY_BITS

ROW_BITS = 22
"""A slot holds a row id in this many low bits, and above them the low bits of that row's key.

The table is direct-mapped. Any other key of the slot maps to row 0, which is all zeros.
"""

MAX_SEGMENTS = 10
MIN_GROUP_FRACTION = 0.2
"""The minimum fraction of segments in each group of a split, so that a quotation causes none."""
MIN_SPLIT_GAIN = 4.0
"""The log-odds by which two years must fit the groups better than one year fits the text."""
MIN_YEAR_GAP = 20
"""The minimum number of years between the best years of the two groups."""

_MIN_SEGMENT_WORDS = 200
_SEGMENT_LOGITS_SIZE = MAX_SEGMENTS * MAX_YEAR_COUNT
# A sum of 256 int8 values cannot overflow int16.
_ROW_BLOCK_SIZE = 256
_KEY_BLOCK_SIZE = 1024
# A lookup takes about 1 ns on a cache hit, and hundreds on a miss.
_PREFETCH_DISTANCE = 256
_SLOT_BLOCK_SIZE = _KEY_BLOCK_SIZE + _PREFETCH_DISTANCE

_ROW_SHIFT = np.uint32(ROW_BITS)
_ROW_ID_LIMIT = np.uint32(1 << ROW_BITS)
_KEY_BITS = np.uint64(KEY_BITS)


@jit_inline
def compute_slot_index(key: Any, slot_count: int) -> Any:
    """Return the index of `key`'s slot among `slot_count`. From Python, `key` may be an array."""
    return (np.uint64(key) * np.uint64(np.uint32(slot_count))) >> _KEY_BITS


@jit_no_alloc
def lookup_row_ids(
    slots: NDArray[np.uint32], keys: NDArray[np.uint32], row_ids: NDArray[np.uint32]
) -> None:
    """Write the row id of each key, or 0 if the key is not in the table.

    Args:
        slots: Shape (slots,). See `ROW_BITS`.
        keys: Shape (features,).
        row_ids: Output, shape (features,). It may be `keys` itself.
    """
    slot_indices = stack_array(np.uint32, _SLOT_BLOCK_SIZE)
    entries = stack_array(np.uint32, _KEY_BLOCK_SIZE)
    for block_start in range(0, len(keys), _KEY_BLOCK_SIZE):
        block_keys, block_row_ids = keys[block_start:], row_ids[block_start:]
        key_count = min(len(block_keys), _KEY_BLOCK_SIZE)
        index_count = min(len(block_keys), _SLOT_BLOCK_SIZE)
        # The arithmetic and the random reads are separate loops, so that the former is vectorized.
        for index in range(index_count):
            slot_indices[index] = compute_slot_index(block_keys[index], len(slots))
        for index in range(index_count, key_count + _PREFETCH_DISTANCE):
            slot_indices[np.uint64(index)] = 0
        for index in range(0 if block_start else min(key_count, _PREFETCH_DISTANCE)):
            prefetch(slots, slot_indices[index])
        for index in range(key_count):
            prefetch(slots, slot_indices[index + _PREFETCH_DISTANCE])
            entries[index] = slots[slot_indices[index]]
        for index in range(key_count):
            # The high bits cancel if the slot belongs to this key.
            row_id = np.uint32(entries[index] ^ (block_keys[index] << _ROW_SHIFT))
            entries[index] = row_id * np.uint32(row_id < _ROW_ID_LIMIT)
        for index in range(key_count):
            block_row_ids[index] = entries[index]


@jit_inline
def count_segments(word_count: int, max_segments: int) -> int:
    """Return the number of equal segments, from 1 to `max_segments`, for `word_count` words."""
    return min(max(word_count // _MIN_SEGMENT_WORDS, 1), max_segments)


@jit_no_alloc
def sum_embeddings(
    rows: NDArray[np.int8],
    row_ids: NDArray[np.uint32],
    offsets: NDArray[np.int64],
    word_counts: NDArray[np.int64],
    sums: FloatArray,
) -> None:
    """Sum the embeddings of each segment of each text, in exact integer arithmetic.

    Args:
        rows: Shape (rows, EMBEDDING_DIM).
        row_ids: Shape (features,).
        offsets: Shape (texts + 1,). Offsets into `row_ids`.
        word_counts: Shape (texts,).
        sums: Output, shape (texts, max_segments, EMBEDDING_DIM). Only the first
            `count_segments(word_count, max_segments)` segments of a text are written.
    """
    segment_sum = stack_array(np.int64, EMBEDDING_DIM)
    block_sum = stack_array(np.int16, EMBEDDING_DIM)
    for index in range(min(len(row_ids), _PREFETCH_DISTANCE)):
        prefetch(rows, row_ids[index])
    for text in range(len(sums)):
        segment_count, start = count_segments(word_counts[text], sums.shape[1]), offsets[text]
        feature_count = offsets[text + 1] - offsets[text]
        for segment in range(segment_count):
            stop = offsets[text] + feature_count * (segment + 1) // segment_count
            for lane in range(EMBEDDING_DIM):
                segment_sum[lane] = 0
            while start < stop:
                total = make_zero_vector(rows)
                block_ids, row_count = row_ids[start:], min(stop - start, _ROW_BLOCK_SIZE)
                prefetch_ids = block_ids[min(len(block_ids) - row_count, _PREFETCH_DISTANCE) :]
                for index in range(row_count):
                    prefetch(rows, prefetch_ids[index])
                    total = add_vectors(total, load_vector(rows, block_ids[index]))
                store_vector(block_sum, 0, total)
                for lane in range(EMBEDDING_DIM):
                    segment_sum[lane] += block_sum[lane]
                start += row_count
            for lane in range(EMBEDDING_DIM):
                sums[text, segment, lane] = segment_sum[lane]


@jit_inline
def compute_damping_factor(novelty_ratio: Any, word_count: Any, max_word_count: float) -> Any:
    """Return `sqrt(min(novelty_ratio, max_word_count / word_count))`, for scalars or arrays.

    Errors that come from a document's author or subject do not average out, so logits must not
    grow with repetition, or beyond the calibrated length.
    """
    return np.sqrt(np.minimum(novelty_ratio, max_word_count / np.maximum(word_count, 1)))


@jit_inline
def compute_logit_scale(
    feature_count: int, stride: int, novelty_ratio: float, word_count: int, max_word_count: float
) -> float:
    """Return the multiplier on a sum of `feature_count` embeddings, sampled with `stride`.

    The other parameters are those of `compute_damping_factor`.
    """
    damping_factor = compute_damping_factor(novelty_ratio, word_count, max_word_count)
    return damping_factor * np.sqrt(stride / max(feature_count, 1))


@jit_no_alloc
def project_segment_sums(
    sums: FloatArray,
    offsets: NDArray[np.int64],
    strides: NDArray[np.int64],
    word_counts: NDArray[np.int64],
    novelty_ratios: FloatArray,
    max_word_count: float,
    basis: FloatArray,
    logits: FloatArray,
) -> None:
    """Compute each text's logits: its scaled sum of embeddings, times `basis`.

    Args:
        sums: Shape (texts, max_segments, EMBEDDING_DIM). From `sum_embeddings`.
        offsets: Shape (texts + 1,). The offsets of the features that were summed.
        strides: Shape (texts,), or (0,) if no feature was skipped.
        word_counts: Shape (texts,).
        novelty_ratios: Shape (texts,).
        max_word_count: See `compute_damping_factor`.
        basis: Shape (EMBEDDING_DIM, years).
        logits: Output, shape (texts, years).
    """
    embedding = stack_array(np.float32, EMBEDDING_DIM)
    for text in range(len(logits)):
        feature_count, word_count = offsets[text + 1] - offsets[text], word_counts[text]
        stride, novelty = strides[text] if len(strides) else 1, novelty_ratios[text]
        scale = compute_logit_scale(feature_count, stride, novelty, word_count, max_word_count)
        for lane in range(EMBEDDING_DIM):
            embedding[lane] = 0
        for segment in range(count_segments(word_count, sums.shape[1])):
            for lane in range(EMBEDDING_DIM):
                embedding[lane] += sums[text, segment, lane]
        for lane in range(EMBEDDING_DIM):
            embedding[lane] *= np.float32(scale)
        vecmat(embedding, basis[0], basis.shape[1], logits[text])


@jit_no_alloc
def split_segments_by_period(
    sums: FloatArray,
    offsets: NDArray[np.int64],
    word_counts: NDArray[np.int64],
    basis: FloatArray,
    year_step: int,
    is_earlier: NDArray[np.bool_],
) -> int:
    """Partition each text's segments into an earlier and a later group, if two years fit better.

    Segments are sorted by their best year, and every cut of that order is tried. A group's logits
    are scaled by the inverse square root of its feature count.

    Args:
        sums: Shape (texts, MAX_SEGMENTS, EMBEDDING_DIM). From `sum_embeddings`.
        offsets: Shape (texts + 1,). The offsets of the features that were summed.
        word_counts: Shape (texts,).
        basis: Shape (EMBEDDING_DIM, years).
        year_step: The number of years between two columns of `basis`.
        is_earlier: Output, shape (texts, MAX_SEGMENTS). Whether each segment is in the earlier
            group. The row of a text that is not split is all False.

    Returns:
        The number of texts that are split.
    """
    year_count, split_count = basis.shape[1], 0
    best_years = stack_array(np.int64, MAX_SEGMENTS)
    earlier = stack_array(np.float32, MAX_YEAR_COUNT)[:year_count]
    later = stack_array(np.float32, MAX_YEAR_COUNT)[:year_count]
    segment_logits = stack_array(np.float32, _SEGMENT_LOGITS_SIZE)
    for text in range(len(sums)):
        for segment in range(MAX_SEGMENTS):
            is_earlier[text, segment] = False
        segment_count = count_segments(word_counts[text], MAX_SEGMENTS)
        if segment_count == 1:
            continue
        for year in range(year_count):
            earlier[year] = later[year] = 0
        segment_size = (offsets[text + 1] - offsets[text]) / segment_count
        upper_bound = np.float32(0)
        for segment in range(segment_count):
            logits = segment_logits[segment * year_count :][:year_count]
            vecmat(sums[text, segment], basis[0], year_count, logits)
            upper_bound += vector_max(logits)
            best_years[segment] = argmax(logits)
            for year in range(year_count):
                later[year] += logits[year]
        unsplit_logit, best_gain, is_split = vector_max(later), MIN_SPLIT_GAIN, False
        # No split gains more than giving each segment its best year.
        min_group_size = MIN_GROUP_FRACTION * segment_count
        if upper_bound - unsplit_logit <= MIN_SPLIT_GAIN * np.sqrt(min_group_size * segment_size):
            continue
        for earlier_count in range(1, segment_count):
            # Move the earliest remaining segment from `later` to `earlier`, and mark it as moved.
            segment = 0
            for candidate in range(segment_count):
                segment = candidate if best_years[candidate] < best_years[segment] else segment
            best_years[segment] = year_count
            logits = segment_logits[segment * year_count :]
            for year in range(year_count):
                earlier[year] += logits[year]
                later[year] -= logits[year]
            group_size = min(earlier_count, segment_count - earlier_count)
            split_logit = vector_max(earlier) + vector_max(later)
            gain = (split_logit - unsplit_logit) / np.sqrt(group_size * segment_size)
            if (group_size >= min_group_size) & (gain > best_gain):
                year_gap = (argmax(later) - argmax(earlier)) * year_step
                best_gain, is_split = gain, year_gap >= MIN_YEAR_GAP
                for segment in range(segment_count):
                    is_earlier[text, segment] = is_split & (best_years[segment] == year_count)
        split_count += is_split
    return split_count
