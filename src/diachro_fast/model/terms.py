"""Exact, unhashed terms for the paper's methods: their counts, weights and tf-idf cosine."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from diachro_fast.kernels.linalg import FloatArray
from diachro_fast.kernels.sparse import (
    OffsetArray,
    TermArray,
    count_distinct_terms,
    extract_bigrams,
    extract_char_ngrams,
    insert_terms,
    lookup_terms,
    multiply_term_matrix,
)
from diachro_fast.model.batch import Batch, Indices, LocatedFeatures, Scores, group_split_features

TermKind = Literal["grams", "words", "word-pairs", "lemmas", "lemma-pairs"]


class TermCounts(NamedTuple):
    """A sparse matrix of texts by terms. Text `i` has `terms[offsets[i]:offsets[i + 1]]`."""

    terms: TermArray
    counts: FloatArray
    offsets: OffsetArray


@dataclass(eq=False)
class TermIndex:
    """An open-addressing hash table from terms to nonzero values.

    Attributes:
        table: Shape (2 * slots,). Terms alternate with their values.

    Raises:
        ValueError: If the length of `table` is zero or odd.
    """

    table: TermArray

    def __post_init__(self) -> None:
        if not len(self.table) or len(self.table) % 2:
            raise ValueError(f"table must have a positive, even length, got {len(self.table)}")

    @classmethod
    def from_terms(cls, terms: TermArray, values: TermArray | None = None) -> Self:
        """Map `terms` to `values`, by default 1, 2, 3... Earlier terms are faster to find."""
        table = np.zeros(2 * (2 * len(terms) + 1), np.uint64)
        if values is None:
            values = np.arange(1, len(terms) + 1, dtype=np.uint64)
        insert_terms(terms, values, table)
        return cls(table)

    def look_up(self, terms: TermArray) -> TermArray:
        """Return the value of each of `terms`, or 0 if it is absent."""
        return lookup_terms(self.table, terms)


def list_terms(
    batch: Batch, kind: TermKind, lemmas: TermIndex | None
) -> tuple[TermArray, OffsetArray]:
    """Return every occurrence of a term of `kind` in `batch`, and each text's offset into them.

    `lemmas` maps token hashes to lemma hashes. A token that it lacks is its own lemma.
    """
    if kind == "grams":
        return extract_char_ngrams(batch.codes, batch.starts, batch.stops)
    hashes, offsets = batch.tokens.hashes, batch.tokens.offsets
    if lemmas is not None and kind.startswith("lemma"):
        lemma_hashes = batch.get_cached(lemmas, lambda _: lemmas.look_up(batch.tokens.hashes))
        hashes = np.where(lemma_hashes, lemma_hashes, hashes)
    return extract_bigrams(hashes, offsets) if kind.endswith("pairs") else (hashes, offsets)


def count_terms(batch: Batch, kind: TermKind, lemmas: TermIndex | None) -> TermCounts:
    """Return each text's distinct terms and their counts. See `list_terms`."""
    return TermCounts(*count_distinct_terms(*list_terms(batch, kind, lemmas)))


def locate_terms(
    batch: Batch, kind: TermKind, lemmas: TermIndex | None
) -> tuple[TermArray, Indices]:
    """Return the `list_terms` of a `batch` of one text, and the tokens of their halves."""
    terms, _ = list_terms(batch, kind, lemmas)
    if kind == "grams":
        return terms, batch.locate_char_ngrams(len(terms))
    first_tokens = np.arange(len(terms))
    return terms, np.append(first_tokens, first_tokens + kind.endswith("pairs"))


@dataclass(eq=False)
class TermMatrix:
    """A quantized matrix of terms by years, with the most frequent terms first.

    Attributes:
        index: Maps terms to rows. Row 0 is empty, and stands for every unknown term.
        weights: Shape (rows, 2). The term's weight in a text's norm, and the row's scale factor.
        dense: The first rows, with shape (dense_rows, years).
        indptr: The other rows, in CSR format.
        indices: Their column indices.
        data: Their values.

    Raises:
        ValueError: If the arrays' lengths are inconsistent.
    """

    index: TermIndex
    weights: FloatArray
    dense: NDArray[np.integer]
    indptr: OffsetArray
    indices: NDArray[np.uint16]
    data: NDArray[np.integer]

    def __post_init__(self) -> None:
        if len(self.weights) != (row_count := len(self.dense) + len(self.indptr) - 1):
            raise ValueError(f"weights must have {row_count} rows, got {len(self.weights)}")
        if not self.indptr[-1] == len(self.indices) == len(self.data):
            raise ValueError(
                f"indptr ends at {self.indptr[-1]}, but indices has {len(self.indices)} elements "
                f"and data has {len(self.data)}"
            )

    def multiply_counts(self, counts: TermCounts) -> tuple[Scores, FloatArray]:
        """Return the product of `counts` and this matrix, and each text's squared norm."""
        matrix = self.weights, self.dense, self.indptr, self.indices, self.data
        row_ids = self.index.look_up(counts.terms)
        return multiply_term_matrix(row_ids, counts.counts, counts.offsets, *matrix)

    def multiply_groups(
        self,
        terms: TermArray,
        counts: NDArray[np.float64],
        group_indices: Indices,
        group_count: int,
    ) -> Scores:
        """Like `multiply_counts`, but sum `terms` by group: see `group_split_features`."""
        order, offsets = group_split_features(group_indices, group_count)
        half_counts = (counts[order] / 2).astype(np.float32)
        return self.multiply_counts(TermCounts(terms[order], half_counts, offsets))[0]


def divide_by_norms(products: Scores, squared_norms: FloatArray) -> Scores:
    """Return `products` as they would be for texts of unit norm. A zero norm counts as 1."""
    norms: FloatArray = np.sqrt(np.where(squared_norms > 0, squared_norms, 1), dtype=np.float32)
    return np.divide(products, norms[:, None], dtype=np.float32)


@dataclass(eq=False)
class CosineScorer:
    """Section 5.1 of the paper: the tf-idf cosine between a text and each year's profile.

    Attributes:
        kind: The terms to count.
        lemmas: See `list_terms`.
        matrix: Exact counts. A row's scale is its idf squared, for the text and for the year.
        year_scales: Shape (years,). The inverse of the norm of each year's profile.
    """

    kind: TermKind
    lemmas: TermIndex | None
    matrix: TermMatrix
    year_scales: FloatArray

    def score(self, batch: Batch) -> Scores:
        """Return the cosine of each text of `batch` with each year."""
        return divide_by_norms(*self._multiply_counts(batch)) * self.year_scales

    def locate_features(self, batch: Batch) -> LocatedFeatures:
        """Return the occurrences of terms in a `batch` of one text."""
        terms, token_indices = locate_terms(batch, self.kind, self.lemmas)
        _, (squared_norm,) = self._multiply_counts(batch)
        scales = self.year_scales / np.sqrt(squared_norm or np.float32(1))

        def sum_by_group(group_indices: Indices, group_count: int) -> Scores:
            counts = np.ones(len(terms))
            return self.matrix.multiply_groups(terms, counts, group_indices, group_count) * scales

        return LocatedFeatures(token_indices, sum_by_group)

    def _multiply_counts(self, batch: Batch) -> tuple[Scores, FloatArray]:
        return self.matrix.multiply_counts(count_terms(batch, self.kind, self.lemmas))
