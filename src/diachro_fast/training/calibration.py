"""Maximum-likelihood fits on out-of-fold scores: scorer weights, calibration and lag curves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import convolve1d
from scipy.optimize import minimize

from diachro_fast.kernels.events import accumulate_curve_gradients
from diachro_fast.kernels.posterior import MAX_FILTER_RADIUS
from diachro_fast.model.batch import Scores
from diachro_fast.model.calibration import (
    SMOOTHING_TAPS,
    Calibration,
    compute_length_covariates,
    softmax,
)
from diachro_fast.model.events import LagCurves, YearEvents
from diachro_fast.training.corpus import Corpus, FloatArray, IndexArray, split_blocks

KNOT_SPACING = 4
"""The approximate ratio between the word counts of consecutive knots."""

# Pulls the parameters of each covariate towards their mean, which stabilizes a fit on few texts.
_DEVIATION_PENALTY = 2.0
# No scorer gets a negative weight, and no mixture component vanishes.
_WEIGHT_BOUNDS = (1e-4, 60.0)
_MIXTURE_LOGIT_BOUNDS = (-4.0, 4.0)
# The uniform component stays, so that no year has a probability of 0.
_UNSMOOTHED_BOUNDS = [(logit, logit) for logit in (0.0, -50.0, -50.0, -50.0, -8.0)]


def select_knots(word_counts: IndexArray) -> FloatArray:
    """Return log-spaced knots from the 2nd to the 98th percentile of `word_counts`."""
    min_count, max_count = np.maximum(np.percentile(word_counts, [2, 98]), 1)
    knot_count = 1 + round(np.log(max_count / min_count) / np.log(KNOT_SPACING))
    return np.geomspace(min_count, max_count, knot_count, dtype=np.float32)


def fit_calibration(scores: Scores, word_counts: IndexArray, labels: IndexArray) -> Calibration:
    """Return the length-dependent calibration that maximizes the likelihood of `labels`.

    Args:
        scores: Shape (text_count, year_count). Out-of-fold logits.
        word_counts: Shape (text_count,).
        labels: Shape (text_count,). The index of the true year of each text.
    """
    knots = select_knots(word_counts)
    covariates = compute_length_covariates(word_counts, knots)
    return Calibration(knots, *fit_weights(scores[None], covariates, labels))


def make_default_calibration() -> Calibration:
    """Return a wide calibration, for a corpus too small to have a validation set."""
    mixture_logits = np.log([[0.1, 0.1, 0.1, 0.2, 0.5]], dtype=np.float32)
    return Calibration(np.ones(1, np.float32), np.ones((1, 1), np.float32), mixture_logits)


def fit_weights(
    scores: FloatArray, covariates: FloatArray, labels: IndexArray, smooths: bool = True
) -> tuple[FloatArray, FloatArray]:
    """Fit the weights of the scorers and a mixture of smoothing filters, by maximum likelihood.

    The distribution of a text is the softmax of its weighted scores, smoothed by a mixture of the
    filters in `SMOOTHING_TAPS` and the uniform distribution, then renormalized. The weights and
    the mixture logits are linear in the covariates.

    Args:
        scores: Shape (scorer_count, text_count, year_count).
        covariates: Shape (text_count, covariate_count).
        labels: Shape (text_count,). The index of the true year of each text.
        smooths: If False, the mixture is fixed to the narrowest filter, which costs least to apply.

    Returns:
        The weights, of the shape (covariate_count, scorer_count), and the mixture logits, of the
        shape (covariate_count, component_count).
    """
    scorer_count, text_count, year_count = scores.shape
    scores = scores - scores.mean(axis=2, keepdims=True)
    score_scales = np.sqrt(np.square(scores).mean(axis=(1, 2))) + np.float32(1e-9)
    scores /= score_scales[:, None, None]
    # (text, tap): the years whose mass a filter can move to the true year.
    windows = labels[:, None] + np.arange(-MAX_FILTER_RADIUS, MAX_FILTER_RADIUS + 1)
    is_in_span = (windows >= 0) & (windows < year_count)
    windows = np.clip(windows, 0, year_count - 1)
    window_scores = np.take_along_axis(scores, windows[None], axis=2)
    # (year, component): the fraction of the year's mass that stays within the span.
    ones = np.ones(year_count, np.float32)
    to_span = np.stack(
        [*(convolve1d(ones, taps, mode="constant") for taps in SMOOTHING_TAPS), ones], 1
    )

    def compute_block_gradients(
        block: slice, weights: FloatArray, mixture: FloatArray
    ) -> tuple[float, FloatArray]:
        """Return the loss, and its gradient for each text's `weights` and `mixture` logits."""
        probabilities = softmax(np.einsum("ts,sty->ty", weights, scores[:, block]))
        nearby = np.take_along_axis(probabilities, windows[block], axis=1) * is_in_span[block]
        uniform = np.full((len(nearby), 1), 1 / year_count, np.float32)
        label_masses = np.hstack([nearby @ SMOOTHING_TAPS.T, uniform])
        span_masses = probabilities @ to_span
        label_mass = (mixture * label_masses).sum(axis=1, keepdims=True) + np.float32(1e-12)
        span_mass = (mixture * span_masses).sum(axis=1, keepdims=True)
        probabilities *= (mixture / span_mass) @ to_span.T - mixture[:, -1:] * uniform / label_mass
        nearby *= (mixture[:, :-1] / label_mass) @ SMOOTHING_TAPS
        weight_gradients = np.einsum("ty,sty->ts", probabilities, scores[:, block])
        weight_gradients -= np.einsum("ty,sty->ts", nearby, window_scores[:, block])
        mixture_gradients = mixture * (span_masses / span_mass - label_masses / label_mass)
        loss = float(np.log(span_mass / label_mass).sum(dtype=np.float64))
        return loss, np.hstack([weight_gradients, mixture_gradients])

    def compute_loss(parameters: FloatArray) -> tuple[float, FloatArray]:
        weights = covariates @ parameters[:, :scorer_count]
        mixture = softmax(covariates @ parameters[:, scorer_count:])
        results = [
            compute_block_gradients(block, weights[block], mixture[block])
            for block in split_blocks(text_count)
        ]
        gradients = covariates.T @ np.concatenate(
            [block_gradients for _, block_gradients in results]
        )
        deviations = parameters - parameters.mean(axis=0)
        penalty = _DEVIATION_PENALTY * np.square(deviations).sum()
        loss = sum(block_loss for block_loss, _ in results) + penalty
        gradients = gradients + 2 * _DEVIATION_PENALTY * deviations
        return float(loss) / text_count, gradients / text_count

    covariate_count, component_count = covariates.shape[1], to_span.shape[1]
    initial = np.zeros((covariate_count, scorer_count + component_count), np.float32)
    initial[:, :scorer_count] = 1 / scorer_count
    mixture_bounds = [_MIXTURE_LOGIT_BOUNDS] * component_count if smooths else _UNSMOOTHED_BOUNDS
    row_bounds = [_WEIGHT_BOUNDS] * scorer_count + mixture_bounds
    optimum = minimize_loss(compute_loss, initial, row_bounds * covariate_count)
    weights, mixture_logits = optimum[:, :scorer_count] / score_scales, optimum[:, scorer_count:]
    return np.ascontiguousarray(weights), np.ascontiguousarray(mixture_logits)


