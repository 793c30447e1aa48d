"""Phrase matching: a prefilter for the tokens at which a phrase may start, and an automaton's walk.

A phrase's prefix key is the 32-bit hash of its first two tokens, or of its only token, followed by
an 8-bit tag of its third token. A blocked Bloom filter rejects most tokens before the sorted prefix
keys are searched.

The Aho-Corasick automaton reads whole tokens. A state is a sequence of tokens that starts a phrase,
and its key is their hashes, chained by `hash_bigram`. So a transition is a search for the next key.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from diachro_fast.kernels.intrinsics import SIMD_BYTES, prefetch, stack_array
from diachro_fast.kernels.jit import RecordArray, jit_inline, jit_kernel, jit_no_alloc, to_int64
from diachro_fast.kernels.normalize import APOSTROPHE, DASH, FIRST_DIGIT, PERIOD, SPACE
from diachro_fast.kernels.tokenize import find_next_at_least, hash_bigram

CANDIDATE_DTYPE = np.dtype([("text", np.int64), ("token", np.int64), ("rank", np.int64)])
"""A possible match. `text` and `token` are indices in the batch, and `rank` in the prefix keys."""

STATE_DTYPE = np.dtype([("key", np.uint64), ("failure", np.int32), ("phrase_id", np.int32)])
"""A state of the automaton.

