"""The loops of training: feature statistics, and AdaGrad on float32 embeddings.

Text `i` has the features `row_ids[offsets[i]:offsets[i + 1]]`. Where a kernel takes `groups`, the
texts of a group must be consecutive, and a feature counts once for each group that contains it.
"""

import numpy as np
from numpy.typing import NDArray

from diachro_fast.kernels.intrinsics import (
    EMBEDDING_DIM,
    add_scaled_vector,
    load_vector,
    make_zero_vector,
    prefetch,
    store_vector,
)
from diachro_fast.kernels.jit import RecordArray, jit_inline, jit_kernel
from diachro_fast.kernels.linalg import FloatArray
from diachro_fast.kernels.normalize import ALPHABET, FIRST_DIGIT, FIRST_LETTER, FOREIGN_LETTER

# During training, a row holds BASIS_DIM coefficients, its feature's weight and its sum of squared
# gradients, so that an update touches no other memory.
BASIS_DIM = EMBEDDING_DIM - 2
WEIGHT_LANE = EMBEDDING_DIM - 2
ACCUMULATOR_LANE = EMBEDDING_DIM - 1

FEATURE_COUNTS_DTYPE = np.dtype(
    [
        ("last_group_tag", np.int32),  # 1 + the id of the last group that contained the feature
        ("occurrence_count", np.int32),
        ("group_count", np.int32),
        ("years_until_last", np.int32),  # from the span's start to its last year, inclusive
        ("years_since_first", np.int32),  # from its first year to the span's end, inclusive
    ],
    align=True,
)
"""The counts of one feature. All are 0 until it occurs."""

_PREFETCH_DISTANCE = 64
_GATHER_PREFETCH_DISTANCE = 16
_FLOAT16_PER_CACHE_LINE = 32
_MIN_LOGIT = np.float32(-30)
_MASK_SYMBOL = ALPHABET.index(FOREIGN_LETTER)