def minimize_loss(
    compute_loss: Callable[[FloatArray], tuple[float, FloatArray]],
    initial: FloatArray,
    bounds: list[tuple[float, float]] | None = None,
) -> FloatArray:
    """Minimize a loss by L-BFGS-B, and return the parameters in the shape of `initial`.

    Args:
        compute_loss: Maps the parameters to the loss and its gradient.
        initial: The starting point.
        bounds: The minimum and maximum of each parameter, in row-major order.
    """

    def compute_flat_loss(parameters: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        loss, gradient = compute_loss(parameters.reshape(initial.shape).astype(np.float32))
        return loss, gradient.ravel().astype(np.float64)

    result = minimize(
        compute_flat_loss,
        initial.ravel(),
        jac=True,
        method="L-BFGS-B",
        bounds=bounds,
        options={"maxiter": 150, "ftol": 1e-7},
    )
    return result.x.reshape(initial.shape).astype(np.float32)


@dataclass(frozen=True)
class CurvePrior:
    """A Gaussian prior on piecewise-linear lag curves, with one curve per kind of event.

    Attributes:
        knots: The lags, in years since the event, between which the curves are linear.
        values: Shape (kind_count, knot_count). The prior mean of the logit at each knot.
        l2_penalty: The penalty on deviations from `values`. A higher one needs more events.
    """

    knots: Sequence[int]
    values: Sequence[Sequence[float]]
    l2_penalty: float

    def build_curves(self, span: range, deviations: FloatArray | float = 0) -> LagCurves:
        """Return the curves over `span` whose knots have `values + deviations`."""
        values = np.array(self.values, np.float32) + deviations
        return LagCurves(span[0], span[-1], values @ self._build_spline_basis(span))

    def fit(self, events: YearEvents, corpus: Corpus, base_logits: Scores) -> LagCurves:
        """Return the maximum a posteriori curves, as an additive correction of `base_logits`.

        Args:
            events: The events found in `corpus`.
            corpus: The validation texts.
            base_logits: Shape (text_count, year_count). The logits from the other evidence.
        """
        text_indices, compact_indices = np.unique(events["text"], return_inverse=True)
        events = events.copy()
        events["text"] = compact_indices
        base_logits = base_logits[text_indices]
        label_cells = (np.arange(len(text_indices)), corpus.labels[text_indices])
        spline_basis = self._build_spline_basis(corpus.span)
        # Frequent kinds have large gradients. Diagonal preconditioning saves many iterations.
        curvatures = np.bincount(events["kind"], np.square(events["weight"]), len(self.values))
        scales = (1 / np.sqrt(0.02 * curvatures + self.l2_penalty)).astype(np.float32)[:, None]

        def compute_loss(parameters: FloatArray) -> tuple[float, FloatArray]:
            deviations = parameters * scales
            curves = self.build_curves(corpus.span, deviations)
            residuals = softmax(base_logits + curves.score(events, len(text_indices)))
            log_likelihood = np.log(residuals[label_cells]).sum(dtype=float)
            loss = self.l2_penalty * np.square(deviations).sum() - log_likelihood
            residuals[label_cells] -= 1
            curve_gradients = np.zeros_like(curves.values)
            accumulate_curve_gradients(events, curves.origin, residuals, curve_gradients)
            gradients = curve_gradients @ spline_basis.T + 2 * self.l2_penalty * deviations
            return float(loss), gradients * scales

        initial = np.zeros((len(self.values), len(self.knots)), np.float32)
        return self.build_curves(corpus.span, minimize_loss(compute_loss, initial) * scales)

    def _build_spline_basis(self, span: range) -> FloatArray:
        """Return the linear B-splines, with the shape (knot_count, lag_count)."""
        lags, identity = LagCurves.get_lags(span), np.eye(len(self.knots))
        return np.array([np.interp(lags, self.knots, row) for row in identity], np.float32)