`failure` is the index of its longest proper suffix that is a state, or else `ROOT`. `phrase_id` is
that of the phrase that it spells, or -1.
"""
ROOT = -1
"""The state of no token, which has no record."""

_ONE = np.uint64(1)
_NO_TAG = np.uint64(0)
_BIT_INDEX_MASK = np.uint64(63)
_HASH_BITS = np.uint64(32)
_TAG_BITS = np.uint64(8)
_TAG_MULTIPLIER = np.uint64(0x9E3779)
_INTERPOLATION_STEP_COUNT = 3
_BLOCK_SIZE = 1024
_PREFETCH_DISTANCE = SIMD_BYTES
_PADDED_BLOCK_SIZE = _BLOCK_SIZE + SIMD_BYTES


@jit_inline
def _compute_bucket_index(prefix_hash: Any, bucket_count: int) -> Any:
    return (prefix_hash * np.uint64(np.uint32(bucket_count))) >> _HASH_BITS


@jit_inline
def _compute_bloom_mask(prefix_hash: Any, tag: Any) -> Any:
    """Return the four bits that a prefix sets in its bucket, which depends on its hash alone."""
    mixed = prefix_hash ^ tag * _TAG_MULTIPLIER
    return (
        _ONE << (mixed & _BIT_INDEX_MASK)
        | _ONE << (mixed >> np.uint64(5) & _BIT_INDEX_MASK)
        | _ONE << (mixed >> np.uint64(10) & _BIT_INDEX_MASK)
        | _ONE << (mixed >> np.uint64(15) & _BIT_INDEX_MASK)
    )


@jit_inline
def _compute_tag(hashes: NDArray[np.uint64], token: int, stop: int) -> np.uint64:
    """Return a nonzero byte of `hashes[token + 2]`, or `_NO_TAG` if that index reaches `stop`."""
    return (hashes[token + 2] >> np.uint64(56)) | _ONE if token + 2 < stop else _NO_TAG


@jit_kernel
def compute_prefix_keys(
    hashes: NDArray[np.uint64], offsets: NDArray[np.int64]
) -> NDArray[np.uint64]:
    """Return the prefix key of each phrase, with shape (phrases,).

    Hundreds of names start with "Charles de": the tag distinguishes them.

    Args:
        hashes: Shape (tokens,). Token hashes.
        offsets: Shape (phrases + 1,). Offsets into `hashes`. No phrase is empty.
    """
    keys = np.empty(len(offsets) - 1, np.uint64)
    for phrase in range(len(keys)):
        start, stop = offsets[phrase], offsets[phrase + 1]
        prefix = (
            hash_bigram(hashes[start], hashes[start + 1]) if stop > start + 1 else hashes[start]
        )
        keys[phrase] = (prefix >> _HASH_BITS) << _TAG_BITS | _compute_tag(hashes, start, stop)
    return keys


def build_bloom_filter(
    prefix_keys: NDArray[np.uint64], bucket_count: int
) -> tuple[NDArray[np.uint64], NDArray[np.int32]]:
    """Return the Bloom filter of the sorted `prefix_keys`, and each bucket's first rank in them.

    Both have shape (bucket_count,).
    """
    prefix_hashes = prefix_keys >> _TAG_BITS
    bucket_indices = _compute_bucket_index(prefix_hashes, bucket_count)
    masks = _compute_bloom_mask(prefix_hashes, prefix_keys ^ prefix_hashes << _TAG_BITS)
    bloom_filter = np.zeros(bucket_count, np.uint64)
    np.bitwise_or.at(bloom_filter, bucket_indices, masks)
    bucket_sizes = np.bincount(bucket_indices.view(np.int64), minlength=bucket_count)
    return bloom_filter, (bucket_sizes.cumsum() - bucket_sizes).astype(np.int32)


@jit_no_alloc
def find_candidates(
    hashes: NDArray[np.uint64],
    offsets: NDArray[np.int64],
    bloom_filter: NDArray[np.uint64],
    first_ranks: NDArray[np.int32],
    prefix_keys: NDArray[np.uint64],
    prefix_length: int,
    count: int,
    candidates: RecordArray,
) -> int:
    """Append a candidate for each phrase whose prefix key occurs at a token, in token order.

    Args:
        hashes: Shape (tokens,), followed by 2 readable elements. Token hashes.
        offsets: Shape (texts + 1,). Offsets into `hashes`.
        bloom_filter: Shape (buckets,). From `build_bloom_filter`.
        first_ranks: Shape (buckets,). From `build_bloom_filter`.
        prefix_keys: Shape (phrases,), sorted.
        prefix_length: 1 to find the phrases of one token, or 2 for the others.
        count: The number of candidates already found.
        candidates: Output of `CANDIDATE_DTYPE`, shape (capacity + 1,).

    Returns:
        The new number of candidates, which may exceed the capacity. The excess is not written.
    """
    prefix_hashes = stack_array(np.uint64, _BLOCK_SIZE)
    bucket_indices = stack_array(np.uint64, _PADDED_BLOCK_SIZE)
    buckets = stack_array(np.uint64, _BLOCK_SIZE)
    is_hit = stack_array(np.uint8, _PADDED_BLOCK_SIZE)
    hit_indices = stack_array(np.uint64, _BLOCK_SIZE)
    hit_ranks = stack_array(np.uint64, _BLOCK_SIZE)
    text = 0
    for index in range(_PADDED_BLOCK_SIZE):
        bucket_indices[index] = 0
    for block_start in range(0, len(hashes) + 1 - prefix_length, _BLOCK_SIZE):
        firsts, lasts = hashes[block_start:], hashes[block_start + prefix_length - 1 :]
        block_size = min(len(lasts), _BLOCK_SIZE)
        for index in range(block_size):
            prefix = (
                hash_bigram(firsts[index], lasts[index]) if prefix_length > 1 else firsts[index]
            )
            prefix_hashes[index] = prefix >> _HASH_BITS
            bucket_indices[index] = _compute_bucket_index(prefix_hashes[index], len(bloom_filter))
        for index in range(block_size):
            prefetch(bloom_filter, bucket_indices[index + _PREFETCH_DISTANCE])
            buckets[index] = bloom_filter[bucket_indices[index]]
        for index in range(block_size):
            tag, unset_bits = _compute_tag(firsts, index, index + 3), ~buckets[index]
            is_untagged_hit = _compute_bloom_mask(prefix_hashes[index], _NO_TAG) & unset_bits == 0
            is_tagged_hit = _compute_bloom_mask(prefix_hashes[index], tag) & unset_bits == 0
            is_hit[index] = is_untagged_hit | is_tagged_hit

        # Each step runs over all the hits, so that their cache misses overlap.
        hit_count, index = 0, find_next_at_least(is_hit, 0, block_size, 1)
        while index < block_size:
            hit_indices[hit_count] = index
            prefetch(first_ranks, bucket_indices[index])
            hit_count, index = hit_count + 1, find_next_at_least(is_hit, index + 1, block_size, 1)
        for hit in range(hit_count):
            hit_ranks[hit] = first_ranks[bucket_indices[hit_indices[hit]]]
            prefetch(prefix_keys, hit_ranks[hit])
        for hit in range(hit_count):
            token, rank = block_start + to_int64(hit_indices[hit]), to_int64(hit_ranks[hit])
            while offsets[text + 1] <= token:
                text += 1
            untagged_key = prefix_hashes[hit_indices[hit]] << _TAG_BITS
            tagged_key = untagged_key | _compute_tag(hashes, token, offsets[text + 1])
            while rank < len(prefix_keys) and prefix_keys[rank] <= tagged_key:
                if (prefix_keys[rank] == untagged_key) | (prefix_keys[rank] == tagged_key):
                    candidate = candidates[min(count, len(candidates) - 1)]
                    candidate.text, candidate.token, candidate.rank = text, token, rank
                    count += 1
                rank += 1
    return count


@jit_inline
def _find_state(states: RecordArray, key: np.uint64) -> int:
    """Return the index of `key` in `states`, or `ROOT`.

    The keys are sorted and uniformly distributed, so interpolation comes close in a few steps.
    """
    state_count, index = len(states), 0
    target = to_int64(_compute_bucket_index(key >> _HASH_BITS, state_count))
    for _ in range(_INTERPOLATION_STEP_COUNT):
        index += target - to_int64(
            _compute_bucket_index(states[index].key >> _HASH_BITS, state_count)
        )
        index = min(max(index, 0), state_count - 1)
    while index > 0 and states[index].key > key:
        index -= 1
    while index < state_count - 1 and states[index].key < key:
        index += 1
    return index if states[index].key == key else ROOT


@jit_no_alloc
def walk_automaton(
    codes: NDArray[np.uint8],
    positions: NDArray[np.int64],
    hashes: NDArray[np.uint64],
    offsets: NDArray[np.int64],
    candidates: RecordArray,
    token_counts: NDArray[np.uint8],
    token_counts_by_id: NDArray[np.uint8],
    states: RecordArray,
    matches: NDArray[np.int64],
) -> int:
    """Run the automaton over the tokens that the candidates cover, and write its matches.

    Args:
        codes: Normalized symbols.
        positions: Shape (tokens,). Each token's start in `codes`.
        hashes: Shape (tokens,). Token hashes.
        offsets: Shape (texts + 1,). Offsets into `hashes`.
        candidates: `CANDIDATE_DTYPE`, shape (candidates,), in token order.
        token_counts: Shape (phrases,), by rank.
        token_counts_by_id: Shape (phrases,).
        states: `STATE_DTYPE`, shape (states,), sorted by key.
        matches: Output, shape (3, candidates). Each match's text, phrase id and first token, in the
            order of their last tokens. Every match has a candidate of its own.

    Returns:
        The number of matches.
    """
    match_count, state, next_token = 0, ROOT, 0
    for index in range(len(candidates)):
        text, start = candidates[index].text, candidates[index].token
        stop = min(start + token_counts[candidates[index].rank], offsets[text + 1])
        for token in range(max(start, next_token), stop):
            position = positions[token]
            separator = codes[position - 1]
            is_joined = (separator == SPACE) | (separator == APOSTROPHE) | (separator == DASH)
            is_contiguous = token == next_token and token > offsets[text]
            # A period can be inside a name only after an initial.
            if not is_contiguous or not (
                is_joined or (separator == PERIOD and codes[position - 3] < FIRST_DIGIT)
            ):
                state = ROOT
            next_token, digest = token + 1, hashes[token]
            while True:
                key = digest if state == ROOT else hash_bigram(states[state].key, digest)
                next_state = _find_state(states, key)
                if next_state != ROOT or state == ROOT:
                    break
                state = to_int64(states[state].failure)
            state = suffix = next_state
            while suffix != ROOT:
                phrase_id = states[suffix].phrase_id
                if phrase_id >= 0 and match_count < len(candidates):
                    matches[0, match_count], matches[1, match_count] = text, phrase_id
                    matches[2, match_count] = next_token - token_counts_by_id[phrase_id]
                    match_count += 1
                suffix = to_int64(states[suffix].failure)
    return match_count
