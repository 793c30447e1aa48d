"""A trained model, and the protocols of its scorers and its combiner."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from diachro_fast.kernels.linalg import MAX_YEAR_COUNT, FloatArray
from diachro_fast.model.batch import Batch, LocatedFeatures, Scores
from diachro_fast.model.calibration import Calibration
from diachro_fast.model.date_evidence import DateAttributor
from diachro_fast.model.dates import DateModel
from diachro_fast.model.experts import EraExpert
from diachro_fast.model.quality import QualityFilter


class Scorer(Protocol):
    """A source of evidence about a text's year: a dataclass listed in `persistence.SCHEMA`."""

    def score(self, batch: Batch) -> Scores:
        """Return scores that are higher for likelier years. No text affects another's scores."""

    def locate_features(self, batch: Batch) -> LocatedFeatures:
        """Return the features that `score` sums for a `batch` of one text, with their tokens."""


class SegmentScorer(Scorer, Protocol):
    """A scorer that also compares the segments of each text."""

    def find_mixed_periods(self, batch: Batch) -> list[tuple[int, Batch]]:
        """Return each text that may mix two periods: its index, and the periods as two texts."""


class Combiner(Protocol):
    """A rule that merges the scorers' scores: a dataclass listed in `persistence.SCHEMA`."""

    def combine_scores(self, scores: dict[str, Scores], covariates: FloatArray) -> Scores:
        """Return logits, up to a scale, from `scores` by scorer and the texts' `covariates`."""


@dataclass(eq=False)
class Model:
    """A trained method.

    Attributes:
        method: The name that `train --method` takes.
        first_year: The first year of the span.
        last_year: The last year of the span.
        scorers: The scorers, by name.
        combiner: Merges their scores.
        calibration: Maps the merged scores to probabilities.
        predicts_argmax: Whether the estimate is the year of highest score, as in the paper, and not
            the year of highest expected DEFT score.
        quality_filter: Rejects the texts that cannot be dated.
        segment_scorer: Detects the texts that mix two periods.
        tables: The resources that it was trained with, by name.
        metadata: What it was trained on, and how.
        format_version: The version of the stored format. Training sets the latest.
        experts: Refine the posterior within the eras that have little training text, by name.
        date_model: Updates the posterior with the printed dates, and dates the day.

    Raises:
        ValueError: If the span exceeds `MAX_YEAR_COUNT` years, or an expert's era exceeds it.
    """

    method: str
    first_year: int
    last_year: int
    scorers: dict[str, Scorer]
    combiner: Combiner
    calibration: Calibration
    predicts_argmax: bool = False
    quality_filter: QualityFilter | None = None
    segment_scorer: SegmentScorer | None = None
    tables: dict[str, Any] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)
    format_version: int = field(default=1, kw_only=True)
    experts: dict[str, EraExpert] = field(default_factory=dict, kw_only=True)
    date_model: DateModel | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if len(self.years) > MAX_YEAR_COUNT:
            raise ValueError(
                f"first_year={self.first_year} and last_year={self.last_year} "
                f"span over {MAX_YEAR_COUNT} years"
            )
        for name, expert in self.experts.items():
            if not 0 <= expert.start < expert.columns.stop <= len(self.years):
                raise ValueError(f"expert {name} has {expert.columns}, outside {self.years}")

    @property
    def years(self) -> range:
        """The span."""
        return range(self.first_year, self.last_year + 1)

    def get_explained_scorers(self) -> dict[str, Scorer]:
        """Return `scorers` and, with a `date_model`, what it adds to the score, as "dates"."""
        if not self.date_model:
            return self.scorers
        attributor = DateAttributor(self.date_model, self.years, self.compute_posterior)
        return self.scorers | {"dates": attributor}

    def compute_posterior(self, batch: Batch) -> tuple[Scores, FloatArray]:
        """Return the combined scores of `batch` and its distributions, each (texts, years)."""
        covariates = self.calibration.compute_covariates(batch)
        scores, distributions = self.compute_main_posterior(batch, covariates)
        for expert in self.experts.values():
            expert.refine_posterior(batch, covariates, scores, distributions)
        return scores, distributions

    def compute_main_posterior(
        self, batch: Batch, covariates: FloatArray
    ) -> tuple[Scores, FloatArray]:
        """Return what `compute_posterior` would without `experts`, given the `covariates`."""
        scores = {name: scorer.score(batch) for name, scorer in self.scorers.items()}
        combined = self.combiner.combine_scores(scores, covariates)
        return combined, self.calibration.compute_probabilities(combined, covariates)
