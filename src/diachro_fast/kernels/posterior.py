"""From logits to a calibrated distribution over years, and from that to a year and an interval.

The weights of the ensemble and of the calibration are linear in a text's covariates, which encode
its length and its genre. Years are indices from 0.
"""

import numpy as np
from numpy.typing import NDArray

from diachro_fast.kernels.intrinsics import stack_array
from diachro_fast.kernels.jit import RecordArray, jit_inline, jit_no_alloc, jit_reduction, to_int64
from diachro_fast.kernels.linalg import (
    MAX_YEAR_COUNT,
    FloatArray,
    argmax,
    vecmat,
    vector_max,
    vector_sum,
)

RANGE_MASS = 0.9
"""The probability that an estimate's interval must contain."""
CONFIDENCE_RADIUS = 5
"""An estimate's confidence is the probability within this many years of it."""
SHARP_MODE_PROBABILITY, EXACT_YEAR_BONUS = 0.2, 0.6
"""If any year has this probability, an exact year can earn this bonus beyond its reward."""
MIN_LOGIT = np.float32(-50)
"""The lower bound on a softmax's exponents. It avoids subnormal numbers, which are slow."""
MAX_FILTER_RADIUS = 40
"""The maximum radius, in years, of a convolution filter."""

SUMMARY_DTYPE = np.dtype(
    [("year", np.int64), ("low", np.int64), ("high", np.int64), ("confidence", np.float64)],
    align=True,
)
"""A selected year, its interval's inclusive bounds, and the probability near it."""

_MAX_TAP_COUNT = 2 * MAX_FILTER_RADIUS + 1
_PADDED_YEAR_COUNT = MAX_YEAR_COUNT + 2 * MAX_FILTER_RADIUS
_MIN_PROBABILITY = np.float32(1e-7)
_MIN_BLENDED_PROBABILITY = np.float32(1e-10)
_MIN_TAP = np.float32(1e-15)


@jit_no_alloc
def compute_covariates(
    word_counts: NDArray[np.int64],
    novelty_ratios: FloatArray,
    book_probabilities: FloatArray,
    knots: FloatArray,
    covariates: FloatArray,
) -> None:
    """Evaluate a linear spline basis at the logarithm of each text's effective length.

    Args:
        word_counts: Shape (texts,).
        novelty_ratios: Shape (texts,). The effective length is `word_count * novelty_ratio`.
        book_probabilities: Shape (texts,). Read only if `covariates` has 2 * knots columns.
        knots: Shape (knots,). Ascending lengths in words. A length outside them is clamped.
        covariates: Output, shape (texts, knots). With shape (texts, 2 * knots), the basis is
            multiplied by the probability of press, then by that of a book.
    """
    knot_count = len(knots)
    for text in range(len(covariates)):
        length, position = word_counts[text] * novelty_ratios[text], 0.0
        for knot in range(knot_count - 1):
            if length >= knots[knot + 1]:
                position += 1
            elif length > knots[knot]:
                position += np.log(length / knots[knot]) / np.log(knots[knot + 1] / knots[knot])
        for knot in range(knot_count):
            weight = 1 - abs(position - knot)
            covariates[text, knot] = weight if weight > 0 else 0
            if covariates.shape[1] > knot_count:
                book_column = knot_count + knot
                covariates[text, book_column] = covariates[text, knot] * book_probabilities[text]
                covariates[text, knot] -= covariates[text, book_column]


@jit_no_alloc
def combine_ngram_scores(
    scores: tuple[FloatArray, ...],
    covariates: FloatArray,
    weights: FloatArray,
    biases: FloatArray,
    logits: FloatArray,
) -> None:
    """Compute `covariates @ biases`, plus each scorer's scores times `covariates @ weights`.

    Args:
        scores: For each scorer, an array of shape (texts, years).
        covariates: Shape (texts, covariates).
        weights: Shape (covariates, scorers).
        biases: Shape (covariates, years).
        logits: Output, shape (texts, years).
    """
    for text in range(len(logits)):
        vecmat(covariates[text], biases[0], biases.shape[1], logits[text])
        for scorer in range(len(scores)):
            weight, scorer_logits = np.float32(0), scores[scorer]
            for covariate in range(len(weights)):
                weight += covariates[text, covariate] * weights[covariate, scorer]
            for year in range(logits.shape[1]):
                logits[text, year] += weight * scorer_logits[text, year]


