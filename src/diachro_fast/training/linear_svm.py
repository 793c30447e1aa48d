"""One-vs-rest linear SVMs, trained by liblinear, and the SVM embeddings of `fused`."""

import threading
from collections.abc import Iterable, Iterator

import numpy as np
from liblinear import liblinear, liblinearutil
from numpy.typing import NDArray
from scipy.sparse import csr_matrix, vstack

from diachro_fast.training.corpus import Corpus, FloatArray, build_gaussian_targets
from diachro_fast.training.features import Vocabulary

# liblinear holds the whole sample in memory, and reads it once per class and iteration.
MAX_SVM_CROP_COUNT = 25_000
SVM_CROP_LENGTH = 2_000
MAX_PERIOD_COUNT = 24
# Gives the SVM embeddings about the same magnitude as the softmax embeddings.
_EMBEDDING_SCALE = 3
# liblinear shuffles with the global generator of libc, so concurrent fits are not reproducible.
_LIBLINEAR_LOCK = threading.Lock()


def fit_one_vs_rest(
    features: csr_matrix,
    positive_masks: Iterable[NDArray[np.bool_]],
    cost: float = 1.0,
    balance: float = 1.0,
    tolerance: float = 0.1,
    bias: float = 1.0,
) -> Iterator[FloatArray]:
    """Fit one L2-regularized, squared-hinge SVM per class.

    Args:
        features: Shape (sample_count, feature_count).
        positive_masks: For each class, the mask of its positive samples.
        cost: The inverse regularization strength, C.
        balance: Positive samples get the class weight `(negatives / positives) ** balance`.
        tolerance: The stopping tolerance of the dual solver.
        bias: The value of the constant feature. 0 disables the intercept.

    Yields:
        The weights of each class, of the shape (feature_count + 1,), with the intercept last. A
        class with no positive or no negative sample has zero weights and an intercept of -1 or 1.
    """
    sample_count, feature_count = features.shape
    problem = liblinear.problem(np.zeros(sample_count), features, bias=bias)
    labels = np.ctypeslib.as_array(problem.y, (sample_count,))
    for is_positive in positive_masks:
        positive_count = int(is_positive.sum())
        if positive_count in (0, sample_count):
            yield np.append(np.zeros(feature_count), 1 if positive_count else -1).astype(np.float32)
            continue
        labels[:] = np.where(is_positive, 1, -1)
        class_weight = ((sample_count - positive_count) / positive_count) ** balance
        options = f"-q -s 1 -B {bias} -c {cost} -w1 {class_weight} -e {tolerance}"
        with _LIBLINEAR_LOCK:
            liblinear.liblinear.srand(1)
            model = liblinearutil.train(problem, liblinear.parameter(options))
        weights = np.ctypeslib.as_array(model.w, (feature_count + 1,))
        yield weights.astype(np.float32) * np.float32(model.get_labels()[0])


def fit_svm_embeddings(
    corpus: Corpus,
    vocabulary: Vocabulary,
    idf: FloatArray,
    basis: FloatArray,
    rng: np.random.Generator,
) -> FloatArray:
    """Fit one SVM per period of years, and project the weights of each feature onto `basis`.

    Args:
        corpus: The training texts.
        vocabulary: The features.
        idf: Shape (feature_count,).
        basis: Shape (year_count, BASIS_DIM).
        rng: Samples the crops.

    Returns:
        The embeddings, of the shape (feature_count, BASIS_DIM).
    """
    crops = _sample_crops(corpus, rng)
    features = vstack(
        [_apply_idf(vocabulary.vectorize_batch(chunk.batch), idf) for chunk in crops.iter_chunks()]
    )
    feature_ids = np.flatnonzero(np.bincount(features.indices, minlength=1))

    year_count = len(corpus.span)
    centers = np.linspace(0, year_count - 1, min(MAX_PERIOD_COUNT, year_count))
    spacing = centers[1]
    positive_masks = (np.abs(crops.labels - center) <= 0.75 * spacing for center in centers)
    # No intercept: unlike a sum of embeddings, it would not grow with the length of a text.
    period_weights = fit_one_vs_rest(
        features[:, feature_ids], positive_masks, balance=0.5, tolerance=0.3, bias=0
    )
    weights = np.stack(list(period_weights), axis=1)[:-1] * idf[feature_ids, None]

    gaussians = build_gaussian_targets(year_count, 0.5 * spacing)[:, np.rint(centers).astype(int)]
    interpolation = gaussians / gaussians.sum(axis=1, keepdims=True)
    projection = np.linalg.pinv(basis, rcond=1e-4) @ interpolation
    embeddings = np.zeros((len(vocabulary), basis.shape[1]), np.float32)
    embeddings[feature_ids] = weights @ (_EMBEDDING_SCALE * projection.T)
    return embeddings


def _sample_crops(corpus: Corpus, rng: np.random.Generator) -> Corpus:
    """Return crops that cover a small corpus about once, or a sample of a large one."""
    crop_counts = np.maximum(corpus.lengths // SVM_CROP_LENGTH, 1)
    if crop_counts.sum() <= MAX_SVM_CROP_COUNT:
        indices = np.repeat(np.arange(len(corpus)), crop_counts)
    else:
        probabilities = corpus.compute_sampling_probabilities(np.sqrt(crop_counts), 0.7)
        indices = rng.choice(len(corpus), MAX_SVM_CROP_COUNT, p=probabilities)
    lengths = np.where(crop_counts[indices] > 1, SVM_CROP_LENGTH, 2 * SVM_CROP_LENGTH)
    return corpus.crop_texts(indices, lengths, rng)


def _apply_idf(matrix: csr_matrix, idf: FloatArray) -> csr_matrix:
    matrix.data *= idf[matrix.indices]
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix
