"""Experts for the eras of a long span that have little training text.

The main embeddings spend their few coefficients where the text is, and only place other texts in
their era. An expert has its own embeddings and calibration for one such era. It reads only the
texts that may belong there, so most texts cost no more than with a short span.
"""

from dataclasses import dataclass

import numpy as np

from diachro_fast.kernels.linalg import FloatArray
from diachro_fast.kernels.posterior import blend_distributions, select_texts_by_mass
from diachro_fast.model.batch import Batch, Indices, Scores
from diachro_fast.model.fused import EmbeddingScorer, LinearEnsemble

MAIN_SCORER = "main"
"""The name under which an expert's ensemble receives the main model's scores."""
MIN_ERA_PROBABILITY = 0.1
"""An expert reads a text if the main model gives its era this probability."""


@dataclass(eq=False)
class EraExpert:
    """Redistributes the probability that the main model gives to an era.

    Attributes:
        start: The index of the era's first year in the model's span.
        weights: Shape (era years,). The expert's part in each year's probability, from 0 to 1. It
            falls to 0 towards the main model's years, where the expert's mass accumulates.
        scorers: The n-gram scorers of the era, by name.
        ensemble: Maps their scores and `MAIN_SCORER` to a distribution over the era.
    """

    start: int
    weights: FloatArray
    scorers: dict[str, EmbeddingScorer]
    ensemble: LinearEnsemble

    @property
    def columns(self) -> slice:
        """The era, as indices into the model's span."""
        return slice(self.start, self.start + len(self.weights))

    def refine_posterior(
        self, batch: Batch, covariates: FloatArray, scores: Scores, distributions: FloatArray
    ) -> Scores | None:
        """Update the `scores` and `distributions` of the texts of the era, in place.

        Args:
            batch: The texts.
            covariates: Shape (texts, covariates).
            scores: Shape (texts, years). The main model's combined scores.
            distributions: Shape (texts, years). The main model's probabilities.

        Returns:
            What was added to the era's scores, with a row for each text that the expert read, or
            None if it read none.
        """
        indices = select_era_texts(distributions, self.start, self.weights)
        if not len(indices):
            return None
        texts = batch if len(indices) == batch.count else batch.take(indices)
        era_scores = {name: scorer.score(texts) for name, scorer in self.scorers.items()}
        era_scores[MAIN_SCORER] = scores[indices, self.columns]
        log_ratios = self.update_distributions(
            era_scores, covariates[indices], indices, distributions
        )
        scores[indices, self.columns] += log_ratios
        return log_ratios

    def update_distributions(
        self,
        era_scores: dict[str, Scores],
        covariates: FloatArray,
        text_indices: Indices,
        distributions: FloatArray,
    ) -> Scores:
        """Blend the expert into `distributions[text_indices]`, and return the log ratios.

        `era_scores`, by scorer, and `covariates` have one row for each of `text_indices`.
        """
        logits = self.ensemble.weigh_ngram_scores(era_scores, covariates)
        ratios = self.ensemble.calibration.compute_probabilities(logits, covariates)
        blend_distributions(text_indices, self.start, self.weights, ratios, distributions)
        return np.log(ratios, ratios)


def select_era_texts(distributions: FloatArray, start: int, weights: FloatArray) -> Indices:
    """Return the rows of `distributions` that an `EraExpert` with `start` and `weights` reads."""
    indices = np.empty(len(distributions), np.int64)
    count = select_texts_by_mass(distributions, start, weights, MIN_ERA_PROBABILITY, indices)
    return indices[:count]
