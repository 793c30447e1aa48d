"""Tokenization of normalized text, and feature hashing of its tokens, bigrams and 5-grams.

A token is a run of letters and digits. A key is the top `KEY_BITS` bits of a feature's 64-bit hash.
Stored models depend on every hash function and constant here.

Text `i` is `codes[starts[i]:stops[i]]`, which starts and ends with a separator. Its features are
`keys[offsets[i]:offsets[i + 1]]`.
"""

from typing import Any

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
from diachro_fast.kernels.jit import jit_inline, jit_kernel, jit_no_alloc, to_int64
from diachro_fast.kernels.normalize import ALPHABET, APOSTROPHE, FIRST_DIGIT, FIRST_LETTER

KEY_BITS = 28
KEY_SHIFT = np.uint64(64 - KEY_BITS)
# Odd constants with well-mixed bits, for multiplicative hashing.
HASH_MULTIPLIER_1 = np.uint64(0x9E3779B97F4A7C15)
HASH_MULTIPLIER_2 = np.uint64(0xD6E8FEB86659FD93)

NGRAM_LENGTH = 5
NGRAM_MASK = np.uint64((1 << 8 * NGRAM_LENGTH) - 1)
SUBSAMPLE_MIN_LENGTH = 8_000
"""From this many symbols, every second 5-gram is hashed: adjacent ones are highly correlated."""
TARGET_NGRAM_COUNT = 16_000
"""The stride of a much longer text is chosen to give about this many 5-grams."""

# A token's flags are 0 unless it needs a second pass.
FLAG_YEAR_LIKE = 1
"""The token has four symbols, and the third or the fourth is a digit."""
FLAG_ROMAN_LIKE = 2
"""The token starts with "md" or "mc", like a year in Roman numerals."""
FLAG_LONG = 4
"""The token has more than 16 symbols."""
TOKEN_PADDING = SIMD_BYTES
"""The number of elements that a token array needs after its last token."""

_TOKEN_BLOCK_SIZE = 1024
_PADDED_BLOCK_SIZE = _TOKEN_BLOCK_SIZE + SIMD_BYTES
_TOKEN_UNROLL_COUNT = 16

_SHINGLE_SAMPLE_SIZE = 256
_SHINGLE_TABLE_BITS = 11
_SHINGLE_TABLE_SIZE = 1 << _SHINGLE_TABLE_BITS
_SHINGLE_SHIFT = np.uint64(16)
_TYPICAL_DISTINCT_FRACTION = np.float32(0.8)

_MD, _MC = (np.uint16(ALPHABET.index("m") + 256 * ALPHABET.index(second)) for second in "dc")
_UINT64_MAX = np.uint64(0xFFFFFFFFFFFFFFFF)
_HALF_BITS = np.uint64(32)
_ONE = np.uint64(1)
_EIGHT = np.uint64(8)
_SIMD_BYTES = np.uint64(SIMD_BYTES)


@jit_inline
def find_next_at_least(values: NDArray[np.uint8], index: int, stop: int, minimum: int) -> int:
    """Return the first `i >= index` with `values[i] >= minimum`, or else an index >= `stop`.

    `values` must have `SIMD_BYTES` readable elements after `stop`.
    """
    while index < stop:
        distance = count_trailing_zeros(~mask_less_than(values, index, minimum))
        index += to_int64(distance)
        if distance < _SIMD_BYTES:
            break
    return index


@jit_inline
def _mask_low_bits(bit_count: np.uint64) -> np.uint64:
    return (_ONE << bit_count) - _ONE if bit_count < _SIMD_BYTES else _UINT64_MAX


