"""A batch of normalized texts, its tokens, and the features that scorers extract from it."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from diachro_fast.kernels import normalize, tokenize

Indices = NDArray[np.int64]
Scores = NDArray[np.float32]
"""Shape (texts, years)."""

NO_STRIDES = np.zeros(0, np.int64)
"""In place of an array of strides: no feature is skipped."""
_NO_PAGE_STARTS = np.zeros(0, np.int64)


class Tokens(NamedTuple):
    """The runs of letters and digits in a batch. Text `i` has tokens `offsets[i]:offsets[i + 1]`.

    Kernels may read the `TOKEN_PADDING` elements that follow each per-token array.

    Attributes:
        hashes: Each token's 64-bit hash.
        positions: Each token's start in the batch's `codes`.
        offsets: Shape (texts + 1,).
        word_counts: Each text's number of words, in which "l'état" is one word but two tokens.
        keys: Each token's key in an `EmbeddingTable`.
        flags: Each token's flags, from `tokenize_texts`.
        numeric_counts: Each text's number of tokens that start with a digit.
    """

    hashes: NDArray[np.uint64]
    positions: Indices
    offsets: Indices
    word_counts: NDArray[np.int64]
    keys: NDArray[np.uint32]
    flags: NDArray[np.uint8]
    numeric_counts: NDArray[np.int64]


class FeatureKeys(NamedTuple):
    """Hashed features. Text `i` has `keys[offsets[i]:offsets[i + 1]]`."""

    keys: NDArray[np.uint32]
    offsets: Indices


class Mention(NamedTuple):
    """An occurrence of an `entity`, such as a person or a date, in tokens `start:stop`."""

    entity: Hashable
    start: int
    stop: int


class LocatedFeatures(NamedTuple):
    """A scorer's features in one text, with their token indices.

    Summed as one group, they give the text's score: `inverse_link(bias + sum)`. Summed by word or
    by entity, they give its attribution.

    Attributes:
        token_indices: Each feature's token. A feature that spans two tokens is listed once for
            each, as two halves: see `group_split_features`.
        sum_by_group: Takes each feature's group index and the number of groups, and returns the
            groups' contributions, with shape (groups, years).
        mentions: The entities that the scorer recognizes in the text.
        entities: By feature index, the entity that a feature belongs to instead of its token.
        bias: What the scorer adds to every text: a scalar, or shape (years,).
        inverse_link: For a scorer whose features multiply, the map from their log-sum to its score.
    """

    token_indices: Indices
    sum_by_group: Callable[[Indices, int], Scores]
    mentions: Sequence[Mention] = ()
    entities: Mapping[int, Hashable] = {}
    bias: NDArray[np.float64] | float = 0.0
    inverse_link: Callable[[NDArray[np.float64]], NDArray[np.float64]] | None = None


def group_split_features(group_indices: Indices, group_count: int) -> tuple[Indices, Indices]:
    """Sort the halves of n features by group.

    Args:
        group_indices: Shape (2 * n,). The groups of all the first halves, then of the second ones.
        group_count: The number of groups.

    Returns:
        `feature_indices` and `offsets`. Group `i` has half of each feature in
        `feature_indices[offsets[i]:offsets[i + 1]]`.
    """
    offsets = np.append(0, np.cumsum(np.bincount(group_indices, minlength=group_count)))
    return np.argsort(group_indices) % max(len(group_indices) // 2, 1), offsets


class Batch:
    """Normalized texts, as spans of one array. It caches the results that scorers share.

    Args:
        codes: Normalized symbols, followed by `SYMBOL_PADDING`.
        starts: Each text's start in `codes`. A text starts and ends with a separator.
        stops: Each text's end in `codes`.
        size: The total length of the texts, if it is already known.
        page_starts: Ascending. The position in `codes` of the first letter or digit after each
            form feed, or the text's stop if there is none. They may lie outside the texts.
    """

    def __init__(
        self,
        codes: NDArray[np.uint8],
        starts: Indices,
        stops: Indices,
        size: int | None = None,
        page_starts: Indices = _NO_PAGE_STARTS,
    ) -> None:
        self.codes, self.starts, self.stops, self.page_starts = codes, starts, stops, page_starts
        self.count = len(starts)
        self.size = int((stops - starts).sum()) if size is None else size
        self._cache: dict[Hashable, Any] = {}

    @classmethod
    def from_texts(cls, texts: Sequence[str]) -> Self:
        """Normalize `texts` into a batch."""
        class_table, accent_table, ligature_table = normalize.get_normalization_tables()
        classify, padding = normalize.get_character_classifier(), normalize.SYMBOL_PADDING
        classes = np.empty(sum(map(str.__len__, texts)) + padding, np.uint8)
        end, ends, form_feed_count = 0, [0], 0
        for text in texts:
            ends.append(end := classify(text, class_table, classes, end))
            if "\f" in text:  # Many times faster than counting.
                form_feed_count += text.count("\f")
        page_starts = np.empty(form_feed_count, np.int64) if form_feed_count else _NO_PAGE_STARTS
        offsets = np.array(ends, np.int64)
        capacity = normalize.MAX_LIGATURE_LENGTH * end + 2 * len(texts) + padding + 1
        codes = np.empty(capacity, np.uint8)
        tables = accent_table, ligature_table
        size = normalize.normalize_texts(classes, offsets, *tables, codes, page_starts)
        return cls(codes[: size + padding], offsets[:-1], offsets[1:], size, page_starts)

    def __len__(self) -> int:
        return self.count

    def take(self, indices: NDArray[np.integer] | slice) -> Batch:
        """Return the texts at `indices`, as a batch that shares `codes` and has an empty cache."""
        return Batch(self.codes, self.starts[indices], self.stops[indices], None, self.page_starts)

    def decode_text(self, index: int) -> str:
        """Return the normalized text at `index` as a string."""
        return normalize.decode_symbols(self.codes[self.starts[index] : self.stops[index]])

    def get_cached[T](self, key: Hashable, compute: Callable[[Batch], T]) -> T:
        """Return `compute(self)`, which is called only at the first request for `key`."""
        result: T | None = self._cache.get(key)
        if result is None:
            result = self._cache[key] = compute(self)
        return result

    @cached_property
    def tokens(self) -> Tokens:
        """The tokens of all the texts."""
        capacity = self.size // 2 + tokenize.TOKEN_PADDING
        positions, hashes = np.empty(capacity, np.int64), np.empty(capacity, np.uint64)
        keys, flags = np.empty(capacity, np.uint32), np.empty(capacity, np.uint8)
        offsets = np.empty(self.count + 1, np.int64)
        word_counts, numeric_counts = np.empty(self.count, np.int64), np.empty(self.count, np.int64)
        outputs = positions, hashes, keys, flags, offsets, word_counts, numeric_counts
        end = tokenize.tokenize_texts(self.codes, self.starts, self.stops, *outputs)
        hashes, positions, keys, flags = hashes[:end], positions[:end], keys[:end], flags[:end]
        return Tokens(hashes, positions, offsets, word_counts, keys, flags, numeric_counts)

    @cached_property
    def novelty_ratios(self) -> NDArray[np.float32]:
        """For each text, 1 if it is ordinary, and about 1/n if it is a passage repeated n times."""
        ratios = np.empty(self.count, np.float32)
        tokenize.compute_novelty_ratios(self.tokens.hashes, self.tokens.offsets, ratios)
        return ratios

    def hash_char_ngrams(
        self,
        strides: NDArray[np.int64] = NO_STRIDES,
        subsample_min_length: int = tokenize.SUBSAMPLE_MIN_LENGTH,
        target_count: int = tokenize.TARGET_NGRAM_COUNT,
    ) -> FeatureKeys:
        """Return the keys of the character 5-grams.

        Args:
            strides: Output, shape (texts,). If it is passed, long texts are subsampled.
            subsample_min_length: The length, in symbols, from which a text is subsampled.
            target_count: The approximate number of 5-grams to hash in a long text.
        """
        keys, offsets = np.empty(self.size, np.uint32), np.empty(self.count + 1, np.int64)
        sampling = strides, subsample_min_length, target_count
        key_count = tokenize.hash_char_ngrams(
            self.codes, self.starts, self.stops, *sampling, keys, offsets
        )
        return FeatureKeys(keys[:key_count], offsets)

    def hash_word_ngrams(self) -> FeatureKeys:
        """Return the keys of the unigrams and bigrams, which alternate."""
        tokens = self.tokens
        keys = np.empty(2 * len(tokens.keys), np.uint32)
        offsets = np.empty(self.count + 1, np.int64)
        key_count = tokenize.hash_word_ngrams(tokens.hashes, tokens.offsets, keys, offsets)
        return FeatureKeys(keys[:key_count], offsets)

    def hash_unigrams(self) -> FeatureKeys:
        """Return the keys of the tokens, as a copy that the caller may overwrite."""
        return FeatureKeys(self.tokens.keys.copy(), self.tokens.offsets)

    def hash_last_tokens(self) -> NDArray[np.uint32]:
        """Return the key of each text's last token. Every text must have a token."""
        return self.tokens.keys[self.tokens.offsets[1:] - 1]

    def locate_char_ngrams(self, ngram_count: int, stride: int = 1) -> Indices:
        """Return the two tokens of each 5-gram of the first text, for `group_split_features`.

        A 5-gram belongs to the token at its center or, if that is a separator, to both neighbors.
        """
        centers = self.starts[0] + tokenize.NGRAM_LENGTH // 2 + stride * np.arange(ngram_count)
        return self.tokens.positions.searchsorted(np.append(centers, centers + 1), "right") - 1

    def align_tokens(self, text: str) -> tuple[Indices, Indices]:
        """Return each token's start and stop in `text`, from which this batch of one was made.

        Normalization merges and drops separators, but never adds or drops a letter or a digit.
        """
        class_table, _, ligature_table = normalize.get_normalization_tables()
        letter_counts = np.zeros(256, np.uint8)
        letter_counts[normalize.FIRST_DIGIT : normalize.IGNORED] = 1
        ligature_lengths = (ligature_table != normalize.IGNORED).sum(axis=1)
        letter_counts[normalize.FIRST_LIGATURE :][: len(ligature_table)] = ligature_lengths
        code_points = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
        # An astral character is no letter, and neither is a surrogate.
        classes = class_table[np.where(code_points < len(class_table), code_points, 0xD800)]
        cumulative_letters = np.cumsum(letter_counts[classes], dtype=np.int64)

        # Exactly one separator precedes each token.
        boundaries = np.append(self.tokens.positions, self.stops[0]) - self.starts[0]
        preceding_letters = boundaries - np.arange(1, len(boundaries) + 1)
        starts = np.searchsorted(cumulative_letters, preceding_letters[:-1], side="right")
        stops = np.searchsorted(cumulative_letters, preceding_letters[1:]) + 1
        is_accent = (classes >= normalize.FIRST_ACCENT) & (classes < normalize.FIRST_LIGATURE)
        return starts, stops + np.append(is_accent, False)[stops]
