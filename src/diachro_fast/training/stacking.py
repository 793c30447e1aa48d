"""Stacking scorers on their out-of-fold scores, and widening ranges that do not hold."""

import numpy as np

from diachro_fast.model.batch import Scores
from diachro_fast.model.calibration import Calibration, softmax
from diachro_fast.model.fused import LinearEnsemble
from diachro_fast.model.predict import select_years
from diachro_fast.model.quality import QualityFilter
from diachro_fast.training.calibration import fit_weights, minimize_loss
from diachro_fast.training.corpus import (
    TARGET_WIDTH,
    Corpus,
    FloatArray,
    build_gaussian_targets,
    split_blocks,
)
from diachro_fast.training.eras import YearAxis
from diachro_fast.training.features import build_year_basis

_BIAS_L2_PENALTY = 20
_MIN_GROUPS_PER_SOURCE = 30
_MAX_TEMPERING_STEPS = 8
_TEMPERING_FACTOR = 0.95


def fit_ensemble(
    scores: dict[str, Scores],
    covariates: FloatArray,
    crops: Corpus,
    knots: FloatArray,
    genre_filter: QualityFilter | None,
) -> LinearEnsemble:
    """Fit the weights of the scorers, then the biases, then the calibration of their sum.

    Args:
        scores: By scorer, shape (crop_count, year_count). Computed without the crop's group.
        covariates: Shape (crop_count, covariate_count).
        crops: The validation crops.
        knots: The knots that `covariates` was computed with.
        genre_filter: The filter that `covariates` was computed with.
    """
    stacked_scores = np.stack(list(scores.values()))
    weights, _ = fit_weights(stacked_scores, covariates, crops.labels)
    logits = np.einsum("ts,sty->ty", covariates @ weights, stacked_scores)
    biases = _fit_biases(logits, covariates, crops)
    parameters = fit_weights((logits + covariates @ biases)[None], covariates, crops.labels)
    calibration = Calibration(knots, *parameters, genre_filter)
    return LinearEnsemble(list(scores), weights, biases, calibration)


def temper_calibration(
    calibration: Calibration, logits: Scores, covariates: FloatArray, crops: Corpus, coverage: float
) -> None:
    """Raise the temperature of each genre, in place, until the ranges hold for each source of it.

    Laws are much easier to date than essays, and a large title than a small one, so the mean
    coverage is misleading. A source may fall short by one standard error.

    Args:
        calibration: A fitted calibration.
        logits: Shape (crop_count, year_count). Its input for each of `crops`.
        covariates: Shape (crop_count, covariate_count).
        crops: The validation crops.
        coverage: The fraction of each source's crops whose range must hold.
    """
    temperatures_by_genre = calibration.inverse_temperature.reshape(-1, len(calibration.knots))
    genres = crops.is_book * (len(temperatures_by_genre) - 1)
    _, source_indices = np.unique(crops.sources, return_inverse=True)
    cells, cell_indices = np.unique(2 * source_indices + genres, return_inverse=True)
    _, first_indices = np.unique(crops.groups * len(cells) + cell_indices, return_index=True)
    group_counts = np.bincount(cell_indices[first_indices])
    min_coverages = coverage - np.sqrt(coverage * (1 - coverage) / group_counts)
    for _ in range(_MAX_TEMPERING_STEPS):
        ranges = select_years(calibration.compute_probabilities(logits, covariates))
        is_covered = (ranges["low"] <= crops.labels) & (crops.labels <= ranges["high"])
        coverages = np.bincount(cell_indices, is_covered) / np.bincount(cell_indices)
        is_short = (coverages < min_coverages) & (group_counts >= _MIN_GROUPS_PER_SOURCE)
        if not is_short.any():
            return
        temperatures_by_genre[np.unique(cells[is_short] % 2)] *= _TEMPERING_FACTOR


def _fit_biases(scores: Scores, covariates: FloatArray, crops: Corpus) -> FloatArray:
    """Return (covariate_count, year_count) biases that cancel each kind of text's year bias."""
    year_count, genres = len(crops.span), crops.is_book.astype(np.int64)
    axis = YearAxis.from_corpus(crops)
    basis = axis.interpolate_bins(build_year_basis(axis.bin_count))
    target_sums = covariates.T @ build_gaussian_targets(year_count, TARGET_WIDTH)[crops.labels]
    # Logit adjustment, as in `MinibatchSampler`: the year distribution must not be learned.
    counts = np.zeros((2, year_count), np.float32)
    np.add.at(counts, (genres, crops.labels), 1)
    log_priors = np.log(counts @ build_gaussian_targets(year_count, 2) + np.float32(0.3))
    priors = softmax(scores + log_priors[genres])

    def compute_loss(coefficients: FloatArray) -> tuple[float, FloatArray]:
        biases = coefficients @ basis.T
        loss = _BIAS_L2_PENALTY * np.square(coefficients).sum(dtype=np.float64)
        loss -= (target_sums * biases).sum(dtype=np.float64)
        gradients = -target_sums
        for block in split_blocks(len(crops)):
            odds = priors[block] * np.exp(np.clip(covariates[block] @ biases, -30, 30))
            totals = odds.sum(axis=1, keepdims=True)
            loss += np.log(totals).sum(dtype=np.float64)
            gradients += (covariates[block] / totals).T @ odds
        return float(loss), gradients @ basis + 2 * _BIAS_L2_PENALTY * coefficients

    initial = np.zeros((covariates.shape[1], basis.shape[1]), np.float32)
    return minimize_loss(compute_loss, initial) @ basis.T
