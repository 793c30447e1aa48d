"""Embedding lookups, sums and projections, against NumPy."""

import numpy as np
import pytest

from diachro_fast.kernels.embedding import MAX_SEGMENTS, split_segments_by_period, sum_embeddings
from diachro_fast.kernels.tokenize import KEY_BITS
from diachro_fast.model.batch import Batch
from diachro_fast.model.fused import EmbeddingScorer
from diachro_fast.model.tables import EmbeddingTable, build_slots, select_slot_owners

IDENTITY_BASIS = np.eye(32, dtype=np.float32)


def build_table(keys, rows):
    """Map `keys[i]` to `rows[i + 1]`."""
    row_ids = 1 + np.arange(len(keys))
    return EmbeddingTable(build_slots(keys, row_ids, row_ids, 1 << 22), rows)


@pytest.mark.parametrize("feature_type", ["grams", "words"])
def test_logits_are_scaled_sum_of_known_rows(feature_type, texts, rng):
    batch = Batch.from_texts(texts)
    strides = np.ones(len(batch), np.int64)
    is_char_ngram = feature_type == "grams"
    keys, offsets = batch.hash_char_ngrams(strides) if is_char_ngram else batch.hash_word_ngrams()
    known_keys = np.unique(keys)[::2]
    rows = rng.integers(-127, 128, (1 + len(known_keys), 32)).astype(np.int8)
    rows[0], rows[1:, 0] = 0, 127  # the sum of the first lane overflows int16
    basis = rng.standard_normal((32, 9), np.float32)
    row_by_key = dict(zip(known_keys.tolist(), rows[1:].astype(np.int64), strict=True))
    sums = [
        sum((row_by_key.get(key, 0) for key in text_keys.tolist()), np.zeros(32))
        for text_keys in np.split(keys, offsets[1:-1])
    ]
    scales = np.sqrt(batch.novelty_ratios * strides / np.maximum(np.diff(offsets), 1))
    actual = EmbeddingScorer(feature_type, build_table(known_keys, rows), basis).score(batch)
    assert actual == pytest.approx(sums @ basis * scales[:, None], rel=1e-3, abs=1e-2)


@pytest.mark.parametrize("word_count", [2_000, 12_000])
def test_subsampled_logits_approximate_those_of_all_ngrams(word_count, rng):
    batch = Batch.from_texts([" ".join(map(str, rng.integers(10**5, size=word_count)))])
    keys = batch.hash_char_ngrams().keys
    known_keys = np.unique(keys)
    rows = rng.integers(0, 128, (1 + len(known_keys), 32)).astype(np.int8)
    actual = EmbeddingScorer("grams", build_table(known_keys, rows), IDENTITY_BASIS).score(batch)
    expected = rows[1 + np.searchsorted(known_keys, keys)].sum(axis=0) / len(keys) ** 0.5
    assert actual[0] == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize(
    ("vocabulary_size", "expected_strides"), [(900_000, [1, 1, 2]), (2_300_000, [1, 2, 2])]
)
def test_large_vocabulary_subsamples_shorter_texts(vocabulary_size, expected_strides):
    slots = (np.arange(3_000_000) < vocabulary_size).astype(np.uint32)
    table = EmbeddingTable(slots, np.zeros((2, 32), np.int8))
    batch = Batch.from_texts(["mots " * word_count for word_count in (300, 600, 2000)])
    strides = EmbeddingScorer("grams", table, IDENTITY_BASIS).sum_segments(batch).strides
    assert strides.tolist() == expected_strides


def test_key_of_highest_priority_owns_its_slot(rng):
    keys = rng.choice(1 << KEY_BITS, 500, replace=False).astype(np.uint32)
    priorities, slots = rng.random(500, np.float32), keys.astype(np.int64) * 300 >> KEY_BITS
    expected = [
        np.argmax(priorities * (slots == slot)) if slot in slots else -1 for slot in range(300)
    ]
    assert select_slot_owners(keys, priorities, 300).tolist() == expected


def test_rows_are_summed_in_equal_segments(rng):
    rows = rng.integers(-127, 128, (50, 32)).astype(np.int8)
    row_ids, offsets = rng.integers(50, size=1002).astype(np.uint32), np.array([0, 0, 1, 1002])
    sums = np.zeros((3, 3, 32), np.float32)
    sum_embeddings(rows, row_ids, offsets, np.array([0, 399, 9999]), sums)
    expected = [rows[segment].sum(axis=0) for segment in np.split(row_ids, [0, 1, 334, 668])]
    np.testing.assert_array_equal([sums[0, 0], sums[1, 0], *sums[2]], expected)


@pytest.mark.parametrize(
    ("best_years", "logit_scale", "expected_segments"),
    [
        pytest.param([3, 2, 29, 4, 30], 1, [0, 1, 3], id="split"),
        pytest.param([3, 2, 29, 4, 30], 0.1, [], id="gain-too-small"),
        pytest.param([3, 15], 1, [], id="gap-too-small"),
        pytest.param([30, *[3] * 9], 1, [], id="group-too-small"),
        pytest.param([3], 1, [], id="one-segment"),
    ],
)
def test_segments_are_split_at_largest_gain(best_years, logit_scale, expected_segments):
    segment_count = len(best_years)
    sums = np.zeros((1, MAX_SEGMENTS, 32), np.float32)
    sums[0, :segment_count] = -logit_scale * np.abs(np.subtract.outer(best_years, np.arange(32)))
    offsets, word_counts = np.array([0, segment_count]), np.array([200 * segment_count])
    is_earlier = np.ones((1, MAX_SEGMENTS), bool)
    split_count = split_segments_by_period(
        sums, offsets, word_counts, IDENTITY_BASIS, 1, is_earlier
    )
    assert split_count == bool(expected_segments)
    assert np.flatnonzero(is_earlier[0]).tolist() == expected_segments
