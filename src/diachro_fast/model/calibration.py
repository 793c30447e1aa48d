"""Calibration: from logits to probabilities, given a text's length and genre."""

from dataclasses import dataclass

import numpy as np

from diachro_fast.kernels import posterior
from diachro_fast.kernels.linalg import FloatArray
from diachro_fast.model.batch import Batch, Indices, Scores
from diachro_fast.model.quality import QualityFilter

SMOOTHING_WIDTHS = np.array([0.2, 2.0, 6.0, 16.0])
"""The standard deviations, in years, of the Gaussian filters of `Calibration`."""
_OFFSETS = np.arange(-posterior.MAX_FILTER_RADIUS, posterior.MAX_FILTER_RADIUS + 1)
_SQUARED_Z_SCORES = np.minimum((_OFFSETS / SMOOTHING_WIDTHS[:, None]) ** 2, 60)
SMOOTHING_TAPS = np.exp(-0.5 * _SQUARED_Z_SCORES).astype(np.float32)
"""The filters, with shape (widths, 2 * MAX_FILTER_RADIUS + 1)."""
SMOOTHING_TAPS[SMOOTHING_TAPS < 1e-6] = 0
SMOOTHING_TAPS /= SMOOTHING_TAPS.sum(axis=1, keepdims=True)


@dataclass(eq=False)
class Calibration:
    """Maps logits to probabilities that are calibrated on held-out text.

    A softmax has thinner tails than the real errors, so the result is a mixture of its Gaussian
    smoothings and of a uniform distribution. The parameters are linear in a text's covariates.

    Attributes:
        knots: The text lengths, in words, of the spline basis of the covariates.
        inverse_temperature: Shape (covariates, 1). The multiplier on the logits.
        mixture_logits: Shape (covariates, SMOOTHING_WIDTHS + 1). The last component is uniform.
        quality_filter: Tells books from press, if they are calibrated separately: a book is far
            harder to date.
    """

    knots: FloatArray
    inverse_temperature: FloatArray
    mixture_logits: FloatArray
    quality_filter: QualityFilter | None = None

    def compute_covariates(self, batch: Batch) -> FloatArray:
        """Return the covariates of `batch`, with shape (texts, covariates)."""
        return compute_text_covariates(batch, self.knots, self.quality_filter)

    def compute_probabilities(self, scores: Scores, covariates: FloatArray) -> FloatArray:
        """Return each text's distribution over the years, from its `scores` and `covariates`."""
        text_count, year_count = scores.shape
        logits = np.empty((text_count, year_count + len(SMOOTHING_WIDTHS) + 1), np.float32)
        posterior.compute_scaled_logits(
            scores, covariates, self.inverse_temperature, self.mixture_logits, logits
        )
        distributions = np.empty((text_count, year_count), np.float32)
        posterior.smooth_distributions(np.exp(logits, logits), SMOOTHING_TAPS, distributions)
        return distributions


def compute_text_covariates(
    batch: Batch, knots: FloatArray, quality_filter: QualityFilter | None
) -> FloatArray:
    """Return the spline basis on `knots` of each text's length, with shape (texts, knots).

    With a `quality_filter`, there are twice as many columns: for press, then for books.
    """
    covariates = np.empty((batch.count, len(knots) * (2 if quality_filter else 1)), np.float32)
    ratios = batch.novelty_ratios
    # Without a filter the kernel ignores the probabilities, so any array of their type will do.
    books = quality_filter.compute_book_probabilities(batch) if quality_filter else ratios
    posterior.compute_covariates(batch.tokens.word_counts, ratios, books, knots, covariates)
    return covariates


def compute_length_covariates(word_counts: Indices, knots: FloatArray) -> FloatArray:
    """Return the spline basis on `knots` of each of `word_counts`, with shape (texts, knots)."""
    ones = np.ones(len(word_counts), np.float32)
    covariates = np.empty((len(word_counts), len(knots)), np.float32)
    posterior.compute_covariates(word_counts, ones, ones, knots, covariates)
    return covariates


def softmax(logits: FloatArray) -> FloatArray:
    """Return the softmax of each row of `logits`, with exponents clipped at `MIN_LOGIT`."""
    odds = np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), posterior.MIN_LOGIT))
    odds /= odds.sum(axis=1, keepdims=True)
    return odds