@jit_no_alloc
def compute_scaled_logits(
    scores: FloatArray,
    covariates: FloatArray,
    inverse_temperature: FloatArray,
    mixture_logits: FloatArray,
    logits: FloatArray,
) -> None:
    """Compute the exponents of two softmaxes: over the years, and over the mixture's components.

    They share one array, so that one call of NumPy's vectorized `exp` serves both.

    Args:
        scores: Shape (texts, years).
        covariates: Shape (texts, covariates).
        inverse_temperature: Shape (covariates, 1).
        mixture_logits: Shape (covariates, components).
        logits: Output, shape (texts, years + components). No value is below `MIN_LOGIT`.
    """
    year_count = scores.shape[1]
    for text in range(len(scores)):
        text_logits, scale, max_score = logits[text], np.float32(0), vector_max(scores[text])
        for covariate in range(len(inverse_temperature)):
            scale += covariates[text, covariate] * inverse_temperature[covariate, 0]
        for year in range(year_count):
            logit = (scores[text, year] - max_score) * scale
            text_logits[year] = logit if logit > MIN_LOGIT else MIN_LOGIT
        for component in range(mixture_logits.shape[1]):
            logit = np.float32(0)
            for covariate in range(len(mixture_logits)):
                logit += covariates[text, covariate] * mixture_logits[covariate, component]
            text_logits[year_count + component] = logit if logit > MIN_LOGIT else MIN_LOGIT


@jit_inline
def _find_support(values: FloatArray, threshold: np.float32, margin: int) -> tuple[int, int]:
    """Return the start and the stop of the values above `threshold`, extended by `margin`.

    At an edge the range is still `2 * margin` long, since `vecmat` is slow on a short result.
    """
    first, last = np.int32(len(values) - 1), np.int32(0)
    for index in range(len(values)):
        is_above = values[index] > threshold
        first = min(first, np.int32(index if is_above else MAX_YEAR_COUNT))
        last = max(last, np.int32(index if is_above else 0))
    start, stop = min(first - margin, len(values) - 2 * margin), max(last + margin + 1, 2 * margin)
    return to_int64(max(start, 0)), to_int64(min(stop, len(values)))


@jit_inline
def _convolve_scaled(
    values: FloatArray, scale: np.float32, taps: FloatArray, start: int, result: FloatArray
) -> None:
    """Write `values * scale`, convolved with the symmetric `taps`, from index `start` on.

    `values` is padded with zeros. `result` may be shorter than the rest of it.
    """
    padded, radius = stack_array(np.float32, _PADDED_YEAR_COUNT), len(taps) // 2
    interior, right_padding = padded[radius:], padded[radius + len(values) :]
    for year in range(radius):
        padded[year] = right_padding[year] = 0
    for year in range(len(values)):
        # Small values are flushed to zero: subnormal products are 100 times slower.
        value = values[year] * scale
        interior[year] = value if value > _MIN_PROBABILITY else np.float32(0)
    vecmat(taps, padded[start:], to_int64(1), result)


@jit_no_alloc
def smooth_distributions(
    exponentials: FloatArray, filters: FloatArray, distributions: FloatArray
) -> None:
    """Mix each softmax's convolutions with `filters` and, as the last component, a uniform one.

    Args:
        exponentials: Shape (texts, years + filters + 1). `exp` of `compute_scaled_logits`' output.
        filters: Shape (filters, 2 * MAX_FILTER_RADIUS + 1).
        distributions: Output, shape (texts, years). Each row sums to 1.
    """
    year_count, filter_count = distributions.shape[1], len(filters)
    taps = stack_array(np.float32, _MAX_TAP_COUNT)
    for text in range(len(exponentials)):
        odds, weights = exponentials[text][:year_count], exponentials[text][year_count:]
        distribution = distributions[text]
        vecmat(weights[:filter_count], filters[0], len(taps), taps)
        # In a long span, most years are too far from any probable one to receive its mass.
        first_tap, _ = _find_support(taps, _MIN_TAP, to_int64(0))
        total = vector_sum(odds)
        start, stop = _find_support(odds, total * _MIN_PROBABILITY, MAX_FILTER_RADIUS - first_tap)
        for year in range(year_count):
            distribution[year] = 0
        used_taps = taps[first_tap : len(taps) - first_tap]
        _convolve_scaled(odds, np.float32(1) / total, used_taps, start, distribution[start:stop])
        uniform = weights[filter_count] / np.float32(year_count)
        scale = np.float32(1) / (vector_sum(distribution) + weights[filter_count])
        for year in range(year_count):
            distribution[year] = (distribution[year] + uniform) * scale


@jit_reduction
def _dot(left: FloatArray, right: FloatArray) -> np.float32:
    total = 0.0
    for index in range(len(left)):
        total += left[index] * right[index]
    return np.float32(total)


@jit_no_alloc
def select_texts_by_mass(
    distributions: FloatArray,
    start: int,
    weights: FloatArray,
    min_mass: float,
    text_indices: NDArray[np.int64],
) -> int:
    """List the texts whose weighted probability in an era is `min_mass` or more, and count them.

    Args:
        distributions: Shape (texts, years).
        start: The era's first year.
        weights: Shape (era years,).
        min_mass: The threshold.
        text_indices: Output, shape (texts,).
    """
    count = 0
    for text in range(len(distributions)):
        text_indices[count] = text
        count += to_int64(_dot(weights, distributions[text][start:]) >= min_mass)
    return count