@jit_kernel
def mask_printed_years(codes: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return a copy of the symbols `codes`, with a foreign letter for each symbol of a year.

    A year is any four digits from 1450 to 2099, or a token of four symbols that is such a year but
    for a misread first or last one: "4855", "192o". `codes` must end with `SYMBOL_PADDING`.
    """
    masked = codes.copy()
    for start in range(1, len(codes) - 4):
        if not (_is_digit(codes[start + 1]) and _is_digit(codes[start + 2])):
            continue
        first, last = codes[start], codes[start + 3]
        middle = 10 * (codes[start + 1] - FIRST_DIGIT) + codes[start + 2] - FIRST_DIGIT
        has_decade = _is_digit(first) and 145 <= 100 * (first - FIRST_DIGIT) + middle <= 209
        has_ending = _is_digit(last) and middle >= 70
        is_token = max(codes[start - 1], codes[start + 4]) < FIRST_DIGIT <= min(first, last)
        if (has_decade and _is_digit(last)) or (is_token and (has_decade or has_ending)):
            masked[start : start + 4] = _MASK_SYMBOL
    return masked


@jit_inline
def _is_digit(code: int) -> bool:
    return FIRST_DIGIT <= code < FIRST_LETTER


@jit_kernel
def count_key_groups(
    keys: NDArray[np.uint32],
    offsets: NDArray[np.int64],
    groups: NDArray[np.int64],
    counters: NDArray[np.uint8],
    min_group_count: int,
) -> NDArray[np.uint32]:
    """Count the groups that contain each key, and return the keys that reach `min_group_count`.

    Counts saturate at 255. They are approximate, because group ids are compared modulo 255.

    Args:
        keys: Shape (features,).
        offsets: Shape (texts + 1,).
        groups: Shape (texts,). Each text's group id.
        counters: Updated, shape (2 * possible keys,). Each key's count, then its last group's tag.
        min_group_count: A key is returned once, by the call in which its count reaches this.
    """
    frequent_keys, frequent_count, last_index = np.empty_like(keys), 0, len(keys) - 1
    for text in range(len(groups)):
        group_tag = groups[text] % 255 + 1
        for index in range(offsets[text], offsets[text + 1]):
            prefetch(counters, 2 * keys[min(index + _PREFETCH_DISTANCE, last_index)])
            offset = 2 * keys[index]
            is_new = (counters[offset + 1] != group_tag) & (counters[offset] < 255)
            counters[offset] += is_new
            counters[offset + 1] = group_tag
            frequent_keys[frequent_count] = keys[index]
            frequent_count += is_new & (counters[offset] == min_group_count)
    return frequent_keys[:frequent_count].copy()


@jit_kernel
def accumulate_feature_statistics(
    row_ids: NDArray[np.uint32],
    offsets: NDArray[np.int64],
    groups: NDArray[np.int64],
    labels: NDArray[np.int64],
    year_count: int,
    vectors: FloatArray,
    sums: FloatArray,
    counts: RecordArray,
) -> None:
    """Update each feature's `counts`, and add to its sum the vector of its first text in a group.

    Args:
        row_ids: Shape (features,).
        offsets: Shape (texts + 1,).
        groups: Shape (texts,). Each text's group id.
        labels: Shape (texts,). Each text's year index, below `year_count`.
        year_count: The number of years in the corpus's span.
        vectors: Shape (texts, EMBEDDING_DIM).
        sums: Updated, shape (rows, EMBEDDING_DIM).
        counts: Updated, shape (rows,), of `FEATURE_COUNTS_DTYPE`.
    """
    last_index = len(row_ids) - 1
    for text in range(len(groups)):
        vector, group_tag, label = load_vector(vectors, text), groups[text] + 1, labels[text]
        for index in range(offsets[text], offsets[text + 1]):
            prefetch_row, row = row_ids[min(index + _PREFETCH_DISTANCE, last_index)], row_ids[index]
            prefetch(counts, prefetch_row)
            prefetch(sums, prefetch_row)
            prefetch(sums[prefetch_row], EMBEDDING_DIM - 1)
            feature = counts[row]
            feature["occurrence_count"] += 1
            if feature["last_group_tag"] != group_tag:
                feature["last_group_tag"] = group_tag
                feature["group_count"] += 1
                feature["years_until_last"] = max(feature["years_until_last"], label + 1)
                feature["years_since_first"] = max(feature["years_since_first"], year_count - label)
                total = add_scaled_vector(load_vector(sums, row), vector, np.float32(1))
                store_vector(sums, row, total)


@jit_kernel
def factorize_row_ids(
    row_ids: NDArray[np.uint32], workspace: NDArray[np.int32]
) -> tuple[NDArray[np.uint32], NDArray[np.int32]]:
    """Return `np.unique(row_ids, return_inverse=True)`, but in order of first occurrence.

    `row_ids` has shape (features,). `workspace`, of shape (rows,), may hold any values >= 0, so it
    is never cleared.
    """
    unique_ids, inverse = np.empty_like(row_ids), np.empty(len(row_ids), np.int32)
    unique_count = 0
    for index in range(len(row_ids)):
        prefetch(workspace, row_ids[min(index + _PREFETCH_DISTANCE, len(row_ids) - 1)])
        unique_index = workspace[row_ids[index]]
        if unique_index >= unique_count or unique_ids[unique_index] != row_ids[index]:
            unique_index = workspace[row_ids[index]] = unique_count
            unique_ids[unique_count] = row_ids[index]
            unique_count += 1
        inverse[index] = unique_index
    return unique_ids[:unique_count], inverse


@jit_kernel
def run_adagrad_steps(
    rows: FloatArray,
    row_ids: NDArray[np.uint32],
    offsets: NDArray[np.int64],
    scales: FloatArray,
    log_priors: FloatArray,
    targets: FloatArray,
    basis: FloatArray,
    learning_rate: float,
) -> None:
    """Take one AdaGrad step for each text, on the cross-entropy of a softmax over years.

    Args:
        rows: Updated, shape (rows, EMBEDDING_DIM). See `BASIS_DIM`.
        row_ids: Shape (features,).
        offsets: Shape (texts + 1,).
        scales: Shape (texts,). The multiplier on each text's weighted sum of rows.
        log_priors: Shape (texts, years). Added to the logits.
        targets: Shape (texts, years). Target distributions.
        basis: Shape (years, EMBEDDING_DIM), with zeros from column `BASIS_DIM` on.
        learning_rate: AdaGrad's base step size.
    """
    year_count, last_index = len(basis), len(row_ids) - 1
    buffer, odds = np.empty((1, EMBEDDING_DIM), np.float32), np.empty(year_count, np.float32)
    basis_by_lane = np.ascontiguousarray(basis.T)
    for text in range(len(scales)):
        total = make_zero_vector(rows)
        for index in range(offsets[text], offsets[text + 1]):
            prefetch_row, row = row_ids[min(index + _PREFETCH_DISTANCE, last_index)], row_ids[index]
            prefetch(rows, prefetch_row)
            prefetch(rows[prefetch_row], EMBEDDING_DIM - 1)
            total = add_scaled_vector(total, load_vector(rows, row), rows[row, WEIGHT_LANE])
        store_vector(buffer, 0, total)

        # The logits are computed in `odds`, then exponentiated in place.
        odds[:] = log_priors[text]
        for lane in range(BASIS_DIM):
            coefficient = buffer[0, lane] * scales[text]
            for year in range(year_count):
                odds[year] += coefficient * basis_by_lane[lane, year]
        max_logit = odds.max()
        for year in range(year_count):
            odds[year] = np.exp(max(odds[year] - max_logit, _MIN_LOGIT))
        normalizer = np.float32(1) / odds.sum()
        direction = make_zero_vector(rows)
        for year in range(year_count):
            residual = (targets[text, year] - odds[year] * normalizer) * scales[text]
            direction = add_scaled_vector(direction, load_vector(basis, year), residual)
        store_vector(buffer, 0, direction)
        squared_norm = np.square(buffer[0]).sum()

        for index in range(offsets[text], offsets[text + 1]):
            row = row_ids[index]
            weight = rows[row, WEIGHT_LANE]
            accumulator = rows[row, ACCUMULATOR_LANE] + weight * weight * squared_norm
            step_size = np.float32(learning_rate) * weight / np.sqrt(accumulator)
            store_vector(rows, row, add_scaled_vector(load_vector(rows, row), direction, step_size))
            rows[row, ACCUMULATOR_LANE] = accumulator


@jit_kernel
def sum_float_embeddings(
    rows: FloatArray, row_ids: NDArray[np.uint32], offsets: NDArray[np.int64]
) -> FloatArray:
    """Return the sum of each text's rows, with shape (texts, EMBEDDING_DIM).

    `rows` has shape (rows, EMBEDDING_DIM), `row_ids` (features,) and `offsets` (texts + 1,).
    SciPy's sparse product does not prefetch, and stalls on every row.
    """
    sums, last_index = np.empty((len(offsets) - 1, EMBEDDING_DIM), np.float32), len(row_ids) - 1
    for text in range(len(sums)):
        total = make_zero_vector(rows)
        for index in range(offsets[text], offsets[text + 1]):
            prefetch_row = row_ids[min(index + _PREFETCH_DISTANCE, last_index)]
            prefetch(rows, prefetch_row)
            prefetch(rows[prefetch_row], EMBEDDING_DIM - 1)
            total = add_scaled_vector(total, load_vector(rows, row_ids[index]), np.float32(1))
        store_vector(sums, text, total)
    return sums


@jit_kernel
def gather_float16_rows(table: NDArray[np.uint16], row_ids: NDArray[np.uint32]) -> FloatArray:
    """Return `table.view(np.float16)[row_ids]` as float32. NumPy's conversion is not vectorized.

    `table` has shape (rows, columns) and must be finite. `row_ids` has shape (n,).
    """
    column_count, flat = table.shape[1], table.reshape(-1)
    result = np.empty((len(row_ids), column_count), np.float32)
    for index in range(len(row_ids)):
        start = row_ids[min(index + _GATHER_PREFETCH_DISTANCE, len(row_ids) - 1)] * column_count
        for column in range(0, column_count + _FLOAT16_PER_CACHE_LINE - 1, _FLOAT16_PER_CACHE_LINE):
            prefetch(flat, start + column)
        source, target = table[row_ids[index]], result[index]
        for column in range(column_count):
            # A float16 is its 11-bit significand times ±2 ** (max(exponent, 1) - 25). That power
            # of 2 is built as a float32, whose exponent bias is 127 = 102 + 25.
            bits = np.uint32(source[column])
            exponent = np.uint32(bits >> 10 & 31)
            significand = np.int32(bits & 1023 | (exponent > 0) << 10)
            scale_bits = np.uint32(bits >> 15 << 31 | (exponent + (exponent == 0) + 102) << 23)
            target[column] = np.float32(significand) * scale_bits.view(np.float32)
    return result
