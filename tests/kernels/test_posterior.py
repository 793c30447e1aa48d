"""The ensemble, the calibration and the selection of a year, against NumPy and SciPy."""

import numpy as np
import pytest
from scipy.ndimage import convolve1d
from scipy.special import softmax

from diachro_fast.estimate import deft_score
from diachro_fast.kernels.events import EVENT_DTYPE, accumulate_curve_gradients, add_lag_curves
from diachro_fast.model.calibration import SMOOTHING_TAPS, Calibration, compute_length_covariates
from diachro_fast.model.fused import LinearEnsemble
from diachro_fast.model.predict import select_years


def sample_distributions(rng, year_count):
    return softmax(3 * rng.standard_normal((200, year_count)), axis=1).astype(np.float32)


def test_covariates_interpolate_between_nearest_knots():
    word_counts, knots = np.array([0, 10, 20, 40, 80, 999]), np.array([10, 40, 160], np.float32)
    expected = [[1, 0, 0], [1, 0, 0], [0.5, 0.5, 0], [0, 1, 0], [0, 0.5, 0.5], [0, 0, 1]]
    actual = compute_length_covariates(word_counts, knots)
    assert actual == pytest.approx(np.array(expected), abs=1e-6)


@pytest.mark.parametrize("year_count", [2, 63, 64, 65, 176, 1000])
def test_ngram_scores_are_weighted_scaled_and_smoothed(year_count, rng):
    def sample_uniform(*shape):
        return rng.random(shape, np.float32)

    inverse_temperature, mixture_logits = 3 * sample_uniform(3, 1), 4 * sample_uniform(3, 5) - 2
    calibration = Calibration(sample_uniform(3), inverse_temperature, mixture_logits)
    weights, biases = sample_uniform(3, 2), sample_uniform(3, year_count)
    scores = {"a": 9 * sample_uniform(4, year_count), "b": sample_uniform(4, year_count)}
    covariates = sample_uniform(4, 3)

    logits = covariates @ biases + np.einsum("ts,sty->ty", covariates @ weights, [*scores.values()])
    probabilities = softmax(logits * (covariates @ inverse_temperature), axis=1)
    components = [convolve1d(probabilities, taps, mode="constant") for taps in SMOOTHING_TAPS]
    components.append(np.full_like(probabilities, 1 / year_count))
    mixture = np.einsum("tc,cty->ty", softmax(covariates @ mixture_logits, axis=1), components)
    expected = np.log(mixture / mixture.sum(axis=1, keepdims=True))

    ensemble = LinearEnsemble(["a", "b"], weights, biases, calibration)
    assert ensemble.combine_ngram_scores(scores, covariates) == pytest.approx(expected, abs=2e-3)


def test_lag_curves_and_their_gradient_are_transposes(rng):
    curves, score_gradients = rng.random((3, 40), np.float32), rng.random((5, 10), np.float32)
    events, expected = np.zeros(20, EVENT_DTYPE), np.zeros_like(score_gradients)
    for index in range(len(events)):
        (text, kind, start), weight = rng.integers([4, 3, 31]), rng.random(dtype=np.float32)
        events[index] = text, kind, 1900 - start, weight
        expected[text] += weight * curves[kind, start : start + 10]
    scores, curve_gradients = np.zeros_like(score_gradients), np.zeros_like(curves)
    add_lag_curves(events, 1900, curves, scores)
    accumulate_curve_gradients(events, 1900, score_gradients, curve_gradients)
    assert scores == pytest.approx(expected)
    inner_product = (scores * score_gradients).sum()
    assert (curve_gradients * curves).sum() == pytest.approx(inner_product, rel=1e-5)


@pytest.mark.parametrize("year_count", [25, 100])
def test_selected_year_maximizes_expected_deft_score(year_count, rng):
    distributions, years = sample_distributions(rng, year_count), np.arange(year_count)
    rewards = distributions @ deft_score(np.subtract.outer(years, years))
    selected_years = select_years(distributions)["year"]
    assert rewards[np.arange(200), selected_years] == pytest.approx(rewards.max(axis=1), abs=1e-4)


def test_interval_is_shortest_with_year_and_90_percent_mass(rng):
    distributions = sample_distributions(rng, 25).astype(np.float64)
    summaries = select_years(distributions.astype(np.float32), rng.integers(25, size=200)).tolist()
    for probabilities, (year, low, high, confidence) in zip(distributions, summaries, strict=True):
        assert high - low == min(
            last - first
            for first in range(year + 1)
            for last in range(year, 25)
            if probabilities[first : last + 1].sum() >= 0.9
        )
        assert low <= year <= high and probabilities[low : high + 1].sum() >= 0.9
        expected_confidence = probabilities[max(year - 5, 0) : year + 6].sum()
        assert confidence == pytest.approx(expected_confidence, abs=1e-5)
