"""Accuracy and calibration of a model on texts of known year."""

import datetime
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from diachro_fast.errors import CorpusError
from diachro_fast.estimate import Estimate, deft_score
from diachro_fast.model.predict import Predictor
from diachro_fast.readers.corpus import DatedText

# `Estimate.confidence` is the probability of an absolute error of at most this many years.
_CONFIDENCE_TOLERANCE_YEARS = 5
_CONFIDENCE_BIN_COUNT = 10


@dataclass(frozen=True)
class Metrics:
    """Summary statistics of a set of estimates. The field names are the keys of `evaluate --json`.

    A declined text counts as a miss in `deft_score`, `exact_year` and `exact_decade`. The error
    and range statistics cover the dated texts only, and are None if there are none.

    Attributes:
        documents: The number of texts.
        dated: The number of texts that were given a year.
        deft_score: The mean DEFT score.
        mean_error: The mean absolute error, in years.
        median_error: The median absolute error, in years.
        exact_year: The fraction of texts whose estimate is the true year.
        exact_decade: The fraction of texts whose estimate is in the true decade.
        coverage: The fraction of 90% ranges that contain the true year.
        median_range_width: The median number of years in a 90% range.
        documents_with_day: The number of texts whose true day is known.
        exact_day: The fraction of those whose `day` is the true one, or None if there are none. A
            text that is given no day counts as a miss.
    """

    documents: int
    dated: int
    deft_score: float
    mean_error: float | None
    median_error: float | None
    exact_year: float
    exact_decade: float
    coverage: float | None
    median_range_width: float | None
    documents_with_day: int
    exact_day: float | None

    @classmethod
    def from_estimates(
        cls,
        estimates: Sequence[Estimate],
        true_years: Sequence[int],
        true_days: Sequence[datetime.date | None] = (),
    ) -> Self:
        """Compute the metrics of `estimates`, given each one's true year and, optionally, day."""
        text_count = len(estimates)
        day_hits = [
            estimate.day == true_day.isoformat()
            for estimate, true_day in zip(estimates, true_days, strict=bool(true_days))
            if true_day
        ]
        exact_day = sum(day_hits) / len(day_hits) if day_hits else None
        dated_rows = [
            (estimate.year, estimate.low, estimate.high, true_year)
            for estimate, true_year in zip(estimates, true_years, strict=True)
            if estimate.year is not None
        ]
        if not dated_rows:
            return cls(
                text_count, 0, 0.0, None, None, 0.0, 0.0, None, None, len(day_hits), exact_day
            )
        years, lows, highs, targets = np.array(dated_rows).T
        errors = np.abs(years - targets)
        return cls(
            documents=text_count,
            dated=len(dated_rows),
            deft_score=float(deft_score(errors).sum() / text_count),
            mean_error=float(errors.mean()),
            median_error=float(np.median(errors)),
            exact_year=float((errors == 0).sum() / text_count),
            exact_decade=float((years // 10 == targets // 10).sum() / text_count),
            coverage=float(((lows <= targets) & (targets <= highs)).mean()),
            median_range_width=float(np.median(highs - lows + 1)),
            documents_with_day=len(day_hits),
            exact_day=exact_day,
        )


@dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate_corpus`.

    Attributes:
        overall: The metrics of all texts.
        by_decade: The metrics of each decade of true years, by its first year, in ascending order.
        declined_counts: The number of texts that were given no year, by status.
        estimates: One estimate per text.
        true_years: One year per text.
    """

    overall: Metrics
    by_decade: dict[int, Metrics]
    declined_counts: dict[str, int]
    estimates: list[Estimate] = field(repr=False)
    true_years: list[int] = field(repr=False)

    def as_dict(self) -> dict[str, Any]:
        """Return the metrics as plain values, as `evaluate --json` prints them."""
        decades = [
            {"decade": decade} | asdict(metrics) for decade, metrics in self.by_decade.items()
        ]
        return asdict(self.overall) | {"declined": self.declined_counts, "by_decade": decades}


class ConfidenceBin(NamedTuple):
    """One point of a reliability diagram.

    Attributes:
        text_count: The number of estimates in the bin.
        mean_confidence: Their mean stated confidence.
        accuracy: The fraction of them that are within 5 years of the true year.
    """

    text_count: int
    mean_confidence: float
    accuracy: float


def evaluate_corpus(
    predictor: Predictor, corpus: Iterable[DatedText], thread_count: int = 1
) -> Evaluation:
    """Date each text of `corpus` on `thread_count` threads, and compare it with its true date.

    Raises:
        CorpusError: If `corpus` is empty.
    """
    true_years: list[int] = []
    true_days: list[datetime.date | None] = []

    def iter_texts() -> Iterator[str]:
        for sample in corpus:
            true_years.append(sample.year)
            true_days.append(sample.day)
            yield sample.text

    estimates = predictor.predict_many(iter_texts(), thread_count)
    if not estimates:
        raise CorpusError("the corpus has no text")
    indices_by_decade = defaultdict(list)
    for index, year in enumerate(true_years):
        indices_by_decade[year // 10 * 10].append(index)
    by_decade = {
        decade: Metrics.from_estimates(
            [estimates[index] for index in indices],
            [true_years[index] for index in indices],
            [true_days[index] for index in indices],
        )
        for decade, indices in sorted(indices_by_decade.items())
    }
    declined_counts = Counter(estimate.status for estimate in estimates if estimate.year is None)
    overall = Metrics.from_estimates(estimates, true_years, true_days)
    return Evaluation(overall, by_decade, dict(declined_counts), estimates, true_years)


def bin_by_confidence(
    confidences: NDArray[np.float64], errors: NDArray[np.float64]
) -> list[ConfidenceBin]:
    """Group estimates into ten equal-width bins of confidence, and return the non-empty bins.

    Args:
        confidences: The stated confidence of each estimate, shape (n,).
        errors: The signed error of each estimate in years, shape (n,).
    """
    is_accurate = np.abs(errors) <= _CONFIDENCE_TOLERANCE_YEARS
    bin_ids = np.minimum(confidences * _CONFIDENCE_BIN_COUNT, _CONFIDENCE_BIN_COUNT - 1).astype(int)
    masks = (bin_ids == bin_id for bin_id in np.unique(bin_ids))
    return [
        ConfidenceBin(
            int(mask.sum()), float(confidences[mask].mean()), float(is_accurate[mask].mean())
        )
        for mask in masks
    ]
