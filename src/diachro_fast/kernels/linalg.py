"""Reductions and products of float32 vectors, for use inside kernels.

BLAS is avoided because its rounding depends on a matrix's size, and a text's estimate must not
depend on its batch.
"""

import numpy as np
from numpy.typing import NDArray

from diachro_fast.kernels.intrinsics import (
    EMBEDDING_DIM,
    add_scaled_vector,
    fmax,
    load_vector,
    make_zero_vector,
    store_vector,
)
from diachro_fast.kernels.jit import jit_inline, jit_reduction

FloatArray = NDArray[np.float32]

MAX_YEAR_COUNT = 1_000
"""The maximum length of a vector over years, since kernels hold such vectors on the stack."""

_COLUMN_BLOCK_SIZE = 2 * EMBEDDING_DIM


@jit_reduction
def vector_max(values: FloatArray) -> np.float32:
    """Return the maximum of `values`, which must be finite and have shape (n,), with n >= 1."""
    maximum = values[0]
    for index in range(len(values)):
        maximum = fmax(maximum, values[index])
    return maximum


@jit_reduction
def vector_sum(values: FloatArray) -> np.float32:
    """Return the sum of `values`, of shape (n,).

    It accumulates in float64, so that the order of the additions does not affect the result.
    """
    total = 0.0
    for index in range(len(values)):
        total += values[index]
    return np.float32(total)


@jit_reduction
def compute_dot_product(left: FloatArray, right: FloatArray) -> np.float32:
    """Return the dot product of `left`, of shape (n,), and the first n elements of `right`."""
    total = np.float32(0)
    for index in range(len(left)):
        total += left[index] * right[index]
    return total


@jit_inline
def convert_to_odds(values: FloatArray) -> float:
    """Replace `values` by `exp(values - max(values))`, and return that maximum.

    It computes `exp(x / 128) ** 128` by a Taylor series, which is vectorized, unlike the C
    library's function. The relative error is below 0.1% down to the floor, `exp(-30)`.
    """
    max_score = vector_max(values)
    for index in range(len(values)):
        base = fmax(values[index] - max_score, np.float32(-30)) * np.float32(1 / 128)
        value = np.float32(1 / 6) + base * np.float32(1 / 24)
        value = np.float32(1 / 2) + base * value
        value = np.float32(1) + base * (np.float32(1) + base * value)
        for _ in range(7):
            value *= value
        values[index] = value
    return float(max_score)


@jit_inline
def argmax(values: FloatArray) -> int:
    """Return the index of the first maximum of `values`, of shape (n,), with n >= 1."""
    maximum, best_index = vector_max(values), len(values) - 1
    for index in range(len(values)):
        best_index = min(best_index, index if values[index] == maximum else len(values))
    return best_index


@jit_inline
def vecmat(weights: FloatArray, matrix: FloatArray, row_stride: int, result: FloatArray) -> None:
    """Compute `result[j] = sum(weights[i] * matrix[i * row_stride + j] for i in range(rows))`.

    Args:
        weights: Shape (rows,).
        matrix: A 1-D view that starts at the matrix's first element. Its length is not used.
        row_stride: The distance between rows, in elements. With 1, this is a convolution.
        result: Output, shape (columns,).
    """
    vectorized_count = len(result) if len(result) >= _COLUMN_BLOCK_SIZE else 0
    for block_start in range(0, vectorized_count, _COLUMN_BLOCK_SIZE):
        # The last block overlaps the previous one, which avoids a scalar remainder loop.
        start = min(block_start, len(result) - _COLUMN_BLOCK_SIZE)
        left = right = make_zero_vector(matrix)
        for row in range(len(weights)):
            offset, weight = start + row * row_stride, weights[row]
            left = add_scaled_vector(left, load_vector(matrix, offset), weight)
            right = add_scaled_vector(right, load_vector(matrix, offset + EMBEDDING_DIM), weight)
        store_vector(result, start, left)
        store_vector(result, start + EMBEDDING_DIM, right)
    for column in range(len(result) if len(result) < _COLUMN_BLOCK_SIZE else 0):
        total = np.float32(0)
        for row in range(len(weights)):
            total += weights[row] * matrix[np.uint64(column + row * row_stride)]
        result[column] = total
