"""The scorers and the combiner of `fused`, the default method."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from diachro_fast.kernels.embedding import (
    MAX_SEGMENTS,
    compute_logit_scale,
    count_segments,
    project_segment_sums,
    split_segments_by_period,
)
from diachro_fast.kernels.events import DATE_EVENT_KINDS, PERSON_EVENT_KINDS
from diachro_fast.kernels.intrinsics import EMBEDDING_DIM
from diachro_fast.kernels.linalg import FloatArray
from diachro_fast.kernels.normalize import SPACE, SYMBOL_PADDING
from diachro_fast.kernels.posterior import combine_ngram_scores
from diachro_fast.kernels.tokenize import SUBSAMPLE_MIN_LENGTH, TARGET_NGRAM_COUNT
from diachro_fast.model.batch import (
    NO_STRIDES,
    Batch,
    FeatureKeys,
    Indices,
    LocatedFeatures,
    Scores,
    group_split_features,
)
from diachro_fast.model.calibration import Calibration
from diachro_fast.model.events import DateMentions, LagCurves, find_date_events
from diachro_fast.model.resources import Gazetteer
from diachro_fast.model.tables import EmbeddingTable, find_row_ids

FeatureType = Literal["grams", "words"]
"""Character 5-grams, or word unigrams and bigrams."""

# A model with this many 5-grams subsamples much shorter texts. The embeddings of a smaller one are
# noisier, and more of them must be summed to average the noise out.
_LARGE_VOCABULARY_SIZE = 2_000_000
_LARGE_VOCABULARY_SUBSAMPLE_MIN_LENGTH = 2_000


def hash_features(batch: Batch, feature_type: FeatureType) -> FeatureKeys:
    """Return the keys of all the features of `feature_type` in `batch`, with no subsampling."""
    return batch.hash_char_ngrams() if feature_type == "grams" else batch.hash_word_ngrams()


def compute_length_scale(offsets: Indices) -> FloatArray:
    """Return `1 / sqrt(feature_count)` for each text, from the `offsets` of its features.

    Features are strongly correlated, so evidence grows only as the square root of their number.
    """
    return 1 / np.sqrt(np.maximum(offsets[1:] - offsets[:-1], 1), dtype=np.float32)


class SegmentSums(NamedTuple):
    """The sums of a batch's embeddings.

    Attributes:
        sums: Shape (texts, MAX_SEGMENTS, EMBEDDING_DIM). `count_segments` of them are used.
        offsets: Shape (texts + 1,). The offsets of the features that were summed.
        strides: Shape (texts,): the stride of each text's subsampling. Or else `NO_STRIDES`.
    """

    sums: FloatArray
    offsets: Indices
    strides: NDArray[np.int64]


@dataclass(eq=False)
class EmbeddingScorer:
    """Sums the embeddings of hashed n-grams, which are coefficients on a smooth basis of the years.

    Attributes:
        feature_type: The n-grams to read.
        table: Their embeddings.
        basis: Shape (EMBEDDING_DIM, years). It includes the dequantization factors.
        max_word_count: The length of the longest calibration texts, beyond which logits are damped.
        target_ngram_count: The approximate number of 5-grams that are read in a long text.
        segment_year_step: The spacing of the years that `find_mixed_periods` compares. It bounds
            the cost of a long span.

    Raises:
        ValueError: If `basis` has the wrong number of rows.
    """

    feature_type: FeatureType
    table: EmbeddingTable
    basis: FloatArray
    max_word_count: float = 1e9
    target_ngram_count: int = field(default=TARGET_NGRAM_COUNT, kw_only=True)
    segment_year_step: int = field(default=1, kw_only=True)

    def __post_init__(self) -> None:
        if len(self.basis) != EMBEDDING_DIM:
            raise ValueError(f"basis must have shape ({EMBEDDING_DIM}, n), got {self.basis.shape}")
        self._segment_basis = np.ascontiguousarray(self.basis[:, :: self.segment_year_step])
        is_large = np.count_nonzero(self.table.slots) >= _LARGE_VOCABULARY_SIZE
        self._subsample_min_length = (
            _LARGE_VOCABULARY_SUBSAMPLE_MIN_LENGTH if is_large else SUBSAMPLE_MIN_LENGTH
        )

    def score(self, batch: Batch) -> Scores:
        """Return the logits of `batch`: each text's scaled sum of embeddings, times `basis`."""
        logits = np.empty((batch.count, self.basis.shape[1]), np.float32)
        damping = batch.tokens.word_counts, batch.novelty_ratios, self.max_word_count
        project_segment_sums(*self.sum_segments(batch), *damping, self.basis, logits)
        return logits

    def locate_features(self, batch: Batch) -> LocatedFeatures:
        """Return the n-grams that `score` reads in a `batch` of one text."""
        row_ids, _, strides = self._find_rows(batch)
        stride = int(strides.max(initial=1))
        if self.feature_type == "grams":
            token_indices = batch.locate_char_ngrams(len(row_ids), stride)
        else:
            # Unigrams alternate with the bigrams between them: (0, 0), (0, 1), (1, 1)...
            doubled_indices = np.arange(len(batch.tokens.keys)).repeat(2)
            token_indices = np.append(doubled_indices[:-1], doubled_indices[1:])
        damping = batch.novelty_ratios[0], batch.tokens.word_counts[0], self.max_word_count
        scale = compute_logit_scale(len(row_ids), stride, *damping)

        def sum_by_group(group_indices: Indices, group_count: int) -> Scores:
            feature_indices, offsets = group_split_features(group_indices, group_count)
            sums = self.table.sum_rows(row_ids[feature_indices], offsets, np.diff(offsets), 1)
            return sums[:, 0] @ (np.float32(scale / 2) * self.basis)

        return LocatedFeatures(token_indices, sum_by_group)

    def sum_segments(self, batch: Batch) -> SegmentSums:
        """Return the cached sums of `batch` by segment, which cost no more than sums by text."""
        return batch.get_cached(self, self._sum_segments)

    def find_mixed_periods(self, batch: Batch) -> list[tuple[int, Batch]]:
        """Find the texts of `batch` whose segments fit two distant years better than one.

        Returns:
            For each, its index, and a batch of two texts: its earlier and its later segments.
        """
        (sums, offsets, _), word_counts = self.sum_segments(batch), batch.tokens.word_counts
        is_earlier = np.empty((batch.count, MAX_SEGMENTS), np.bool_)
        years = self._segment_basis, self.segment_year_step
        if not split_segments_by_period(sums, offsets, word_counts, *years, is_earlier):
            return []
        return [
            (text, _split_text(batch, text, is_earlier[text]))
            for text in np.flatnonzero(is_earlier.any(axis=1)).tolist()
        ]

    def _find_rows(self, batch: Batch) -> tuple[NDArray[np.uint32], Indices, NDArray[np.int64]]:
        """Return the row ids of the features that are scored, their offsets, and the strides."""
        if self.feature_type == "grams":
            strides = np.empty(batch.count, np.int64)
            keys, offsets = batch.hash_char_ngrams(
                strides, self._subsample_min_length, self.target_ngram_count
            )
        else:
            strides, (keys, offsets) = NO_STRIDES, batch.hash_word_ngrams()
        return find_row_ids(self.table.slots, keys, overwrite=True), offsets, strides

    def _sum_segments(self, batch: Batch) -> SegmentSums:
        row_ids, offsets, strides = self._find_rows(batch)
        sums = self.table.sum_rows(row_ids, offsets, batch.tokens.word_counts, MAX_SEGMENTS)
        return SegmentSums(sums, offsets, strides)