@jit_no_alloc
def tokenize_texts(
    codes: NDArray[np.uint8],
    starts: NDArray[np.int64],
    stops: NDArray[np.int64],
    positions: NDArray[np.int64],
    hashes: NDArray[np.uint64],
    keys: NDArray[np.uint32],
    flags: NDArray[np.uint8],
    offsets: NDArray[np.int64],
    word_counts: NDArray[np.int64],
    numeric_counts: NDArray[np.int64],
) -> int:
    """Find and hash the tokens of each text, and return their total number.

    Args:
        codes: Normalized symbols, followed by `SYMBOL_PADDING`.
        starts: Shape (texts,).
        stops: Shape (texts,).
        positions: Output, shape (tokens + TOKEN_PADDING,). Each token's start in `codes`.
        hashes: Output, same shape. Each token's 64-bit hash.
        keys: Output, same shape. Each token's key.
        flags: Output, same shape. `FLAG_YEAR_LIKE` or `FLAG_ROMAN_LIKE` for a possible year.
        offsets: Output, shape (texts + 1,). Each text's offset into the token arrays.
        word_counts: Output, shape (texts,). Tokens less elisions: "l'état" is one word.
        numeric_counts: Output, shape (texts,). The number of tokens that start with a digit.
    """
    first = offsets[0] = 0
    for text in range(len(starts)):
        end, stop = np.uint64(first), np.uint64(stops[text])
        for block_start in range(np.uint64(starts[text]), stop, _SIMD_BYTES):
            separator_mask = mask_less_than(codes, block_start, FIRST_DIGIT)
            separator_mask &= _mask_low_bits(stop - block_start)
            index, end = end, end + popcount(separator_mask)
            # Writing surplus positions costs less than a loop whose exit is mispredicted.
            while separator_mask:
                for token in range(_TOKEN_UNROLL_COUNT):
                    separator_index = block_start + count_trailing_zeros(separator_mask)
                    positions[index + np.uint64(token)] = separator_index + _ONE
                    separator_mask &= separator_mask - _ONE
                index += np.uint64(_TOKEN_UNROLL_COUNT)
        # No token follows a text's last separator.
        token_count = to_int64(end) - first - (to_int64(end) > first)
        tokens = slice(first, first + token_count)
        elision_count, numeric_counts[text] = _hash_tokens(
            codes, positions[first:], hashes[tokens], keys[tokens], flags[tokens]
        )
        word_counts[text] = token_count - elision_count
        first = offsets[text + 1] = first + token_count
    return first


@jit_inline
def _hash_tokens(
    codes: NDArray[np.uint8],
    positions: NDArray[np.int64],
    hashes: NDArray[np.uint64],
    keys: NDArray[np.uint32],
    flags: NDArray[np.uint8],
) -> tuple[int, int]:
    """Hash one text's tokens. Return how many follow an elision, and how many are numeric."""
    heads = stack_array(np.uint64, _TOKEN_BLOCK_SIZE)
    tails = stack_array(np.uint64, _TOKEN_BLOCK_SIZE)
    separators = stack_array(np.uint8, _TOKEN_BLOCK_SIZE)
    elision_count, numeric_count = 0, 0
    for block_start in range(0, len(hashes), _TOKEN_BLOCK_SIZE):
        token_count = min(len(hashes) - block_start, _TOKEN_BLOCK_SIZE)
        starts, block_hashes = positions[block_start:], hashes[block_start:]
        block_keys, block_flags = keys[block_start:], flags[block_start:]
        # The loads of each token's first and last 8 bytes are a separate loop, so that the
        # arithmetic is vectorized.
        for token in range(token_count):
            heads[token] = load_uint64(codes, starts[token])
            separators[token] = codes[np.uint64(starts[token] - 1)]
            tails[token] = load_uint64(codes, max(starts[token + 1] - 9, starts[token]))
        for token in range(token_count):
            length, head = np.uint64(starts[token + 1] - starts[token] - 1), heads[token]
            mask = _UINT64_MAX >> ((_EIGHT - (length if length < _EIGHT else _EIGHT)) * _EIGHT)
            state = ((head & mask) + length) * HASH_MULTIPLIER_1
            digest = _finalize_hash(state, tails[token] & mask)
            block_hashes[token], block_keys[token] = digest, digest >> KEY_SHIFT
            third, fourth = np.uint8(head >> np.uint64(16)), np.uint8(head >> np.uint64(24))
            is_year_like = ((third < FIRST_LETTER) | (fourth < FIRST_LETTER)) & (length == 4)
            is_numeric, is_elided = np.uint8(head) < FIRST_LETTER, separators[token] == APOSTROPHE
            is_roman_like = (np.uint16(head) == _MD) | (np.uint16(head) == _MC)
            kind_flags = FLAG_YEAR_LIKE * is_year_like + FLAG_ROMAN_LIKE * is_roman_like
            block_flags[token] = kind_flags + FLAG_LONG * (length > 16)
            elision_count += to_int64(is_elided)
            numeric_count += to_int64(is_numeric)
        # A token of more than 16 bytes is hashed again, with the bytes between its head and tail.
        token = find_next_at_least(block_flags, 0, token_count, FLAG_LONG)
        while token < token_count:
            start, next_start = starts[token], starts[token + 1]
            state = (heads[token] + np.uint64(next_start - start - 1)) * HASH_MULTIPLIER_1
            for offset in range(start + 8, next_start - 9, 8):
                middle = load_uint64(codes, offset)
                state = (state ^ (state >> _HALF_BITS) ^ middle) * HASH_MULTIPLIER_1
            block_hashes[token] = _finalize_hash(state, tails[token])
            block_keys[token] = block_hashes[token] >> KEY_SHIFT
            token = find_next_at_least(block_flags, token + 1, token_count, FLAG_LONG)
    has_leading_apostrophe = len(hashes) > 0 and codes[positions[0] - 1] == APOSTROPHE
    return elision_count - has_leading_apostrophe, numeric_count


