"""Compressing millions of embeddings to a few megabytes, by vector and int8 quantization."""

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.vq import vq
from scipy.sparse import csr_matrix

from diachro_fast.kernels.intrinsics import EMBEDDING_DIM
from diachro_fast.model.fused import EmbeddingScorer
from diachro_fast.model.tables import ROW_MASK, EmbeddingTable
from diachro_fast.training.corpus import FloatArray, IndexArray
from diachro_fast.training.features import Vocabulary

DEDICATED_ROW_FRACTION = 0.45
_COARSE_CENTROID_COUNT = 200
_SAMPLES_PER_COARSE_CENTROID = 200
_MAX_DISTANCE_MATRIX_SIZE = 200_000


def quantize_embeddings(
    embeddings: FloatArray,
    group_counts: NDArray[np.int32],
    vocabulary: Vocabulary,
    basis: FloatArray,
    max_row_count: int,
    rng: np.random.Generator,
) -> EmbeddingScorer:
    """Return a scorer whose int8 codebook approximates `embeddings`.

    The features with the largest effect on the scores get a dedicated row. The others share the
    centroids of a weighted k-means, unless the codebook has a row for every feature.

    Args:
        embeddings: Shape (feature_count, BASIS_DIM).
        group_counts: Shape (feature_count,). The document frequencies, which weight the errors.
        vocabulary: The features.
        basis: Shape (year_count, BASIS_DIM).
        max_row_count: The approximate limit on the size of the codebook.
        rng: Initializes the k-means.
    """
    # Scaled by the norms of the basis, distances between embeddings are distances between scores.
    norms = np.maximum(np.linalg.norm(basis, axis=0), 1e-6)
    points, weights = embeddings * norms, group_counts.astype(np.float32) + 1e-3
    # The error of a frequent feature recurs in every text, so it does not average out.
    priorities = np.einsum("fl,fl->f", points, points) * weights**1.5
    ranked_ids = 1 + np.argsort(-priorities[1:], kind="stable")
    needs_sharing = len(ranked_ids) > max_row_count
    dedicated_count = (
        int(DEDICATED_ROW_FRACTION * max_row_count) if needs_sharing else len(ranked_ids)
    )
    dedicated_ids, shared_ids = ranked_ids[:dedicated_count], ranked_ids[dedicated_count:]
    # Sorted by frequency, the rows that are read most often share cache lines.
    dedicated_ids = dedicated_ids[np.argsort(-group_counts[dedicated_ids], kind="stable")]
    centroids, assignments = _run_two_level_kmeans(
        points[shared_ids], weights[shared_ids], max_row_count - dedicated_count, rng
    )
    codebook = np.concatenate([np.zeros_like(points[:1]), points[dedicated_ids], centroids]) / norms
    row_ids = np.zeros(len(embeddings), np.uint32)
    row_ids[dedicated_ids] = 1 + np.arange(dedicated_count)
    row_ids[shared_ids] = 1 + dedicated_count + assignments
    slots = vocabulary.slots & ~ROW_MASK | row_ids[vocabulary.slots & ROW_MASK]

    # Outliers are clipped, since they would use up the range of int8.
    max_values = np.maximum(np.quantile(np.abs(codebook), 0.9995, axis=0), 1e-9)
    scales = max_values.astype(np.float32) / 127
    padding = ((0, 0), (0, EMBEDDING_DIM - embeddings.shape[1]))
    rows = np.pad(np.clip(np.rint(codebook / scales), -127, 127).astype(np.int8), padding)
    scaled_basis = np.ascontiguousarray(np.pad(basis * scales, padding).T)
    return EmbeddingScorer(vocabulary.feature_type, EmbeddingTable(slots, rows), scaled_basis)


def _run_two_level_kmeans(
    points: FloatArray, weights: FloatArray, centroid_count: int, rng: np.random.Generator
) -> tuple[FloatArray, IndexArray]:
    """Return centroids and assignments. A flat k-means of this size would take hours."""
    if not len(points):
        return points, np.zeros(0, np.int64)
    sample_size = _SAMPLES_PER_COARSE_CENTROID * _COARSE_CENTROID_COUNT
    sample = points[rng.choice(len(points), sample_size, p=weights / weights.sum(dtype=np.float64))]
    uniform_weights = np.ones(sample_size, np.float32)
    coarse_centroids, _ = _run_kmeans(sample, uniform_weights, _COARSE_CENTROID_COUNT, 8, rng)
    cell_indices, distances = _assign_to_centroids(points, coarse_centroids)
    # A cell with a larger distortion gets more of the shared rows.
    distortions = np.bincount(cell_indices, weights * distances**2 + 1e-12) ** 0.8
    row_counts = np.maximum(distortions / distortions.sum() * centroid_count, 1).astype(np.int64)
    order = np.argsort(cell_indices, kind="stable")
    cells = np.split(order, np.cumsum(np.bincount(cell_indices))[:-1])
    centroid_blocks, assignments, offset = [], np.empty(len(points), np.int64), 0
    for members, row_count in zip(cells, row_counts.tolist(), strict=True):
        if len(members):
            centroids, labels = _run_kmeans(points[members], weights[members], row_count, 3, rng)
            assignments[members] = offset + labels
            centroid_blocks.append(centroids)
            offset += len(centroids)
    return np.concatenate(centroid_blocks), assignments


def _run_kmeans(
    points: FloatArray,
    weights: FloatArray,
    centroid_count: int,
    iteration_count: int,
    rng: np.random.Generator,
) -> tuple[FloatArray, NDArray[np.int32]]:
    """Return centroids and assignments. SciPy's k-means has no sample weights."""
    # The smallest exponential keys form a weighted sample without replacement.
    centroids = points[np.argsort(rng.exponential(size=len(points)) / weights)[:centroid_count]]
    for _ in range(iteration_count):
        assignments, _ = _assign_to_centroids(points, centroids)
        memberships = csr_matrix((weights, assignments, np.arange(len(points) + 1)))
        memberships.resize(len(points), len(centroids))
        total_weights = np.bincount(assignments, weights, len(centroids)).astype(np.float32)
        centroids = (memberships.T @ points) / np.maximum(total_weights, 1e-9)[:, None]
    return centroids, assignments


def _assign_to_centroids(
    points: FloatArray, centroids: FloatArray
) -> tuple[NDArray[np.int32], FloatArray]:
    """Return the index of the nearest centroid of each point, and its distance."""
    blocks = np.array_split(points, 1 + len(points) * len(centroids) // _MAX_DISTANCE_MATRIX_SIZE)
    results = (vq(block, centroids, check_finite=False) for block in blocks)
    assignments, distances = zip(*results, strict=True)
    return np.concatenate(assignments), np.concatenate(distances)
