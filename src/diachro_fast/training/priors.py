"""Prior embeddings of words, from the resource tables. The gating network learns their weight."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d
from scipy.special import expit

from diachro_fast.kernels.normalize import SYMBOL_PADDING
from diachro_fast.kernels.train import BASIS_DIM
from diachro_fast.model.batch import Batch
from diachro_fast.model.resources import Gazetteer, Lexicon, OfficeTerms, WordFrequencySeries
from diachro_fast.model.tables import find_row_ids
from diachro_fast.training.corpus import FloatArray
from diachro_fast.training.features import Vocabulary, build_curve_projection
from diachro_fast.training.resources import ResourceTables, WordCounts, decode_frequencies

type Years = NDArray[np.float64]

PRIOR_INPUTS = ("priors", "lexicon", "word_counts")
"""The names of the groups of priors. "priors" is the surnames and the rising words."""

_PUBLIC_CAREER_START_AGE = 28
_DEFAULT_LIFESPAN = 70
_PRIOR_STANDARD_DEVIATION = 0.4
_MAX_COEFFICIENT = 4
# The scale, in years, of the logistic curve by which a word enters or leaves use.
_ADOPTION_YEARS = 6
# Word counts are smoothed over this many periods, and shrunk by this many pseudo-occurrences.
_SMOOTHING_PERIODS, _PSEUDO_COUNT = 1.5, 3


class WordCurves(NamedTuple):
    """The `keys` of words, of the shape (n,), and their log ratios by year, in `curves`."""

    keys: NDArray[np.uint32]
    curves: FloatArray


def build_prior_features(
    tables: ResourceTables,
    lexicon: Lexicon,
    inputs: Collection[str],
    vocabulary: Vocabulary,
    years: Years,
) -> tuple[NDArray[np.float16], NDArray[np.bool_]]:
    """Return the sum of the prior embeddings of each feature.

    They encode the active years of the people with a given surname, the years in which a word is
    in use, and its frequency over time in external corpora.

    Args:
        tables: Must have "people". "entities", "letemps_rising_words" and "word_counts" are used
            if present.
        lexicon: The dated words. They must not have been derived from the training corpus.
        inputs: Which of `PRIOR_INPUTS` to use.
        vocabulary: A vocabulary of words.
        years: The year of each bin of the model's axis.

    Returns:
        The embeddings, of the shape (feature_count, BASIS_DIM), and a (feature_count, prior_count)
        mask of the features that have each prior.
    """
    priors = []
    if "priors" in inputs:
        priors.append(_compute_surname_curves(tables["people"], tables.get("entities"), years))
        if series := tables.get("letemps_rising_words"):
            priors.append(_compute_frequency_curves(series, years))
    if "lexicon" in inputs:
        priors.append(_compute_lexicon_curves(lexicon, vocabulary, years))
    if "word_counts" in inputs and (word_counts := tables.get("word_counts")):
        priors.append(_compute_count_curves(word_counts, years))
    projection = build_curve_projection(len(years))
    embeddings = np.zeros((len(vocabulary), BASIS_DIM), np.float16)
    has_prior = np.zeros((len(vocabulary), len(priors)), np.bool_)
    for prior_index, (keys, curves) in enumerate(priors):
        feature_ids, coefficients = find_row_ids(vocabulary.slots, keys), curves @ projection
        if len(feature_ids):
            scaled = coefficients * _PRIOR_STANDARD_DEVIATION / (coefficients.std() + 1e-3)
            embeddings[feature_ids] += np.clip(scaled, -_MAX_COEFFICIENT, _MAX_COEFFICIENT)
            has_prior[feature_ids, prior_index] = True
    embeddings[0], has_prior[0] = 0, False
    return embeddings, has_prior


def _compute_surname_curves(
    gazetteer: Gazetteer, office_terms: OfficeTerms | None, years: Years
) -> WordCurves:
    """Return the years in which each surname is active: "M. Poincaré" matches no full name."""
    indices = np.flatnonzero(gazetteer.is_french)
    offsets = gazetteer.names.offsets.astype(np.int64)
    codes = np.pad(gazetteer.names.codes, (0, SYMBOL_PADDING))
    keys = Batch(codes, offsets[indices], offsets[indices + 1]).hash_last_tokens()
    births, deaths = gazetteer.births[indices], gazetteer.deaths[indices]
    starts = births + _PUBLIC_CAREER_START_AGE
    ends = np.where(deaths > 0, deaths, births + _DEFAULT_LIFESPAN) + 2
    weights = np.full(len(keys), 0.7)
    if office_terms:
        keys = np.append(keys, office_terms.surnames)
        weights = np.append(weights, office_terms.prominence)
        starts, ends = np.append(starts, office_terms.starts), np.append(ends, office_terms.ends)
    keys, surname_indices = np.unique(keys, return_inverse=True)
    active_counts = np.zeros((len(keys), len(years)), np.float32)
    is_active = (starts[:, None] - 0.5 <= years) & (years <= ends[:, None] + 0.5)
    np.add.at(active_counts, surname_indices, is_active * weights[:, None].astype(np.float32))
    smoothed_counts = gaussian_filter1d(active_counts, 1.5, axis=1)
    log_ratios = np.log((smoothed_counts + 0.2) / (active_counts.mean(axis=1, keepdims=True) + 0.2))
    # A surname with many homonyms is less informative.
    return WordCurves(keys, log_ratios / np.sqrt(1 + active_counts.sum(axis=1, keepdims=True) / 50))


def _compute_frequency_curves(series: WordFrequencySeries, years: Years) -> WordCurves:
    """Return the log frequency of each rising word."""
    log_frequencies = np.log(decode_frequencies(series) + 10)
    return WordCurves(series.keys, _interpolate_periods(log_frequencies, series.years, years))


def _compute_lexicon_curves(lexicon: Lexicon, vocabulary: Vocabulary, years: Years) -> WordCurves:
    """Return a smooth step for each entry of `vocabulary`, as high as its evidence is reliable."""
    keys = lexicon.hash_entries() if len(lexicon) else np.zeros(0, np.uint32)
    indices = np.flatnonzero((find_row_ids(vocabulary.slots, keys) > 0) & (keys > 0))
    starts = lexicon.appears[indices, None]
    ends = np.where(lexicon.disappears, lexicon.disappears, np.inf)[indices, None]
    usage = expit(np.minimum(years - starts, ends - years).astype(np.float32) / _ADOPTION_YEARS)
    return WordCurves(keys[indices], usage * lexicon.get_weights()[indices, None])


def _compute_count_curves(word_counts: WordCounts, years: Years) -> WordCurves:
    """Return the log ratio of each word's count to its count at a constant frequency."""
    counts = gaussian_filter1d(word_counts.counts, _SMOOTHING_PERIODS, axis=1)
    totals = gaussian_filter1d(word_counts.totals, _SMOOTHING_PERIODS)
    expected_counts = counts.sum(axis=1, keepdims=True) * (totals / totals.sum())
    log_ratios = np.log((counts + _PSEUDO_COUNT) / (expected_counts + _PSEUDO_COUNT))
    return WordCurves(word_counts.keys, _interpolate_periods(log_ratios, word_counts.years, years))


def _interpolate_periods(
    values: NDArray[np.floating], first_years: NDArray[np.integer], years: Years
) -> FloatArray:
    """Map `values`, with a column for each five-year period of `first_years`, to `years`."""
    weights = [np.interp(years, first_years + 2, row) for row in np.eye(len(first_years))]
    return values.astype(np.float32) @ np.array(weights, np.float32)
