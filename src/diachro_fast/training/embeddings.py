"""Fitting the embedding tables of `fused`, with out-of-fold scores for its calibration.

In each fold, a softmax regression and optionally an SVM estimate the embedding of each feature. A
gating network, trained on the validation texts, then shrinks and combines these estimates.

Most features occur only a few times. Three occurrences in one year call for a narrow peak, three
over forty years for a step, and three in one novel for zero. The network runs in training only:
its outputs are stored, so prediction still only sums embeddings.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from diachro_fast.kernels.intrinsics import EMBEDDING_DIM
from diachro_fast.kernels.tokenize import TARGET_NGRAM_COUNT
from diachro_fast.kernels.train import (
    ACCUMULATOR_LANE,
    BASIS_DIM,
    WEIGHT_LANE,
    factorize_row_ids,
    gather_float16_rows,
    run_adagrad_steps,
    sum_float_embeddings,
)
from diachro_fast.model.batch import Scores
from diachro_fast.model.calibration import softmax
from diachro_fast.model.fused import EmbeddingScorer, FeatureType, compute_length_scale
from diachro_fast.training.config import ProgressCallback, TrainingConfig
from diachro_fast.training.corpus import Corpus, FloatArray, MinibatchSampler, split_blocks
from diachro_fast.training.eras import YearAxis
from diachro_fast.training.features import (
    FeatureStatistics,
    Vocabulary,
    allocate_aligned_rows,
    build_count_matrix,
    build_year_basis,
    compute_shape_covariates,
)
from diachro_fast.training.linear_svm import fit_svm_embeddings
from diachro_fast.training.priors import PRIOR_INPUTS, build_prior_features
from diachro_fast.training.quantize import quantize_embeddings
from diachro_fast.training.screening import select_independent_lexicon

type GatingInputs = NDArray[np.float16]
"""One row per feature: estimates of its embedding, each `BASIS_DIM` wide, then its covariates."""

MAX_SVM_CORPUS_LENGTH = 20_000_000


class TableSize(NamedTuple):
    """The limits on an `EmbeddingTable`: a slot takes 4 bytes, and a row 32."""

    slot_count: int
    row_count: int


class AdaGradConfig(NamedTuple):
    """The hyperparameters of the softmax regression.

    Attributes:
        learning_rate: The base step size.
        initial_accumulator: The initial sum of squared gradients, which limits the first steps of
            a rare feature.
        max_crop_length: The crop length for a corpus of long texts.
    """

    learning_rate: float
    initial_accumulator: float
    max_crop_length: int


ADAGRAD_CONFIGS = {"grams": AdaGradConfig(0.6, 0.1, 600), "words": AdaGradConfig(1.0, 0.5, 500)}
ADAGRAD_EPOCHS = 3
_ADAGRAD_BLOCK_SIZE = 1_000
_MIN_ADAGRAD_CROP_LENGTH = 200


class GatingConfig(NamedTuple):
    """The hyperparameters of the gating network.

    Attributes:
        hidden_dim: The number of hidden units.
        reads_estimates: See `GatingNetwork`.
        crop_length: The length of the validation crops.
        max_step_count: The limit on the number of Adam steps.
        learning_rate: The base step size.
    """

    hidden_dim: int
    reads_estimates: bool
    crop_length: int
    max_step_count: int
    learning_rate: float


LARGE_GATING_CONFIG = GatingConfig(48, True, 1_200, 4_400, 0.006)
# With few groups, a network that reads the estimates memorizes the years that each fold lacks.
SMALL_GATING_CONFIG = GatingConfig(16, False, 2_400, 400, 0.01)
ADAM_BATCH_SIZE = 40
ADAM_EPOCHS = 14
# One factor for each array of `GatingNetwork.parameters`.
_LEARNING_RATE_SCALES = (1, 0.2, 3)
# The gating network must not learn to trust what only dates the corpus's largest titles.
_LARGE_TITLE_FRACTION = 0.05
# The number of groups below which the mean of the folds underrates a feature.
_RARE_GROUP_COUNT = 200
# The embeddings of a large corpus are less noisy, so a smaller sample of a text's 5-grams will do.
_LARGE_CORPUS_NGRAM_COUNT = 6_000
_LARGE_CORPUS_LENGTH, _LARGE_CORPUS_GROUP_COUNT = 30_000_000, 10_000


class Fold(NamedTuple):
    """One fold of the cross-validation.

    Attributes:
        train: The texts on which the embeddings are estimated.
        validation: The texts of the other groups, on which the gating network is trained.
        queries: Texts of the groups of `validation`, whose out-of-fold scores are required.
    """

    train: Corpus
    validation: Corpus
    queries: Corpus


def fit_embedding_scorer(
    config: TrainingConfig,
    folds: Sequence[Fold],
    axis: YearAxis,
    feature_type: FeatureType,
    table_size: TableSize,
    on_progress: ProgressCallback,
) -> tuple[EmbeddingScorer, Scores]:
    """Fit the embeddings of each fold, then average and quantize them.

    Args:
        config: Supplies the corpus, the resource tables, the omitted priors and the seed.
        folds: The folds of `config.corpus`.
        axis: The bins of the years, on which the basis is uniform.
        feature_type: The features to embed.
        table_size: The limits on the result's table.
        on_progress: Receives the completed fraction of this call.

    Returns:
        The scorer, and the out-of-fold scores of the `queries` of all the folds, in order, with the
        shape (query_count, year_count).
    """

    def create_rng(*stream_id: int) -> np.random.Generator:
        return np.random.default_rng([config.seed, *stream_id, *feature_type.encode()])

    basis = build_year_basis(axis.bin_count)
    on_progress("Building the vocabulary", 0)
    corpus = Corpus.concatenate([folds[0].train, folds[0].validation])
    vocabulary, priors = _build_vocabulary(
        config, corpus, feature_type, table_size.slot_count, axis
    )
    # On more text than the SVM can read, it adds nothing to the softmax regression.
    uses_svm = feature_type == "words" and corpus.lengths.sum() <= MAX_SVM_CORPUS_LENGTH

    fold_inputs: list[GatingInputs] = []
    group_counts = np.zeros(len(vocabulary), np.int32)
    for fold_index, fold in enumerate(folds):
        on_progress("Fitting the embeddings", 0.05 + 0.6 * fold_index / len(folds))
        train = axis.bin_corpus(fold.train)
        statistics = FeatureStatistics.from_corpus(train, vocabulary)
        arguments = (train, vocabulary, statistics.idf, basis)
        estimates = [
            fit_softmax_embeddings(*arguments, create_rng(0, fold_index)),
            statistics.log_ratio_embeddings,
        ]
        shape_covariates = compute_shape_covariates(*estimates)
        if uses_svm:
            estimates.append(fit_svm_embeddings(*arguments, create_rng(1, fold_index)))
        columns = [*estimates, *priors, statistics.covariates, shape_covariates]
        fold_inputs.append(np.concatenate(columns, axis=1, dtype=np.float16))
        group_counts += statistics.group_counts
        del statistics, arguments, estimates, columns  # Lowers the peak memory of the next fold.

    on_progress("Fitting the gating network", 0.65)
    validation_sets = [axis.bin_corpus(fold.validation) for fold in folds]
    network = fit_gating_network(fold_inputs, validation_sets, vocabulary, basis, create_rng(2))

    on_progress("Quantizing the embeddings", 0.85)
    mean_embeddings = np.zeros((len(vocabulary), BASIS_DIM), np.float32)
    query_sums = []
    for fold in folds:
        embeddings = network.compute_embeddings(fold_inputs.pop(0))
        embeddings[0] = 0
        for chunk in fold.queries.iter_chunks():
            feature_ids, offsets = vocabulary.find_feature_ids(chunk.batch)
            sums = sum_float_embeddings(embeddings, feature_ids, offsets)[:, :BASIS_DIM]
            query_sums.append(sums * compute_length_scale(offsets)[:, None])
        mean_embeddings += embeddings[:, :BASIS_DIM]
        del embeddings
    # Each occurrence of a rare feature is missing from one fold, so the mean would dilute it.
    absences = (len(folds) > 1) / (1 + group_counts / (_RARE_GROUP_COUNT * len(folds)))
    mean_embeddings /= (len(folds) - absences[:, None]).astype(np.float32)
    scorer = quantize_embeddings(
        mean_embeddings, group_counts, vocabulary, basis, table_size.row_count, create_rng(3)
    )
    scorer = replace(
        scorer,
        basis=np.ascontiguousarray(axis.interpolate_bins(scorer.basis.T).T),
        target_ngram_count=_LARGE_CORPUS_NGRAM_COUNT if _is_large([corpus]) else TARGET_NGRAM_COUNT,
        segment_year_step=round(len(axis.span) / axis.bin_count),
    )
    return scorer, np.concatenate(query_sums) @ axis.interpolate_bins(basis).T


def _build_vocabulary(
    config: TrainingConfig,
    corpus: Corpus,
    feature_type: FeatureType,
    max_slot_count: int,
    axis: YearAxis,
) -> tuple[Vocabulary, Sequence[NDArray[np.generic]]]:
    """Return the vocabulary of `corpus` and, for words, the columns of `build_prior_features`."""
    if feature_type == "grams":
        return Vocabulary.from_corpus(corpus, feature_type, max_slot_count), ()
    inputs = set(PRIOR_INPUTS) - set(config.omitted_inputs)
    lexicon = select_independent_lexicon(config.tables, config.corpus)
    # Only a large corpus shows the gating network what an entry is worth that training never saw.
    adds_entries = "lexicon" in inputs and len(lexicon) and _is_large([corpus])
    extra_keys = lexicon.hash_entries() if adds_entries else None
    vocabulary = Vocabulary.from_corpus(corpus, feature_type, max_slot_count, extra_keys)
    priors = build_prior_features(config.tables, lexicon, inputs, vocabulary, axis.bin_years)
    return vocabulary, priors


def _is_large(corpora: Sequence[Corpus]) -> bool:
    length = sum(corpus.lengths.sum() for corpus in corpora)
    group_count = sum(corpus.group_count for corpus in corpora)
    return bool(length >= _LARGE_CORPUS_LENGTH and group_count >= _LARGE_CORPUS_GROUP_COUNT)


def fit_softmax_embeddings(
    corpus: Corpus,
    vocabulary: Vocabulary,
    idf: FloatArray,
    basis: FloatArray,
    rng: np.random.Generator,
) -> FloatArray:
    """Fit a softmax regression over the years by AdaGrad.

    The logits of a text are `basis` times the length-scaled sum of the embeddings of its features.

    Args:
        corpus: The training texts.
        vocabulary: The features.
        idf: Shape (feature_count,).
        basis: Shape (year_count, BASIS_DIM).
        rng: Samples the crops.

    Returns:
        The embeddings, of the shape (feature_count, BASIS_DIM), multiplied by `idf`.
    """
    learning_rate, initial_accumulator, max_crop_length = ADAGRAD_CONFIGS[vocabulary.feature_type]
    rows = allocate_aligned_rows(len(vocabulary))
    rows[:, WEIGHT_LANE], rows[:, ACCUMULATOR_LANE] = idf, initial_accumulator
    padded_basis = np.pad(basis, ((0, 0), (0, EMBEDDING_DIM - BASIS_DIM)))
    sampler = MinibatchSampler(corpus, 0.4, rng)
    # If a crop covered most of its text, a single rare word could overfit it.
    crop_length = int(np.clip(corpus.lengths.mean() / 7, _MIN_ADAGRAD_CROP_LENGTH, max_crop_length))
    crop_count = ADAGRAD_EPOCHS * np.maximum(corpus.lengths / crop_length, 1).sum()
    for _ in range(1 + int(crop_count) // _ADAGRAD_BLOCK_SIZE):
        batch, log_priors, targets = sampler.sample_minibatch(_ADAGRAD_BLOCK_SIZE, crop_length)
        feature_ids, offsets = vocabulary.find_feature_ids(batch)
        scales = compute_length_scale(offsets)
        run_adagrad_steps(
            rows, feature_ids, offsets, scales, log_priors, targets, padded_basis, learning_rate
        )
    rows *= idf[:, None]
    return rows[:, :BASIS_DIM]


class _Activations(NamedTuple):
    inputs: FloatArray
    hidden: FloatArray
    embeddings: FloatArray


class GatingNetwork:
    """An MLP with one ReLU layer, whose output is a gated sum of estimates plus a correction.

    At initialization, the output is 0.8 times the first estimate.

    Args:
        input_dim: The width of a row of `GatingInputs`.
        hidden_dim: The number of hidden units.
        rng: Initializes the hidden weights.
        reads_estimates: If False, the hidden layer reads only the covariates and there is no
            correction, so the network treats all years alike.

    Attributes:
        parameters: The hidden weights, the output weights and the output biases. The output layer
            has `BASIS_DIM` gates for each estimate, then `BASIS_DIM` units for the correction.
    """

    def __init__(
        self,
        input_dim: int,
        hidden_dim: int,
        rng: np.random.Generator,
        reads_estimates: bool = True,
    ) -> None:
        gate_count = input_dim // BASIS_DIM * BASIS_DIM
        self._gated_columns = slice(gate_count)
        self._read_columns = slice(0 if reads_estimates else gate_count, input_dim)
        biases = np.zeros(gate_count + BASIS_DIM * reads_estimates, np.float32)
        biases[:BASIS_DIM] = 0.8
        hidden_shape = input_dim - self._read_columns.start, hidden_dim
        deviation = np.float32(0.15 if reads_estimates else 0.3)
        self.parameters = [
            rng.standard_normal(hidden_shape, np.float32) * deviation,
            np.zeros((hidden_dim, len(biases)), np.float32),
            biases,
        ]

    def compute_embeddings(self, inputs: GatingInputs) -> FloatArray:
        """Return the embedding of each row of `inputs`, zero-padded to `EMBEDDING_DIM`."""
        embeddings = allocate_aligned_rows(len(inputs))
        feature_ids = np.arange(len(inputs), dtype=np.uint32)
        for block in split_blocks(len(inputs)):
            embeddings[block, :BASIS_DIM] = self._run_forward(inputs, feature_ids[block]).embeddings
        return embeddings

    def compute_gradients(
        self,
        inputs: GatingInputs,
        feature_ids: NDArray[np.uint32],
        counts: csr_matrix,
        basis: FloatArray,
        log_priors: FloatArray,
        targets: FloatArray,
    ) -> list[FloatArray]:
        """Return the gradient of the summed cross-entropy for each array of `parameters`.

        Args:
            inputs: The inputs of all the features.
            feature_ids: The distinct features of the minibatch.
            counts: Shape (text_count, len(feature_ids)). The length-scaled feature counts.
            basis: Shape (year_count, BASIS_DIM).
            log_priors: Shape (text_count, year_count). Added to the logits.
            targets: Shape (text_count, year_count).
        """
        blocks = split_blocks(len(feature_ids))
        activations = [self._run_forward(inputs, feature_ids[block]) for block in blocks]
        sums = counts @ np.concatenate([layers.embeddings for layers in activations])
        embedding_gradients = counts.T @ ((softmax(sums @ basis.T + log_priors) - targets) @ basis)
        gradients = [np.zeros_like(parameter) for parameter in self.parameters]
        for block, layers in zip(blocks, activations, strict=True):
            output_gradients = np.tile(embedding_gradients[block], len(gradients[2]) // BASIS_DIM)
            output_gradients[:, self._gated_columns] *= layers.inputs[:, self._gated_columns]
            hidden_gradients = output_gradients @ self.parameters[1].T
            hidden_gradients *= layers.hidden > 0
            gradients[0] += layers.inputs[:, self._read_columns].T @ hidden_gradients
            gradients[1] += layers.hidden.T @ output_gradients
            gradients[2] += np.ones(len(output_gradients), np.float32) @ output_gradients
        return gradients

    def _run_forward(self, inputs: GatingInputs, feature_ids: NDArray[np.uint32]) -> _Activations:
        hidden_weights, output_weights, biases = self.parameters
        rows = gather_float16_rows(inputs.view(np.uint16), feature_ids)
        hidden = rows[:, self._read_columns] @ hidden_weights
        np.maximum(hidden, 0, out=hidden)
        outputs = hidden @ output_weights
        outputs += biases
        outputs[:, self._gated_columns] *= rows[:, self._gated_columns]
        embeddings = np.einsum("fel->fl", outputs.reshape(len(feature_ids), -1, BASIS_DIM))
        return _Activations(rows, hidden, embeddings)


def fit_gating_network(
    fold_inputs: Sequence[GatingInputs],
    validation_sets: Sequence[Corpus],
    vocabulary: Vocabulary,
    basis: FloatArray,
    rng: np.random.Generator,
) -> GatingNetwork:
    """Fit the gating network by Adam, with minibatches from each fold in turn.

    Args:
        fold_inputs: The inputs of each fold, computed without its validation set.
        validation_sets: The validation set of each fold. If all are empty, no step is taken.
        vocabulary: The features.
        basis: Shape (year_count, BASIS_DIM).
        rng: Initializes the network and samples the crops.
    """
    config = LARGE_GATING_CONFIG if _is_large(validation_sets) else SMALL_GATING_CONFIG
    crop_length = config.crop_length
    network = GatingNetwork(fold_inputs[0].shape[1], config.hidden_dim, rng, config.reads_estimates)
    folds = [
        (inputs, MinibatchSampler(corpus, 0.6, rng, _LARGE_TITLE_FRACTION))
        for inputs, corpus in zip(fold_inputs, validation_sets, strict=True)
        if len(corpus)
    ]
    crop_count = sum(
        np.maximum(corpus.lengths / crop_length, 1).sum() for corpus in validation_sets
    )
    step_count = min(config.max_step_count, int(ADAM_EPOCHS * crop_count / ADAM_BATCH_SIZE))
    first_moments = [np.zeros_like(parameter) for parameter in network.parameters]
    second_moments = [np.zeros_like(parameter) for parameter in network.parameters]
    workspace = np.zeros(len(vocabulary), np.int32)
    for step in range(step_count):
        inputs, sampler = folds[step % len(folds)]
        batch, log_priors, targets = sampler.sample_minibatch(ADAM_BATCH_SIZE, crop_length)
        feature_ids, offsets = vocabulary.find_feature_ids(batch)
        unique_ids, columns = factorize_row_ids(feature_ids, workspace)
        if not len(unique_ids):
            continue
        counts = build_count_matrix(columns, offsets, len(unique_ids))
        gradients = network.compute_gradients(
            inputs, unique_ids, counts, basis, log_priors, targets
        )
        # Linear decay over the second half, then bias correction for betas of 0.9 and 0.99.
        learning_rate = config.learning_rate * min(1, 2 * (1 - step / step_count))
        learning_rate *= (1 - 0.99 ** (step + 1)) ** 0.5 / (1 - 0.9 ** (step + 1))
        for index, scale in enumerate(_LEARNING_RATE_SCALES):
            first_moments[index] += 0.1 * (gradients[index] - first_moments[index])
            second_moments[index] += 0.01 * (np.square(gradients[index]) - second_moments[index])
            denominator = np.sqrt(second_moments[index]) + 1e-9
            network.parameters[index] -= scale * learning_rate * first_moments[index] / denominator
    return network
