"""A model's score as a sum: a contribution for each word, name or date, and a few named terms.

The contributions are the scorers' own features, summed by unit instead of by text. Each term is
computed from them, never as the remainder of the score, so that the sum is a real check.
"""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from diachro_fast.explain.result import Curve
from diachro_fast.kernels.linalg import FloatArray
from diachro_fast.model.base import Combiner, Model
from diachro_fast.model.batch import Batch, Indices, LocatedFeatures, Mention
from diachro_fast.model.fused import LinearEnsemble
from diachro_fast.model.paper import (
    RegressionCombiner,
    WeightedCombiner,
    multiply_scores,
    to_logits,
)


class Occurrences(NamedTuple):
    """Occurrences of units, in text order. Each is `units[i]` in tokens `starts[i]:stops[i]`."""

    units: Indices
    starts: Indices
    stops: Indices


class AttributionUnits:
    """What a text's score is attributed to: its entities, then each distinct word outside them.

    Args:
        batch: A batch of one text.
        mentions: The entities that the scorers recognize in it. Duplicates are ignored.

    Attributes:
        entities: The entities of the first units, by unit index.
        count: The number of units.
        token_units: Each token's unit. Where mentions overlap, the longest has the tokens.
        occurrences: All the mentions, and each token outside them.
        occurrence_counts: Each unit's number of occurrences.
    """

    def __init__(self, batch: Batch, mentions: Iterable[Mention]) -> None:
        mentions = list(dict.fromkeys(mentions))
        self.entities = list(dict.fromkeys(mention.entity for mention in mentions))
        self._unit_by_entity = {entity: unit for unit, entity in enumerate(self.entities)}
        distinct_hashes, word_indices = np.unique(batch.tokens.hashes, return_inverse=True)
        self.count = len(self.entities) + len(distinct_hashes)
        self.token_units: Indices = word_indices + len(self.entities)

        mentions.sort(key=lambda mention: mention.stop - mention.start)
        spans = [(self._unit_by_entity[entity], start, stop) for entity, start, stop in mentions]
        for unit, start, stop in spans:
            self.token_units[start:stop] = unit
        word_tokens = np.flatnonzero(self.token_units >= len(self.entities))
        units, starts, stops = np.hstack(
            [
                np.array(spans, np.int64).reshape(-1, 3).T,
                [self.token_units[word_tokens], word_tokens, word_tokens + 1],
            ]
        )
        order = np.lexsort((-stops, starts))
        self.occurrences = Occurrences(units[order], starts[order], stops[order])
        self.occurrence_counts = np.bincount(units, minlength=self.count)

    def get_entity(self, unit: int) -> Hashable | None:
        """Return the entity of `unit`, or None if it is a word."""
        return self.entities[unit] if unit < len(self.entities) else None

    def assign_features(self, features: LocatedFeatures) -> Indices:
        """Return the unit of each of `features`: that of its entity, or else of its token."""
        units = self.token_units[features.token_indices]
        for index, entity in features.entities.items():
            units[index] = self._unit_by_entity[entity]
        return units


class Attribution(NamedTuple):
    """One scorer's `contributions`, of shape (units, years). See also `LocatedFeatures`."""

    contributions: FloatArray
    bias: Curve | float
    inverse_link: Callable[[Curve], Curve] | None

    def compute_total(self) -> Curve:
        """Return the bias plus all the contributions."""
        return self.bias + self.contributions.sum(axis=0, dtype=np.float64)

    def compute_score(self) -> Curve:
        """Return the scorer's score for the text."""
        return (
            self.inverse_link(self.compute_total()) if self.inverse_link else self.compute_total()
        )


class ScoreDecomposition(NamedTuple):
    """A text's combined score, as the sum of `contributions` and `terms`.

    Attributes:
        units: What the contributions belong to.
        attributions: By scorer.
        gains: By scorer, the multiplier on its contributions.
        contributions: Shape (units, years). The scorers' contributions, times their gains.
        terms: By name, the steps of the combiner that are not sums over units.
    """

    units: AttributionUnits
    attributions: dict[str, Attribution]
    gains: dict[str, float]
    contributions: FloatArray
    terms: dict[str, Curve]


def decompose_score(model: Model, batch: Batch, year: int) -> ScoreDecomposition:
    """Decompose `model`'s score for a `batch` of one text, whose estimate is `year`."""
    scorers = model.get_explained_scorers()
    features = {name: scorer.locate_features(batch) for name, scorer in scorers.items()}
    mentions = (mention for located in features.values() for mention in located.mentions)
    units = AttributionUnits(batch, mentions)
    attributions = {
        name: Attribution(
            located.sum_by_group(units.assign_features(located), units.count),
            located.bias,
            located.inverse_link,
        )
        for name, located in features.items()
    }
    if isinstance(model.combiner, LinearEnsemble):
        covariates = model.calibration.compute_covariates(batch)
        gains, terms = _decompose_ensemble(model.combiner, attributions, covariates)
    else:
        gains, terms = _linearize_combiner(model.combiner, attributions, year - model.first_year)
    contributions = np.zeros((units.count, len(model.years)), np.float32)
    for name, attribution in attributions.items():
        contributions += gains[name] * attribution.contributions
    if model.experts:
        terms |= _add_expert_contributions(model, batch, units, contributions)
    return ScoreDecomposition(units, attributions, gains, contributions, terms)


