"""Tokenization and feature hashing, against scikit-learn's analyzers and plain Python."""

import re
from itertools import chain

import numpy as np
import pytest
from sklearn.feature_extraction.text import CountVectorizer

from diachro_fast.kernels.normalize import FIRST_DIGIT
from diachro_fast.kernels.tokenize import (
    HASH_MULTIPLIER_1,
    HASH_MULTIPLIER_2,
    KEY_BITS,
    expand_to_token_boundaries,
)
from diachro_fast.model.batch import Batch


def split_by_text(values, offsets):
    return [text_values.tolist() for text_values in np.split(values, offsets[1:-1])]


def analyze_texts(batch, **options):
    analyze = CountVectorizer(**options).build_analyzer()
    return [analyze(batch.decode_text(index)) for index in range(len(batch))]


def assert_bijection(keys_by_text, features_by_text):
    assert list(map(len, keys_by_text)) == list(map(len, features_by_text))
    keys, features = list(chain(*keys_by_text)), list(chain(*features_by_text))
    assert len(set(keys)) == len(set(features)) == len(set(zip(keys, features, strict=True)))


def hash_token_in_python(token):
    def load_uint64(start):
        return int.from_bytes(token[start : start + 8], "little")

    def update_state(state, value, multiplier):
        return (state ^ state >> 32 ^ value) * int(multiplier) % 2**64

    state = (load_uint64(0) + len(token)) * int(HASH_MULTIPLIER_1) % 2**64
    for offset in range(8, len(token) - 8, 8):
        state = update_state(state, load_uint64(offset), HASH_MULTIPLIER_1)
    state = update_state(state, load_uint64(max(len(token) - 8, 0)), HASH_MULTIPLIER_2)
    return state ^ state >> 32


def test_char_ngram_keys_correspond_to_5_grams(texts):
    batch = Batch.from_texts(texts)
    expected = analyze_texts(batch, analyzer="char", ngram_range=(5, 5))
    assert_bijection(split_by_text(*batch.hash_char_ngrams()), expected)


def test_char_ngrams_of_long_texts_are_subsampled(rng):
    texts = [" ".join(map(str, rng.integers(10**4, 10**5, size))) for size in (9, 500, 20_000)]
    batch, strides = Batch.from_texts(texts), np.zeros(3, np.int64)
    sampled_keys = split_by_text(*batch.hash_char_ngrams(strides, 2_000))
    all_keys = split_by_text(*batch.hash_char_ngrams())
    assert strides.tolist() == [1, 2, 7]
    assert sampled_keys == [keys[::stride] for keys, stride in zip(all_keys, strides, strict=True)]


def test_word_ngram_keys_correspond_to_unigrams_and_bigrams(texts):
    batch = Batch.from_texts(texts)
    expected = analyze_texts(batch, token_pattern=r"\w+", ngram_range=(1, 2))
    interleaved_keys = split_by_text(*batch.hash_word_ngrams())
    assert_bijection([keys[::2] + keys[1::2] for keys in interleaved_keys], expected)
    assert split_by_text(*batch.hash_unigrams()) == [keys[::2] for keys in interleaved_keys]


def test_token_positions_and_counts_match_regex(texts):
    batch = Batch.from_texts(texts)
    for index, positions in enumerate(split_by_text(batch.tokens.positions, batch.tokens.offsets)):
        expected = [match.start() for match in re.finditer(r"\w+", batch.decode_text(index))]
        assert [position - batch.starts[index] for position in positions] == expected
    assert batch.tokens.word_counts.tolist() == [0, 1, 0, 3, 10, 13 * 70]
    assert batch.tokens.numeric_counts.tolist() == [0, 0, 0, 0, 1, 0]


def test_token_hashes_match_stored_model_format(rng):
    lengths = rng.choice([1, 1, 1, 2, 3, 7, 8, 9, 16, 17, 24, 25, 130], 3000)
    words = ["".join(rng.choice(list("abé09"), length)) for length in lengths]
    batch = Batch.from_texts([" ".join(words[:2500]), "", " ".join(words[2500:]), "a " * 99])
    expected = [
        hash_token_in_python(batch.codes[start : start + length].tobytes())
        for start, length in zip(batch.tokens.positions, [*lengths, *[1] * 99], strict=True)
    ]
    assert batch.tokens.hashes.tolist() == expected
    assert batch.tokens.keys.tolist() == [digest >> 64 - KEY_BITS for digest in expected]


def test_novelty_ratio_is_relative_fraction_of_distinct_shingles(texts, rng):
    words = [f"w{number}" for number in rng.integers(10**6, size=3000)]
    batch = Batch.from_texts([*texts[:4], " ".join(words), " ".join(words[:500] * 6)])
    assert batch.novelty_ratios == pytest.approx([1, 1, 1, 1, 1, 1 / 6 / 0.8], abs=0.025)


def test_spans_expand_to_nearest_separators(texts, rng):
    codes = Batch.from_texts([texts[4]]).codes
    starts = rng.integers(0, 40, 50)
    stops = starts + rng.integers(1, 40, 50)
    separators = np.flatnonzero(codes < FIRST_DIGIT)
    expected_starts = separators[np.searchsorted(separators, starts, "right") - 1]
    expected_stops = separators[np.searchsorted(separators, stops - 1)] + 1
    expand_to_token_boundaries(codes, starts, stops)
    np.testing.assert_array_equal((starts, stops), (expected_starts, expected_stops))
