"""Sparse term vectors for the paper's systems: extraction, counting, lookup and products.

A term is a 64-bit value: a packed character 5-gram, or the hash of a token or of a bigram. Text `i`
has `terms[offsets[i]:offsets[i + 1]]`. The hash tables use open addressing with linear probing.
"""

import numpy as np
from numpy.typing import NDArray

from diachro_fast.kernels.intrinsics import prefetch
from diachro_fast.kernels.jit import jit_kernel
from diachro_fast.kernels.linalg import FloatArray
from diachro_fast.kernels.tokenize import (
    HASH_MULTIPLIER_1,
    NGRAM_LENGTH,
    hash_bigram,
    pack_char_ngram,
)

TermArray = NDArray[np.uint64]
OffsetArray = NDArray[np.int64]

# A collision is a mispredicted branch, so a counting table has a load factor of 1/16 up to this
# many slots. A larger one has a load factor of 1/2.
_MAX_LOW_LOAD_SLOTS = 1 << 16
_LOOKUP_PREFETCH_DISTANCE = np.uint64(24)
_ROW_PREFETCH_DISTANCE = 12
_ROW_UNROLL_COUNT = 4
_ROW_PADDING = _ROW_UNROLL_COUNT + _ROW_PREFETCH_DISTANCE
_CACHE_LINE_BYTES = 64

_ONE = np.uint64(1)
_TWO = np.uint64(2)
_HALF_BITS = np.uint64(32)


@jit_kernel
def extract_char_ngrams(
    codes: NDArray[np.uint8], starts: OffsetArray, stops: OffsetArray
) -> tuple[TermArray, OffsetArray]:
    """Return every packed 5-gram of each text `codes[starts[i]:stops[i]]`, and their offsets.

    `starts` and `stops` have shape (texts,). The results have shapes (ngrams,) and (texts + 1,).
    """
    offsets = np.zeros(len(starts) + 1, np.int64)
    offsets[1:] = np.cumsum(np.maximum(stops - starts - NGRAM_LENGTH + 1, 0))
    terms = np.empty(offsets[-1], np.uint64)
    for text in range(len(starts)):
        text_codes, text_terms = codes[starts[text] :], terms[offsets[text] : offsets[text + 1]]
        for position in range(len(text_terms)):
            text_terms[position] = pack_char_ngram(text_codes, position)
    return terms, offsets


@jit_kernel
def extract_bigrams(hashes: TermArray, token_offsets: OffsetArray) -> tuple[TermArray, OffsetArray]:
    """Return the hash of every pair of consecutive tokens in a text, and their offsets.

    `hashes` has shape (tokens,), and `token_offsets` (texts + 1,). The results have shapes
    (bigrams,) and (texts + 1,).
    """
    terms, offsets = np.empty(len(hashes), np.uint64), np.zeros(len(token_offsets), np.int64)
    for text in range(len(offsets) - 1):
        tokens = hashes[token_offsets[text] : token_offsets[text + 1]]
        next_tokens, text_terms = tokens[1:], terms[offsets[text] :]
        for index in range(len(next_tokens)):
            text_terms[index] = hash_bigram(tokens[index], next_tokens[index])
        offsets[text + 1] = offsets[text] + len(next_tokens)
    return terms[: offsets[-1]], offsets


@jit_kernel
def _compute_initial_slot(term: np.uint64, slot_count: np.uint64) -> np.uint64:
    return (((term * HASH_MULTIPLIER_1) >> _HALF_BITS) * slot_count) >> _HALF_BITS