def _add_expert_contributions(
    model: Model, batch: Batch, units: AttributionUnits, contributions: FloatArray
) -> dict[str, Curve]:
    """Add the n-grams of each expert that reads the text to `contributions`, in place.

    Returns:
        The term "era", if an expert reads the text: the effect of its calibration, and of keeping
        the probability of its era.
    """
    covariates = model.calibration.compute_covariates(batch)
    scores, distributions = model.compute_main_posterior(batch, covariates)
    terms: dict[str, Curve] = {}
    for expert in model.experts.values():
        log_ratios = expert.refine_posterior(batch, covariates, scores, distributions)
        if log_ratios is None:
            continue
        term = terms.setdefault("era", np.zeros(len(model.years)))[expert.columns]
        term += log_ratios[0]
        weights, scale = _compute_ensemble_weights(expert.ensemble, covariates)
        for name, scorer in expert.scorers.items():
            gains, located = scale * weights[name] * expert.weights, scorer.locate_features(batch)
            sums = located.sum_by_group(units.assign_features(located), units.count)
            contributions[:, expert.columns] += gains * sums
            term -= gains * scorer.score(batch)[0]
    return terms


def _compute_ensemble_weights(
    ensemble: LinearEnsemble, covariates: FloatArray
) -> tuple[dict[str, float], float]:
    """Return one text's weight for each n-gram scorer, and its inverse temperature."""
    weights = (covariates[0] @ ensemble.weights).tolist()
    scale = float((covariates[0] @ ensemble.calibration.inverse_temperature)[0])
    return dict(zip(ensemble.ngram_scorers, weights, strict=True)), scale


def _decompose_ensemble(
    ensemble: LinearEnsemble, attributions: dict[str, Attribution], covariates: FloatArray
) -> tuple[dict[str, float], dict[str, Curve]]:
    """Return the gains and the terms of the default method."""
    calibration, names = ensemble.calibration, ensemble.ngram_scorers
    weights, scale = _compute_ensemble_weights(ensemble, covariates)
    bias = (covariates[0] @ ensemble.biases).astype(np.float64)
    logits = bias + sum(weights[name] * attributions[name].compute_score() for name in names)
    smoothed = calibration.compute_probabilities(logits[None].astype(np.float32), covariates)[0]
    gains = dict.fromkeys(attributions, 1.0) | {name: scale * weights[name] for name in names}
    return gains, {"bias": scale * bias, "blur": np.log(smoothed) - scale * logits}


def _linearize_combiner(
    combiner: Combiner, attributions: dict[str, Attribution], year_index: int
) -> tuple[dict[str, float], dict[str, Curve]]:
    """Return the gains and the terms of one of the paper's combiners, which are not sums.

    A scorer's gain is the derivative of the combination's logarithm, at `year_index`.
    """
    scores = {name: attribution.compute_score()[None] for name, attribution in attributions.items()}
    term_name, combined, gradients = _differentiate_combiner(combiner, scores)
    gains, bias, linear_part = {}, np.zeros(combined.shape[1]), np.zeros(combined.shape[1])
    for name, attribution in attributions.items():
        gradient = gradients[name] * scores[name] if attribution.inverse_link else gradients[name]
        gains[name] = float((gradient / combined)[0, year_index])
        bias += gains[name] * attribution.bias
        linear_part += gains[name] * attribution.compute_total()
    log_scores, logits = np.log(combined[0]), to_logits(combined)[0]
    return gains, {"bias": bias, term_name: log_scores - linear_part, "floor": logits - log_scores}


def _differentiate_combiner(
    combiner: Combiner, scores: dict[str, Any]
) -> tuple[str, Curve, dict[str, Curve]]:
    """Return the combination's name, its value, and its derivative by each scorer's score."""

    def differentiate_product(product: Curve) -> dict[str, Curve]:
        # A scorer with no evidence gives 0 throughout, which `multiply_scores` clips.
        return {
            name: product / multiply_scores([factor]) * (factor > 0)
            for name, factor in scores.items()
        }

    regression = combiner.regression if isinstance(combiner, WeightedCombiner) else combiner
    if not isinstance(regression, RegressionCombiner):
        product = multiply_scores(scores.values())
        return "multiplication", product, differentiate_product(product)
    chronology, similarity = regression.compute_factors(scores)
    if isinstance(combiner, WeightedCombiner):
        product = (1 - combiner.beta) * similarity
        chronology_gradient = np.full_like(chronology, combiner.beta)
        term_name, combined = "weighting", product + chronology_gradient * chronology
    else:
        product, chronology_gradient = chronology * similarity, similarity
        term_name, combined = "regression", product
    gradients = differentiate_product(product)
    for name, coefficient in regression.coefficients.items():
        gradients[name] = coefficient * chronology_gradient
    return term_name, combined, gradients