@jit_inline
def _finalize_hash(state: np.uint64, tail: np.uint64) -> np.uint64:
    state = (state ^ (state >> _HALF_BITS) ^ tail) * HASH_MULTIPLIER_2
    return state ^ (state >> _HALF_BITS)


@jit_no_alloc
def compute_novelty_ratios(
    hashes: NDArray[np.uint64], offsets: NDArray[np.int64], novelty_ratios: NDArray[np.float32]
) -> None:
    """Estimate each text's fraction of distinct 4-token shingles, relative to typical text.

    Args:
        hashes: Shape (tokens,). Token hashes.
        offsets: Shape (texts + 1,). Offsets into `hashes`.
        novelty_ratios: Output, shape (texts,). At most 1, and about 1/n for text repeated n times.
    """
    seen = stack_array(np.uint64, _SHINGLE_TABLE_SIZE)
    shingles = stack_array(np.uint64, _TOKEN_BLOCK_SIZE)
    is_skipped = stack_array(np.uint8, _PADDED_BLOCK_SIZE)
    window = stack_array(np.uint64, _PADDED_BLOCK_SIZE)
    for text in range(len(novelty_ratios)):
        token_count, sample_count, distinct_count = offsets[text + 1] - offsets[text], 0, 0
        # A shingle is sampled by its hash alone, so all of its occurrences are sampled.
        max_sampled_hash = _UINT64_MAX // np.uint64(1 + token_count // _SHINGLE_SAMPLE_SIZE)
        for index in range(_SHINGLE_TABLE_SIZE):
            seen[index] = 0
        for block_start in range(0, token_count, _TOKEN_BLOCK_SIZE):
            block_size = min(token_count - block_start, _TOKEN_BLOCK_SIZE)
            block_hashes = hashes[offsets[text] + block_start :]
            # `window` is the last 3 hashes of the previous block, then this block.
            for index in range(3):
                window[index] = window[_TOKEN_BLOCK_SIZE + index] if block_start else np.uint64(0)
            for index in range(block_size):
                window[index + 3] = block_hashes[index]
            for index in range(block_size):
                shingle = (window[index] << _SHINGLE_SHIFT) + window[index + 1]
                shingle = (shingle << _SHINGLE_SHIFT) + window[index + 2]
                shingle = shingles[index] = (shingle << _SHINGLE_SHIFT) + window[index + 3]
                is_skipped[index] = shingle * HASH_MULTIPLIER_1 > max_sampled_hash
            for mask_start in range(0, block_size, SIMD_BYTES):
                sample_mask = mask_less_than(is_skipped, mask_start, 1)
                sample_mask &= _mask_low_bits(np.uint64(block_size - mask_start))
                while sample_mask:
                    shingle = shingles[np.uint64(mask_start) + count_trailing_zeros(sample_mask)]
                    slot = (shingle * HASH_MULTIPLIER_2) >> np.uint64(64 - _SHINGLE_TABLE_BITS)
                    sample_mask &= sample_mask - _ONE
                    sample_count += 1
                    distinct_count += seen[slot] != shingle
                    seen[slot] = shingle
        # With few distinct shingles the sample may miss them all, so its size has a lower bound.
        sample_size = max(max(sample_count, 1), min(token_count, _SHINGLE_SAMPLE_SIZE) // 3)
        fraction = np.float32(max(distinct_count, 1) / sample_size)
        is_repetitive = fraction < _TYPICAL_DISTINCT_FRACTION
        novelty_ratios[text] = fraction / _TYPICAL_DISTINCT_FRACTION if is_repetitive else 1


@jit_inline
def pack_char_ngram(codes: NDArray[np.uint8], position: int) -> np.uint64:
    """Return the 5-gram at `codes[position]` as a little-endian integer, which is lossless."""
    # Byte loads vectorize well, whereas one 8-byte load becomes a slow gather.
    ngram = np.uint64(0)
    for index in range(NGRAM_LENGTH):
        ngram |= np.uint64(codes[np.uint64(position + index)]) << np.uint64(8 * index)
    return ngram


@jit_inline
def hash_bigram(first: Any, second: Any) -> Any:
    """Return the hash of two consecutive tokens from their hashes, which may be arrays."""
    return (first * HASH_MULTIPLIER_2 + second) * HASH_MULTIPLIER_1


@jit_no_alloc
def hash_char_ngrams(
    codes: NDArray[np.uint8],
    starts: NDArray[np.int64],
    stops: NDArray[np.int64],
    strides: NDArray[np.int64],
    subsample_min_length: int,
    target_count: int,
    keys: NDArray[np.uint32],
    offsets: NDArray[np.int64],
) -> int:
    """Write the keys of each text's character 5-grams, and return their total number.

    Args:
        codes: Normalized symbols, followed by `SYMBOL_PADDING`.
        starts: Shape (texts,).
        stops: Shape (texts,).
        strides: Output, shape (texts,): the distance between each text's hashed 5-grams. With
            shape (0,), nothing is subsampled.
        subsample_min_length: The length, in symbols, from which the stride is at least 2.
        target_count: The approximate number of 5-grams to hash in a long text.
        keys: Output, shape (symbols,).
        offsets: Output, shape (texts + 1,).
    """
    key_count = offsets[0] = 0
    for text in range(len(starts)):
        text_codes, text_keys = codes[starts[text] :], keys[key_count:]
        length, stride = stops[text] - starts[text], 1
        if len(strides):
            min_stride = 1 + (length >= subsample_min_length)
            stride = strides[text] = max(length // target_count, min_stride)
        ngram_count = max((length - NGRAM_LENGTH) // stride + 1, 0)
        # Only a loop with a constant stride is vectorized.
        if stride == 2:
            for index in range(ngram_count):
                ngram = pack_char_ngram(text_codes, 2 * index)
                text_keys[index] = (ngram * HASH_MULTIPLIER_1) >> KEY_SHIFT
        elif stride > 2:
            for index in range(ngram_count):
                ngram = load_uint64(text_codes, index * stride) & NGRAM_MASK
                text_keys[index] = (ngram * HASH_MULTIPLIER_1) >> KEY_SHIFT
        else:
            for index in range(ngram_count):
                ngram = pack_char_ngram(text_codes, index)
                text_keys[index] = (ngram * HASH_MULTIPLIER_1) >> KEY_SHIFT
        key_count = offsets[text + 1] = key_count + ngram_count
    return key_count


@jit_no_alloc
def hash_word_ngrams(
    hashes: NDArray[np.uint64],
    token_offsets: NDArray[np.int64],
    keys: NDArray[np.uint32],
    offsets: NDArray[np.int64],
) -> int:
    """Write the keys of each text's unigrams and bigrams, and return their total number.

    Args:
        hashes: Shape (tokens,). Token hashes.
        token_offsets: Shape (texts + 1,). Offsets into `hashes`.
        keys: Output, shape (2 * tokens,). Each token's key, then that of the bigram it starts.
        offsets: Output, shape (texts + 1,).
    """
    key_count = offsets[0] = 0
    for text in range(len(token_offsets) - 1):
        tokens, text_keys = hashes[token_offsets[text] : token_offsets[text + 1]], keys[key_count:]
        next_tokens = tokens[1:]
        for index in range(len(next_tokens)):
            text_keys[2 * index] = tokens[index] >> KEY_SHIFT
            text_keys[2 * index + 1] = hash_bigram(tokens[index], next_tokens[index]) >> KEY_SHIFT
        if len(tokens):
            text_keys[2 * len(next_tokens)] = tokens[len(next_tokens)] >> KEY_SHIFT
        key_count = offsets[text + 1] = key_count + len(tokens) + len(next_tokens)
    return key_count


@jit_kernel
def expand_to_token_boundaries(
    codes: NDArray[np.uint8], starts: NDArray[np.int64], stops: NDArray[np.int64]
) -> None:
    """Expand each span of `codes`, in place, until it starts and ends with a separator.

    `starts` and `stops` have shape (spans,).
    """
    for span in range(len(starts)):
        while codes[starts[span]] >= FIRST_DIGIT:
            starts[span] -= 1
        while codes[stops[span] - 1] >= FIRST_DIGIT:
            stops[span] += 1
