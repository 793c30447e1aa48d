"""Feature statistics and AdaGrad, against NumPy."""

import numpy as np
import pytest
from scipy.special import softmax

from diachro_fast.kernels.train import (
    ACCUMULATOR_LANE,
    FEATURE_COUNTS_DTYPE,
    WEIGHT_LANE,
    accumulate_feature_statistics,
    count_key_groups,
    factorize_row_ids,
    gather_float16_rows,
    run_adagrad_steps,
    sum_float_embeddings,
)

# Five texts in three groups. The first text is empty.
OFFSETS = np.array([0, 0, 1, 60, 90, 200])
GROUPS = np.array([0, 0, 1, 1, 2])
LABELS = np.array([3, 3, 0, 0, 7])
ROW_COUNT = 30


@pytest.fixture
def row_ids(rng):
    return rng.integers(ROW_COUNT, size=OFFSETS[-1]).astype(np.uint32)


def find_first_text_per_group(row_ids, row_id):
    """Return the index of the first text that contains `row_id`, in each group that has one."""
    text_indices = np.repeat(np.arange(len(GROUPS)), np.diff(OFFSETS))[row_ids == row_id]
    return text_indices[np.unique(GROUPS[text_indices], return_index=True)[1]]


def test_keys_that_reach_min_group_count_are_returned_once(row_ids):
    expected = [key for key in range(ROW_COUNT) if len(find_first_text_per_group(row_ids, key)) > 1]
    counters = np.zeros(2 * ROW_COUNT, np.uint8)
    assert sorted(count_key_groups(row_ids, OFFSETS, GROUPS, counters, 2)) == expected


def test_feature_statistics_count_each_group_once(row_ids, rng):
    vectors, sums = rng.random((5, 32), np.float32), np.zeros((ROW_COUNT, 32), np.float32)
    counts = np.zeros(ROW_COUNT, FEATURE_COUNTS_DTYPE)
    accumulate_feature_statistics(row_ids, OFFSETS, GROUPS, LABELS, 10, vectors, sums, counts)
    for row_id in np.unique(row_ids):
        text_indices = find_first_text_per_group(row_ids, row_id)
        assert sums[row_id] == pytest.approx(vectors[text_indices].sum(axis=0))
        assert counts[row_id]["occurrence_count"] == (row_ids == row_id).sum()
        assert counts[row_id]["group_count"] == len(text_indices)
        assert counts[row_id]["years_until_last"] == LABELS[text_indices].max() + 1
        assert counts[row_id]["years_since_first"] == 10 - LABELS[text_indices].min()


def test_factorization_ignores_initial_workspace_values(row_ids, rng):
    workspace = rng.integers(99, size=ROW_COUNT).astype(np.int32)
    unique_ids, inverse = factorize_row_ids(row_ids, workspace)
    np.testing.assert_array_equal(np.sort(unique_ids), np.unique(row_ids))
    np.testing.assert_array_equal(unique_ids[inverse], row_ids)


def test_every_finite_float16_is_converted_exactly(rng):
    values = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    table = values[np.isfinite(values)].reshape(-1, 62)
    row_ids = rng.permutation(len(table)).astype(np.uint32)
    actual = gather_float16_rows(table.view(np.uint16), row_ids)
    np.testing.assert_array_equal(actual, table[row_ids])


def test_float_embeddings_are_summed_per_text(row_ids, rng):
    rows = rng.random((ROW_COUNT, 32), np.float32)
    expected = [rows[text_ids].sum(axis=0) for text_ids in np.split(row_ids, OFFSETS[1:-1])]
    actual = sum_float_embeddings(rows, row_ids, OFFSETS)
    assert actual == pytest.approx(np.array(expected), rel=1e-5)


def test_adagrad_steps_match_reference(rng):
    rows, learning_rate = np.zeros((12, 32), np.float32), 0.3
    rows[:, WEIGHT_LANE], rows[:, ACCUMULATOR_LANE] = rng.random(12), 0.1
    basis = np.pad(rng.standard_normal((6, 30), np.float32), ((0, 0), (0, 2)))
    row_ids, offsets = rng.integers(12, size=20).astype(np.uint32), np.array([0, 0, 1, 9, 20])
    scales, log_priors = rng.random(4, np.float32), rng.random((4, 6), np.float32)
    targets, expected = np.eye(6, dtype=np.float32)[:4], rows.astype(np.float64)
    for text, text_ids in enumerate(np.split(row_ids, offsets[1:-1])):
        embedding = expected[text_ids, WEIGHT_LANE] @ expected[text_ids]
        logits = basis @ embedding * scales[text] + log_priors[text]
        direction = (targets[text] - softmax(logits)) @ basis * scales[text]
        for row_id in text_ids:
            row = expected[row_id]
            row[ACCUMULATOR_LANE] += np.square(row[WEIGHT_LANE] * direction).sum()
            row += learning_rate * row[WEIGHT_LANE] * direction / row[ACCUMULATOR_LANE] ** 0.5
    run_adagrad_steps(rows, row_ids, offsets, scales, log_priors, targets, basis, learning_rate)
    assert rows == pytest.approx(expected, abs=1e-4)