def _split_text(batch: Batch, text: int, is_earlier: NDArray[np.bool_]) -> Batch:
    """Return the concatenation of a text's earlier segments, and that of the others."""
    tokens = batch.tokens
    segment_count = count_segments(tokens.word_counts[text], MAX_SEGMENTS)
    positions = tokens.positions[tokens.offsets[text] : tokens.offsets[text + 1]]
    starts = positions[len(positions) * np.arange(segment_count) // segment_count]
    segments = np.split(batch.codes[: batch.stops[text]], starts)[1:]
    space = np.full(1, SPACE, np.uint8)
    earlier, later = [space], [space]
    for index, segment in enumerate(segments):
        (earlier if is_earlier[index] else later).append(segment)
    offsets = np.cumsum([0, sum(map(len, earlier)), sum(map(len, later))])
    codes = np.concatenate([*earlier, *later, space.repeat(SYMBOL_PADDING)])
    return Batch(codes, offsets[:-1], offsets[1:])


@dataclass(eq=False)
class PersonScorer:
    """Scores the years since the birth and the death of each person named in a text.

    Attributes:
        gazetteer: The people to search for.
        curves: One lag curve for each of `KINDS`.
    """

    KINDS: ClassVar = PERSON_EVENT_KINDS

    gazetteer: Gazetteer
    curves: LagCurves

    def score(self, batch: Batch) -> Scores:
        """Return the log-odds that the people named add to each text of `batch`."""
        return self.curves.score(self.gazetteer.find_events(batch), batch.count)

    def locate_features(self, batch: Batch) -> LocatedFeatures:
        """Return the events of a `batch` of one text, each attributed to a person."""
        mentions = self.gazetteer.names.find_mentions(batch, self.gazetteer.get_person)
        return self.curves.locate_events(self.gazetteer.find_events(batch), mentions)


@dataclass(eq=False)
class DateScorer:
    """Scores the years printed in a text, and the years in which its weekdays are correct.

    Attributes:
        curves: One lag curve for each of `KINDS`.
    """

    KINDS: ClassVar = DATE_EVENT_KINDS

    curves: LagCurves

    def score(self, batch: Batch) -> Scores:
        """Return the log-odds that the printed dates add to each text of `batch`."""
        return self.curves.score(find_date_events(batch, self.curves.span), batch.count)

    def locate_features(self, batch: Batch) -> LocatedFeatures:
        """Return the events of a `batch` of one text, each attributed to a date."""
        mentions = DateMentions.from_batch(batch).list_mentions()
        return self.curves.locate_events(find_date_events(batch, self.curves.span), mentions)


@dataclass(eq=False)
class LinearEnsemble:
    """Calibrates a weighted sum of the n-gram scorers, and then adds the other scorers' log-odds.

    Smoothing after that addition would blur the exact year that a printed date gives.

    Attributes:
        ngram_scorers: The names of the scorers that are weighted.
        weights: Shape (covariates, ngram_scorers). The best mix depends on length and genre.
        biases: Shape (covariates, years).
        calibration: Maps the weighted sum to a distribution.
    """

    ngram_scorers: list[str]
    weights: FloatArray
    biases: FloatArray
    calibration: Calibration

    def weigh_ngram_scores(self, scores: dict[str, Scores], covariates: FloatArray) -> Scores:
        """Return the weighted sum of the n-gram scorers and the biases, before calibration."""
        logits = np.empty((len(covariates), self.biases.shape[1]), np.float32)
        ngram_scores = tuple(map(scores.__getitem__, self.ngram_scorers))
        combine_ngram_scores(ngram_scores, covariates, self.weights, self.biases, logits)
        return logits

    def combine_ngram_scores(self, scores: dict[str, Scores], covariates: FloatArray) -> Scores:
        """Return the log-probabilities that the n-gram scorers alone give."""
        logits = self.weigh_ngram_scores(scores, covariates)
        return np.log(self.calibration.compute_probabilities(logits, covariates), logits)

    def combine_scores(self, scores: dict[str, Scores], covariates: FloatArray) -> Scores:
        """Return logits, from `scores` by scorer and the texts' `covariates`."""
        logits = self.combine_ngram_scores(scores, covariates)
        for name, log_odds in scores.items():
            if name not in self.ngram_scorers:
                logits += log_odds
        return logits
