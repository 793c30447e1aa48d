"""Matching listed phrases, on token boundaries, with an Aho-Corasick automaton."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from diachro_fast.kernels.jit import RecordArray
from diachro_fast.kernels.normalize import FIRST_DIGIT, SPACE, SYMBOL_PADDING, decode_symbols
from diachro_fast.kernels.phrases import (
    CANDIDATE_DTYPE,
    ROOT,
    STATE_DTYPE,
    build_bloom_filter,
    compute_prefix_keys,
    find_candidates,
    walk_automaton,
)
from diachro_fast.kernels.tokenize import hash_bigram
from diachro_fast.model.batch import Batch, Indices, Mention

MAX_PHRASE_TOKENS = 255
_PHRASES_PER_BUCKET = 2
# This sets the initial capacity. The kernel runs again if its output does not fit.
_TOKENS_PER_CANDIDATE = 32


class PhraseMatches(NamedTuple):
    """Occurrences of phrases, in text order. `token_indices` has the first token of each."""

    text_indices: Indices
    phrase_ids: Indices
    token_indices: Indices

    def take(self, indices: Indices) -> PhraseMatches:
        """Return the matches at `indices`."""
        return PhraseMatches(*(column[indices] for column in self))

    def drop_duplicates(self) -> PhraseMatches:
        """Return the first match of each phrase in each text, sorted by text and phrase id."""
        _, first_indices = np.unique(self.text_indices << 32 | self.phrase_ids, return_index=True)
        return self.take(first_indices)


NO_MATCHES = PhraseMatches(*np.zeros((3, 0), np.int64))


def normalize_phrases(texts: Sequence[str]) -> list[str]:
    """Return each of `texts` as its normalized tokens, joined by single spaces."""
    batch = Batch.from_texts(texts)
    symbols = decode_symbols(_replace_separators(batch.codes))
    spans = zip(batch.starts.tolist(), batch.stops.tolist(), strict=True)
    return [symbols[start:stop].strip() for start, stop in spans]


@dataclass(eq=False)
class PhraseMatcher:
    """A list of phrases to search for. The id of a phrase is its index in the list.

    pyahocorasick builds the automaton once, at training. It takes longer to do so than the program
    takes to start, and holds the GIL while it scans. So the automaton is stored as an array, which
    a kernel walks, at the few tokens that pass a prefilter.

    Attributes:
        codes: The normalized phrases, each between two spaces.
        offsets: Shape (phrases + 1,). Each phrase's offset into `codes`, by id.
        prefix_keys: Shape (phrases,), sorted. See `kernels.phrases`.
        phrase_ids: The id of the phrase of each prefix key.
        token_counts: The length of the phrase of each prefix key.
        states: The result of `build_automaton`. Format 1 has none, and it is built at loading.

    Raises:
        ValueError: If the arrays describe different numbers of phrases, or an index is invalid.
    """

    codes: NDArray[np.uint8]
    offsets: NDArray[np.int32]
    prefix_keys: NDArray[np.uint64]
    phrase_ids: NDArray[np.int32]
    token_counts: NDArray[np.uint8]
    states: RecordArray | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if not len(self.offsets) - 1 == len(self.prefix_keys) == len(self.token_counts):
            raise ValueError(
                f"offsets describes {len(self.offsets) - 1} phrases, but prefix_keys has "
                f"{len(self.prefix_keys)} and token_counts has {len(self.token_counts)}"
            )
        if self.states is not None:
            _validate_states(self.states, len(self))
        self._states = build_automaton(self.to_batch()) if self.states is None else self.states
        self._token_counts_by_id = np.zeros_like(self.token_counts)
        self._token_counts_by_id[self.phrase_ids] = self.token_counts
        self._has_unigrams = bool((self.token_counts == 1).any())
        bucket_count = len(self.prefix_keys) // _PHRASES_PER_BUCKET + 1
        self._bloom_filter, self._first_ranks = build_bloom_filter(self.prefix_keys, bucket_count)

    @classmethod
    def from_phrases(cls, phrases: Sequence[str]) -> Self:
        """Index `phrases`, which are distinct results of `normalize_phrases`.

        Raises:
            ValueError: If a phrase has no token, or more than `MAX_PHRASE_TOKENS`.
        """
        batch = Batch.from_texts(phrases)
        token_counts = np.diff(batch.tokens.offsets)
        if (is_invalid := (token_counts < 1) | (token_counts > MAX_PHRASE_TOKENS)).any():
            index = is_invalid.argmax()
            raise ValueError(
                f"phrases[{index}] must have 1 to {MAX_PHRASE_TOKENS} tokens, "
                f"got {token_counts[index]}"
            )
        keys = compute_prefix_keys(batch.tokens.hashes, batch.tokens.offsets)
        order = np.argsort(keys, kind="stable").astype(np.int32)
        codes, offsets = (
            _replace_separators(batch.codes),
            np.append(0, batch.stops).astype(np.int32),
        )
        lengths, states = token_counts[order].astype(np.uint8), build_automaton(batch)
        return cls(codes, offsets, keys[order], order, lengths, states=states)

    def __len__(self) -> int:
        return len(self.prefix_keys)

    def to_batch(self) -> Batch:
        """Return the phrases, by id, as the texts of a batch."""
        offsets = self.offsets.astype(np.int64)
        return Batch(np.pad(self.codes, (0, SYMBOL_PADDING)), offsets[:-1], offsets[1:])

    def list_phrases(self) -> list[str]:
        """Return the phrases, by id."""
        symbols = decode_symbols(self.codes)
        return [symbols[start:stop].strip() for start, stop in pairwise(self.offsets.tolist())]

    def find_matches(self, batch: Batch) -> PhraseMatches:
        """Return all the matches in `batch`, including overlapping ones. The result is cached."""
        return batch.get_cached(self, self._find_matches)

    def find_mentions(
        self, batch: Batch, get_entity: Callable[[int], Hashable | None]
    ) -> list[Mention]:
        """Return a mention for each match in `batch` whose `get_entity(phrase_id)` is not None."""
        matches = self.find_matches(batch)
        phrase_ids, starts = matches.phrase_ids.tolist(), matches.token_indices.tolist()
        return [
            Mention(entity, start, start + int(self._token_counts_by_id[phrase_id]))
            for phrase_id, start in zip(phrase_ids, starts, strict=True)
            if (entity := get_entity(phrase_id)) is not None
        ]

    def _find_matches(self, batch: Batch) -> PhraseMatches:
        tokens, candidates = batch.tokens, self._find_candidates(batch)
        if not len(candidates):
            return NO_MATCHES
        inputs = batch.codes, tokens.positions, tokens.hashes, tokens.offsets, candidates
        automaton = self.token_counts, self._token_counts_by_id, self._states
        matches = np.empty((len(PhraseMatches._fields), len(candidates)), np.int64)
        return PhraseMatches(*matches[:, : walk_automaton(*inputs, *automaton, matches)])

    def _find_candidates(self, batch: Batch) -> RecordArray:
        """Return records of `CANDIDATE_DTYPE`, in token order."""
        hashes, offsets = batch.tokens.hashes, batch.tokens.offsets
        inputs = hashes, offsets, self._bloom_filter, self._first_ranks, self.prefix_keys
        capacity, count = -1, len(hashes) // _TOKENS_PER_CANDIDATE
        while count > capacity:
            capacity, candidates = count, np.empty(count + 1, CANDIDATE_DTYPE)
            count = find_candidates(*inputs, 2, 0, candidates)
            if self._has_unigrams:
                count = find_candidates(*inputs, 1, count, candidates)
        candidates = candidates[:count]
        return candidates.take(candidates["token"].argsort()) if self._has_unigrams else candidates


def build_automaton(phrases: Batch) -> RecordArray:
    """Return the Aho-Corasick automaton of `phrases`, as records of `STATE_DTYPE` sorted by key.

    pyahocorasick's automaton reads characters, and has ten times as many states. Only those at the
    end of a token are kept, since their failure links lead to others of them.

    Args:
        phrases: Distinct texts, each of one token or more.
    """
    hashes, offsets = phrases.tokens.hashes, phrases.tokens.offsets
    starts, token_counts = offsets[:-1], np.diff(offsets)
    # Each token ends a state. It has a failure link only if a phrase can start within it.
    keys, may_fail = hashes.copy(), np.isin(hashes, hashes[starts])
    may_fail[starts] = False
    for depth in range(1, token_counts.max(initial=0)):
        indices = starts[token_counts > depth] + depth
        keys[indices] = hash_bigram(keys[indices - 1], keys[indices])
        may_fail[indices] |= may_fail[indices - 1]
    distinct_keys, end_tokens, state_indices = np.unique(
        keys, return_index=True, return_inverse=True
    )
    states = np.empty(len(distinct_keys), STATE_DTYPE)
    states["key"], states["failure"], states["phrase_id"] = distinct_keys, ROOT, -1
    states["phrase_id"][state_indices[offsets[1:] - 1]] = np.arange(len(phrases))

    # A link joins two states that end in the same token, so the others need not be compared.
    linked_indices = np.flatnonzero(np.isin(hashes[end_tokens], hashes[may_fail]))
    end_tokens = end_tokens[linked_indices]
    symbols = decode_symbols(_replace_separators(phrases.codes))
    phrase_starts = phrases.starts.repeat(token_counts)[end_tokens].tolist()
    token_starts = phrases.tokens.positions[end_tokens].tolist()
    spellings = [
        symbols[phrase_start : symbols.index(" ", token_start) + 1]
        for phrase_start, token_start in zip(phrase_starts, token_starts, strict=True)
    ]
    for index, suffix_index in _iter_failure_links(spellings):
        states["failure"][linked_indices[index]] = linked_indices[suffix_index]
    return states


def _iter_failure_links(spellings: list[str]) -> Iterator[tuple[int, int]]:
    """Yield the index of each spelling that ends in another, and that of the longest such one."""
    import ahocorasick  # Only training, and a model of format 1, need it.

    automaton = ahocorasick.Automaton(ahocorasick.STORE_INTS)
    for index, spelling in enumerate(spellings):
        automaton.add_word(spelling, index)
    automaton.make_automaton()
    for index, spelling in enumerate(spellings):
        # The matches that end together are reported from the longest to the shortest.
        for end, suffix_index in automaton.iter(spelling, 1):
            if end == len(spelling) - 1:
                yield index, suffix_index
                break


def _validate_states(states: RecordArray, phrase_count: int) -> None:
    """Raise `ValueError` if `walk_automaton`, which checks no bounds, could leave its arrays."""
    if states.dtype != STATE_DTYPE or len(states) < phrase_count:
        raise ValueError(
            f"states must have {phrase_count} records of {STATE_DTYPE} or more, "
            f"got {len(states)} of {states.dtype}"
        )
    for name, stop in (("failure", len(states)), ("phrase_id", phrase_count)):
        if states[name].min(initial=-1) < -1 or states[name].max(initial=-1) >= stop:
            raise ValueError(f"each {name} of states must be from -1 to {stop - 1}")


def _replace_separators(codes: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return np.where(codes < FIRST_DIGIT, np.uint8(SPACE), codes)