@jit_kernel
def count_distinct_terms(
    terms: TermArray, offsets: OffsetArray
) -> tuple[TermArray, FloatArray, OffsetArray]:
    """Count the occurrences of each text's distinct terms.

    Args:
        terms: Shape (occurrences,).
        offsets: Shape (texts + 1,). Offsets into `terms`.

    Returns:
        distinct_terms: Shape (distinct,). Each text's terms, in order of first occurrence.
        counts: Shape (distinct,).
        distinct_offsets: Shape (texts + 1,). Offsets into both.
    """
    # A slot holds an index into the results, which start at 1. An index below the text's first is
    # an empty slot, so the table is never cleared.
    distinct_terms = np.zeros(len(terms) + 1, np.uint64)
    counts = np.zeros(len(terms) + 1, np.float32)
    distinct_offsets = np.zeros(len(offsets), np.int64)
    max_length = np.diff(offsets).max() if len(terms) else 0
    slot_count = np.uint64(max(2 * max_length, min(16 * max_length, _MAX_LOW_LOAD_SLOTS)) + 1)
    slots = np.zeros(slot_count, np.uint32)
    end = _ONE
    for text in range(len(offsets) - 1):
        first = end
        for term in terms[offsets[text] : offsets[text + 1]]:
            slot = _compute_initial_slot(term, slot_count)
            index = np.uint64(slots[slot])
            while (index >= first) & (distinct_terms[index] != term):
                slot = slot + _ONE if slot + _ONE < slot_count else np.uint64(0)
                index = np.uint64(slots[slot])
            is_new = np.uint64(index < first)
            index += (end - index) * is_new
            slots[slot], distinct_terms[index] = index, term
            counts[index] += 1
            end += is_new
        distinct_offsets[text + 1] = end - _ONE
    return distinct_terms[1:end], counts[1:end], distinct_offsets