@jit_no_alloc
def blend_distributions(
    text_indices: NDArray[np.int64],
    start: int,
    weights: FloatArray,
    conditionals: FloatArray,
    distributions: FloatArray,
) -> None:
    """Spread each text's probability in an era by `conditionals`, to the extent of `weights`.

    Args:
        text_indices: Shape (n,). The rows of `distributions` to update.
        start: The era's first year.
        weights: Shape (era years,). 0 keeps a year's probability, and 1 replaces it.
        conditionals: Shape (n, era years). Distributions over the era. Each value is overwritten
            with the factor on its year's probability, before the row is normalized.
        distributions: Updated, shape (texts, years). No value may be 0.
    """
    for row in range(len(text_indices)):
        distribution, factors = distributions[text_indices[row]], conditionals[row]
        era = distribution[start : start + len(weights)]
        mass = vector_sum(era)
        for year in range(len(era)):
            blended = era[year] + weights[year] * (mass * factors[year] - era[year])
            blended = blended if blended > _MIN_BLENDED_PROBABILITY else _MIN_BLENDED_PROBABILITY
            factors[year], era[year] = blended / era[year], blended
        scale = np.float32(1) / vector_sum(distribution)
        for year in range(len(distribution)):
            distribution[year] *= scale


@jit_no_alloc
def truncate_distributions(distributions: FloatArray, start: int, truncated: FloatArray) -> None:
    """Write `distributions[:, start : start + n]`, renormalized, to `truncated`.

    `distributions` has shape (texts, years), and `truncated` has shape (texts, n).
    """
    for text in range(len(truncated)):
        probabilities = distributions[text][start : start + truncated.shape[1]]
        total = vector_sum(probabilities)
        for year in range(len(probabilities)):
            truncated[text, year] = probabilities[year] / total


@jit_no_alloc
def summarize_distributions(
    distributions: FloatArray, rewards: FloatArray, prefers_mode: bool, summaries: RecordArray
) -> None:
    """Select the year of highest expected reward, and compute its interval and its confidence.

    The interval is the shortest that contains both the year and `RANGE_MASS` of the probability.

    Args:
        distributions: Shape (texts, years).
        rewards: Shape (2 * radius + 1,). The reward for each error from -radius to radius. With
            shape (0,), the years in `summaries` are inputs.
        prefers_mode: Whether an exact year earns `EXACT_YEAR_BONUS`.
        summaries: Output, shape (texts,), of `SUMMARY_DTYPE`.
    """
    year_count = distributions.shape[1]
    expected_rewards = stack_array(np.float32, MAX_YEAR_COUNT)
    cumulative = stack_array(np.float64, _PADDED_YEAR_COUNT)
    for text in range(len(summaries)):
        probabilities, summary, total = distributions[text], summaries[text], 0.0
        if len(rewards):
            # A year whose neighbors are all below this threshold earns less than the mode.
            max_probability = vector_max(probabilities)
            threshold = max_probability / (np.float32(2) * vector_sum(rewards))
            start, stop = _find_support(probabilities, threshold, MAX_FILTER_RADIUS)
            candidates = expected_rewards[: stop - start]
            _convolve_scaled(probabilities, np.float32(1), rewards, start, candidates)
            is_sharp = prefers_mode & (max_probability >= SHARP_MODE_PROBABILITY)
            for year in range(len(candidates) if is_sharp else 0):
                candidates[year] += EXACT_YEAR_BONUS * probabilities[start + year]
            summary["year"] = start + argmax(candidates)
        best_year, cumulative[0] = summary["year"], 0
        for year in range(year_count):
            total = cumulative[year + 1] = total + probabilities[year]
        start = max(best_year - CONFIDENCE_RADIUS, 0)
        stop = min(best_year + CONFIDENCE_RADIUS + 1, year_count)
        summary["confidence"] = (cumulative[stop] - cumulative[start]) / total
        summary["low"], summary["high"] = 0, year_count - 1
        high, best_width, best_mass = best_year, year_count, 0.0
        for low in range(best_year + 1):
            mass_below = cumulative[low]
            while high < year_count and cumulative[np.uint64(high + 1)] - mass_below < RANGE_MASS:
                high += 1
            if high == year_count:
                break
            width, mass = high - low, cumulative[np.uint64(high + 1)] - mass_below
            if (width < best_width) | (width == best_width) & (mass > best_mass):
                summary["low"], summary["high"], best_width, best_mass = low, high, width, mass
