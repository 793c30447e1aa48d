"""The feature vocabulary of `fused`, and the per-feature inputs of its gating network.

A feature is a hashed character 5-gram, word or bigram. Its embedding is a vector of coefficients
on a smooth basis of the years, through which adjacent years share their parameters.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from diachro_fast.kernels.intrinsics import EMBEDDING_DIM
from diachro_fast.kernels.tokenize import KEY_BITS
from diachro_fast.kernels.train import (
    BASIS_DIM,
    FEATURE_COUNTS_DTYPE,
    accumulate_feature_statistics,
    count_key_groups,
)
from diachro_fast.model.batch import Batch, FeatureKeys
from diachro_fast.model.fused import FeatureType, compute_length_scale, hash_features
from diachro_fast.model.tables import Slots, build_slots, find_row_ids, select_slot_owners
from diachro_fast.training.corpus import Corpus, FloatArray, IndexArray

_SLOTS_PER_FEATURE = 3
# The length scales, in years, of the RBF kernels whose eigenvectors form the basis.
_KERNEL_LENGTH_SCALES = (40, 10, 3)
# The `power` of the basis on which the statistics and the priors are expressed.
_FLAT_BASIS_POWER = 0.25
_LOW_FREQUENCY_COUNT = 6
# An extra key wins a slot from the features of two groups only.
_EXTRA_KEY_PRIORITY = 2.5
# A histogram is smoothed by this many groups, plus this fraction of its own, of the background.
_PSEUDO_COUNT, _PSEUDO_FRACTION = 10, 0.1
_MAX_BACKGROUND_GROUP_COUNT = 100
_LOG_RATIO_SCALE = 0.35
_HISTOGRAM_BLOCK_SIZE = 4_096


def build_year_basis(year_count: int, power: float = 0.6) -> FloatArray:
    """Return the basis of the years, with the shape (year_count, BASIS_DIM).

    Its columns are the leading eigenvectors of a centered sum of RBF kernels, each scaled by its
    eigenvalue to the given `power`. A higher `power` favors the low frequencies.
    """
    lags = np.subtract.outer(np.arange(year_count), np.arange(year_count))
    kernels = [np.exp(-0.5 * (lags / length_scale) ** 2) for length_scale in _KERNEL_LENGTH_SCALES]
    # The diagonal term keeps the years of a short span separable.
    kernel_matrix = np.sum(kernels, axis=0) + 0.01 * np.eye(year_count)
    centering_matrix = np.eye(year_count) - 1 / year_count
    eigenvalues, eigenvectors = np.linalg.eigh(centering_matrix @ kernel_matrix @ centering_matrix)
    eigenvectors *= np.where(eigenvectors[0] < 0, -1, 1)
    components = (eigenvectors * np.maximum(eigenvalues, 0) ** power)[:, ::-1][:, :BASIS_DIM]
    scale = np.sqrt(3 * year_count / np.square(components).sum())
    basis = np.zeros((year_count, BASIS_DIM), np.float32)
    basis[:, : components.shape[1]] = components * scale
    return basis


def build_curve_projection(year_count: int) -> FloatArray:
    """Return the (year_count, BASIS_DIM) matrix that maps a curve to an input of the gating."""
    projection: FloatArray = np.linalg.pinv(build_year_basis(year_count, _FLAT_BASIS_POWER), 1e-2).T
    return projection


def allocate_aligned_rows(row_count: int) -> FloatArray:
    """Return zeros of the shape (row_count, EMBEDDING_DIM), aligned to the size of a row.

    An aligned row spans two cache lines instead of three.
    """
    buffer = np.zeros((row_count + 1) * EMBEDDING_DIM, np.float32)
    start = -buffer.ctypes.data % (buffer.itemsize * EMBEDDING_DIM) // buffer.itemsize
    return buffer[start : start + row_count * EMBEDDING_DIM].reshape(row_count, EMBEDDING_DIM)


@dataclass(eq=False)
class Vocabulary:
    """Maps hashed features to ids, in descending order of frequency. Id 0 is out of vocabulary.

    Attributes:
        feature_type: Character 5-grams, or words and bigrams.
        slots: The hash table from keys to ids.
        size: The number of ids, including 0.
        min_group_count: The number of groups in which a feature must occur to get an id.
    """

    feature_type: FeatureType
    slots: Slots
    size: int
    min_group_count: int

    @classmethod
    def from_corpus(
        cls,
        corpus: Corpus,
        feature_type: FeatureType,
        max_slot_count: int,
        extra_keys: NDArray[np.uint32] | None = None,
    ) -> Self:
        """Select the features of `corpus`. In a slot collision, the more frequent one is kept.

        Args:
            corpus: The texts.
            feature_type: The features to select.
            max_slot_count: The limit on the size of the hash table.
            extra_keys: Features to select even if `corpus` lacks them.
        """
        # Features of a single group are mostly OCR noise, but a small corpus has few others.
        is_large = corpus.group_count >= 500 and corpus.lengths.sum() > 20_000_000
        min_group_count = 2 if is_large else 1
        counters = np.zeros(2 << KEY_BITS, np.uint8)
        key_blocks = [
            count_key_groups(
                *hash_features(chunk.batch, feature_type), chunk.groups, counters, min_group_count
            )
            for chunk in corpus.sort_by_group().iter_chunks()
        ]
        keys = np.concatenate(key_blocks)
        priorities = counters[2 * keys].astype(np.float32)
        if extra_keys is not None:
            keys = np.append(keys, extra_keys)
            priorities = np.pad(
                priorities, (0, len(extra_keys)), constant_values=_EXTRA_KEY_PRIORITY
            )
        slot_count = min(max_slot_count, _SLOTS_PER_FEATURE * len(keys) + 1)
        indices = select_slot_owners(keys, priorities, slot_count)
        indices = np.sort(indices[indices >= 0])
        indices = indices[np.argsort(-priorities[indices], kind="stable")]
        feature_ids = np.arange(1, len(indices) + 1)
        slots = build_slots(keys[indices], feature_ids, priorities[indices], slot_count)
        return cls(feature_type, slots, len(indices) + 1, min_group_count)

    def __len__(self) -> int:
        return self.size

    def find_feature_ids(self, batch: Batch) -> FeatureKeys:
        """Return the id of each feature occurrence in `batch`, and the offsets of the texts."""
        features = hash_features(batch, self.feature_type)
        find_row_ids(self.slots, features.keys, overwrite=True)
        return features

    def vectorize_batch(self, batch: Batch) -> csr_matrix:
        """Return the length-scaled feature counts of `batch`, of the shape (text_count, size).

        Its product with the embeddings equals the sums that `EmbeddingScorer` computes.
        """
        feature_ids, offsets = self.find_feature_ids(batch)
        return build_count_matrix(feature_ids.view(np.int32), offsets, len(self))


def build_count_matrix(
    columns: NDArray[np.int32], offsets: IndexArray, column_count: int
) -> csr_matrix:
    """Return the length-scaled counts of texts, of the shape (text_count, column_count).

    Text `i` consists of `columns[offsets[i]:offsets[i + 1]]`. Duplicate entries are not summed.
    """
    values = np.repeat(compute_length_scale(offsets), np.diff(offsets))
    return csr_matrix((values, columns, offsets), shape=(len(offsets) - 1, column_count))


@dataclass(eq=False)
class FeatureStatistics:
    """The distribution of each feature over a corpus. Each array has one row per feature id.

    Attributes:
        group_counts: The number of groups that contain the feature.
        idf: The inverse document frequency over groups, or 0 for a feature too rare to fit.
        log_ratio_embeddings: The naive Bayes estimate: by year, the smoothed log ratio of those
            groups to the groups of a typical feature.
        covariates: The frequency, dispersion, genre and extreme years, each scaled to about 1.
    """

    group_counts: NDArray[np.int32]
    idf: FloatArray
    log_ratio_embeddings: FloatArray
    covariates: NDArray[np.float16]

    @classmethod
    def from_corpus(cls, corpus: Corpus, vocabulary: Vocabulary) -> Self:
        """Compute the statistics of every feature of `vocabulary` over `corpus`."""
        year_count = len(corpus.span)
        knots = np.linspace(0, year_count - 1, BASIS_DIM)
        splines = np.array([np.interp(range(year_count), knots, row) for row in np.eye(BASIS_DIM)])
        sums, counts = _accumulate_statistics(corpus.sort_by_group(), vocabulary, splines.T)
        group_counts = counts["group_count"].copy()
        frequencies = np.maximum(group_counts, 1).astype(np.float32)
        idf = (1 + np.log((corpus.group_count + 1) / (frequencies + 1))) / 4
        idf[group_counts < vocabulary.min_group_count] = 0

        total_weights, book_counts = sums[:, -2], sums[:, -1]
        year_scale = np.float32(2 / year_count)
        columns = (
            0.3 * np.log(frequencies),
            frequencies**-0.5,
            np.log((counts["occurrence_count"] + 1) / frequencies),
            book_counts / frequencies,
            0.5 * np.log(total_weights / frequencies + 1e-3),
            counts["years_until_last"] * year_scale - 1,
            counts["years_since_first"] * year_scale - 1,
            np.ones_like(frequencies),
        )
        covariates = np.stack(columns, axis=1, dtype=np.float16)
        covariates[group_counts == 0] = 0
        projection = (splines @ build_curve_projection(year_count)).astype(np.float32)
        embeddings = _project_log_ratios(sums[:, :BASIS_DIM], group_counts, projection)
        return cls(group_counts, idf, embeddings, covariates)


def compute_shape_covariates(first: FloatArray, second: FloatArray) -> NDArray[np.float16]:
    """Return how strong and how sharp two estimates of each embedding are, and how they agree.

    A layer of ReLUs cannot compute norms, on which the best shrinkage depends.

    Args:
        first: Shape (feature_count, BASIS_DIM).
        second: Likewise.

    Returns:
        Shape (feature_count, 5): the log norms of the low and the high frequencies of each
        estimate, and their cosine. Each is standardized.
    """
    bands = slice(_LOW_FREQUENCY_COUNT), slice(_LOW_FREQUENCY_COUNT, None)
    squares = [
        np.einsum("fl,fl->f", rows[:, band], rows[:, band])
        for rows in (first, second)
        for band in bands
    ]
    norm_products = np.sqrt((squares[0] + squares[1]) * (squares[2] + squares[3]) + 1e-6)
    cosines = np.einsum("fl,fl->f", first, second) / norm_products
    columns = np.stack([*(np.log(square + 0.01) for square in squares), cosines])
    columns -= columns.mean(axis=1, keepdims=True)
    columns *= 0.7 / (columns.std(axis=1, keepdims=True) + 1e-3)
    return columns.T.astype(np.float16)


def _accumulate_statistics(
    corpus: Corpus, vocabulary: Vocabulary, year_vectors: NDArray[np.float64]
) -> tuple[FloatArray, NDArray[np.void]]:
    """Sum (year vector, weight, is_book) over the groups of each feature, and count it."""
    year_count = len(corpus.span)
    # An occurrence in a year with little text is more informative.
    weights = corpus.compute_sampling_probabilities(corpus.lengths, 0.7) / corpus.lengths
    weights = weights / np.exp(np.log(weights).mean())
    vectors = np.c_[year_vectors[corpus.labels], weights, corpus.is_book]
    sums = allocate_aligned_rows(len(vocabulary))
    counts = np.zeros(len(vocabulary), FEATURE_COUNTS_DTYPE)
    start = 0
    for chunk in corpus.iter_chunks():
        chunk_vectors = np.ascontiguousarray(vectors[start : start + len(chunk)], np.float32)
        features = vocabulary.find_feature_ids(chunk.batch)
        accumulate_feature_statistics(
            *features, chunk.groups, chunk.labels, year_count, chunk_vectors, sums, counts
        )
        start += len(chunk)
    sums[0], counts[0] = 0, 0
    return sums, counts


def _project_log_ratios(
    histograms: FloatArray, group_counts: NDArray[np.int32], projection: FloatArray
) -> FloatArray:
    """Return the embeddings of the log ratios of `histograms` to their background distribution."""
    # A frequent feature is in every group, however short, so it does not show where the text is.
    background = (group_counts < _MAX_BACKGROUND_GROUP_COUNT).astype(np.float32) @ histograms + 1
    background /= background.sum()
    embeddings = np.empty(histograms.shape, np.float32)
    for start in range(0, len(histograms), _HISTOGRAM_BLOCK_SIZE):
        block = slice(start, start + _HISTOGRAM_BLOCK_SIZE)
        pseudo_counts = _PSEUDO_COUNT + _PSEUDO_FRACTION * group_counts[block, None]
        ratios = histograms[block] / (pseudo_counts.astype(np.float32) * background)
        embeddings[block] = np.log(1 + ratios) @ projection
    embeddings *= _LOG_RATIO_SCALE / (embeddings[:: 1 + len(embeddings) // 10_000].std() + 1e-6)
    return embeddings