@jit_kernel
def insert_terms(terms: TermArray, values: TermArray, table: TermArray) -> None:
    """Insert terms into a hash table. A duplicate term keeps its first value.

    Args:
        terms: Shape (terms,).
        values: Shape (terms,). No value may be 0, which marks an empty slot.
        table: Shape (2 * slots,), with slots > terms. Alternating terms and values.
    """
    slot_count = np.uint64(len(table) // 2)
    for index in range(len(terms)):
        offset = _find_entry(table, terms[index], slot_count)
        if table[offset + _ONE] == 0:
            table[offset], table[offset + _ONE] = terms[index], values[index]


@jit_kernel
def lookup_terms(table: TermArray, terms: TermArray) -> TermArray:
    """Return the value of each of `terms`, of shape (n,), in an `insert_terms` table, or else 0."""
    values = np.empty(len(terms), np.uint64)
    slot_count, last_index = np.uint64(len(table) // 2), np.uint64(len(terms) - 1)
    for index in range(np.uint64(len(terms))):
        prefetch_term = terms[min(index + _LOOKUP_PREFETCH_DISTANCE, last_index)]
        prefetch(table, _TWO * _compute_initial_slot(prefetch_term, slot_count))
        values[index] = table[_find_entry(table, terms[index], slot_count) + _ONE]
    return values


@jit_kernel
def _find_entry(table: TermArray, term: np.uint64, slot_count: np.uint64) -> np.uint64:
    """Return the offset in `table` of `term`'s slot, or of the empty slot that it would take."""
    slot = _compute_initial_slot(term, slot_count)
    while (table[_TWO * slot] != term) & (table[_TWO * slot + _ONE] != 0):
        slot = slot + _ONE if slot + _ONE < slot_count else np.uint64(0)
    return _TWO * slot


@jit_kernel
def multiply_term_matrix(
    row_ids: NDArray[np.uint64],
    counts: FloatArray,
    offsets: OffsetArray,
    weights: FloatArray,
    dense: NDArray[np.integer],
    indptr: OffsetArray,
    indices: NDArray[np.uint16],
    data: NDArray[np.integer],
) -> tuple[FloatArray, FloatArray]:
    """Multiply sparse term counts by a quantized matrix of terms by years.

    The matrix's first rows are `dense`. The others are in CSR format, with SciPy's names.

    Args:
        row_ids: Shape (distinct,). The matrix row of each of the texts' distinct terms.
        counts: Shape (distinct,).
        offsets: Shape (texts + 1,). Offsets into `row_ids` and `counts`.
        weights: Shape (rows, 2). The term's weight in a text's norm, and the row's scale factor.
        dense: Shape (dense_rows, years).
        indptr: Shape (rows - dense_rows + 1,).
        indices: Shape (nonzeros,).
        data: Shape (nonzeros,).

    Returns:
        products: Shape (texts, years).
        squared_norms: Shape (texts,). The squared L2 norm of each text's weighted counts.
    """
    text_count, dense_row_count = len(offsets) - 1, np.uint64(len(dense))
    products = np.zeros((text_count, dense.shape[1]), np.float32)
    squared_norms = np.zeros(text_count, np.float32)
    capacity = (np.diff(offsets).max() if text_count else 0) + _ROW_PADDING
    dense_ids, dense_factors = np.zeros(capacity, np.uint64), np.zeros(capacity, np.float32)
    sparse_ids, sparse_factors = np.zeros(capacity, np.uint64), np.zeros(capacity, np.float32)
    for text in range(text_count):
        dense_count = sparse_count = np.uint64(0)
        squared_norm = 0.0
        # A branchless partition: a row is written to both lists, and at most one of them grows.
        for index in range(np.uint64(offsets[text]), np.uint64(offsets[text + 1])):
            row = row_ids[index]
            squared_norm += (counts[index] * weights[row, 0]) ** 2
            factor = counts[index] * weights[row, 1]
            dense_ids[dense_count], dense_factors[dense_count] = row, factor
            sparse_ids[sparse_count], sparse_factors[sparse_count] = row - dense_row_count, factor
            dense_count += np.uint64((row < dense_row_count) & (factor != 0))
            sparse_count += np.uint64(row >= dense_row_count)
        squared_norms[text] = squared_norm
        dense_ids[dense_count : dense_count + np.uint64(_ROW_PADDING)] = 0
        dense_factors[dense_count : dense_count + np.uint64(_ROW_UNROLL_COUNT)] = 0
        total = products[text]
        _add_dense_rows(total, dense, dense_ids, np.int64(dense_count), dense_factors)
        _add_sparse_rows(total, indptr, indices, data, sparse_ids[:sparse_count], sparse_factors)
    return products, squared_norms


@jit_kernel
def _add_dense_rows(
    total: FloatArray,
    dense: NDArray[np.integer],
    row_ids: NDArray[np.uint64],
    row_count: np.int64,
    factors: FloatArray,
) -> None:
    """`row_ids` and `factors` must be padded with zeros after `row_count`."""
    flat, year_count = dense.reshape(-1), np.uint64(dense.shape[1])
    line_size = np.uint64(_CACHE_LINE_BYTES // dense.itemsize)
    for index in range(0, row_count, _ROW_UNROLL_COUNT):
        for prefetch_index in range(index + _ROW_PREFETCH_DISTANCE, index + _ROW_PADDING):
            start = row_ids[prefetch_index] * year_count
            for offset in range(start, start + year_count + line_size - _ONE, line_size):
                prefetch(flat, offset)
        row_0, factor_0 = row_ids[index], factors[index]
        row_1, factor_1 = row_ids[index + 1], factors[index + 1]
        row_2, factor_2 = row_ids[index + 2], factors[index + 2]
        row_3, factor_3 = row_ids[index + 3], factors[index + 3]
        for year in range(year_count):
            value_0 = factor_0 * np.float32(dense[row_0, year])
            value_1 = factor_1 * np.float32(dense[row_1, year])
            value_2 = factor_2 * np.float32(dense[row_2, year])
            value_3 = factor_3 * np.float32(dense[row_3, year])
            total[year] += (value_0 + value_1) + (value_2 + value_3)


@jit_kernel
def _add_sparse_rows(
    total: FloatArray,
    indptr: OffsetArray,
    indices: NDArray[np.uint16],
    data: NDArray[np.integer],
    row_ids: NDArray[np.uint64],
    factors: FloatArray,
) -> None:
    for row in row_ids:
        prefetch(indices, indptr[row])
        prefetch(data, indptr[row])
    for index in range(len(row_ids)):
        row, factor = row_ids[index], factors[index]
        for offset in range(np.uint64(indptr[row]), np.uint64(indptr[row + _ONE])):
            total[indices[offset]] += factor * np.float32(data[offset])
