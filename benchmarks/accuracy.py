"""Measure a model's accuracy, ranges and probabilities on the dev sets, beside fastText's accuracy.

python benchmarks/accuracy.py [--plot FILE] [--no-peer]
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import chain, pairwise
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import numpy as np
from common import (
    ALL_DEV_SETS,
    DEV_SETS,
    DEV_SPAN,
    MODEL_SPAN,
    WORK_DIRECTORY,
    create_parser,
    load_dev_set,
    print_table_header,
    print_table_row,
    split_into_portions,
)
from harness.training_set import TrainingSet
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from peer import FastText

from diachro_fast import Dater, Estimate
from diachro_fast.estimate import deft_score
from diachro_fast.evaluation import Metrics
from diachro_fast.kernels.posterior import CONFIDENCE_RADIUS
from diachro_fast.readers.corpus import DatedText

WORD_COUNTS = (50, 150, 500, 1500)
MAX_PORTIONS_PER_PAGE = 20
MAX_BIN_COUNT = 8
MIN_TEXTS_PER_BIN = 30
MIN_TEXTS_PER_CELL = 10
PROBABILITY_EDGES = (0, 0.1, 0.3, 0.5, 0.7, 0.9, 1)
HIGH_PROBABILITY = 0.9
# An estimate with no message is confidently wrong above this confidence and this error in years.
WRONG_CONFIDENCE, WRONG_ERROR = 0.8, 10
# The sets of whole pages, issues and books, which keep their printed dates.
WHOLE_SETS = ("issues", "front-pages", "gallica-pages", "press-pages", "reviews", "title-pages")


class Outcome(NamedTuple):
    """A dev text, the model's estimate and, if the peer is measured, the peer's year."""

    record: DatedText
    estimate: Estimate
    peer_year: int | None = None


type OutcomeSets = dict[str, list[Outcome]]
type Forecasts = list[tuple[float, bool]]
"""Stated probabilities, each with whether its event occurred."""


def date_records(
    dater: Dater, records: list[DatedText], peer: FastText | None, span: tuple[int, int]
) -> list[Outcome]:
    """Date `records` with `dater` and, within `span`, with `peer`."""
    texts = [record.text for record in records]
    peer_years = peer.date(texts, span).tolist() if peer else [None] * len(texts)
    return list(map(Outcome, records, dater.date_many(texts), peer_years, strict=True))


def compute_metrics(outcomes: list[Outcome]) -> Metrics:
    """Return the model's metrics on `outcomes`."""
    records, estimates, _ = zip(*outcomes, strict=True)
    years, days = [record.year for record in records], [record.day for record in records]
    return Metrics.from_estimates(estimates, years, days)


def list_confidences(outcomes: Iterable[Outcome]) -> Forecasts:
    """Return the forecasts of `confidence`."""
    return [
        (estimate.confidence, abs(estimate.year - record.year) <= CONFIDENCE_RADIUS)
        for record, estimate, _ in outcomes
        if estimate.year and estimate.confidence is not None
    ]


def list_year_probabilities(outcomes: Iterable[Outcome]) -> Forecasts:
    """Return the forecasts of `year_probability`."""
    return [
        (estimate.year_probability, estimate.year == record.year)
        for record, estimate, _ in outcomes
        if estimate.year_probability is not None
    ]


def list_day_probabilities(outcomes: Iterable[Outcome]) -> Forecasts:
    """Return the forecasts of `day_probability`, for the texts whose true day is known."""
    return [
        (estimate.day_probability, estimate.day == record.day.isoformat())
        for record, estimate, _ in outcomes
        if record.day and estimate.day_probability is not None
    ]


def print_accuracy(title: str, outcome_sets: OutcomeSets) -> None:
    """Print the model's main metrics, and the peer's, on each of `outcome_sets`."""
    print_table_header(
        *(title, "texts", "DEFT score", "mean error", "exact year", "coverage", "width"),
        *("confidently wrong", "declined", "fastText: DEFT score", "mean error", "exact year"),
    )
    for name, outcomes in outcome_sets.items():
        metrics = compute_metrics(outcomes)
        print_table_row(
            name,
            f"{len(outcomes):,}",
            f"{metrics.deft_score:.3f}",
            _format_value(metrics.mean_error, ".1f"),
            f"{metrics.exact_year:.0%}",
            _format_value(metrics.coverage, ".1%"),
            _format_value(metrics.median_range_width, ".0f"),
            f"{mean(map(_is_confidently_wrong, outcomes)):.1%}",
            f"{1 - metrics.dated / metrics.documents:.1%}",
            *_format_peer_metrics(outcomes),
        )


def print_exact_dates(outcome_sets: OutcomeSets) -> None:
    """Print, for each set, how often the year and the day are exact, beside what was stated."""
    print_table_header(
        *("dev set", "exact year", "stated", f"right at {HIGH_PROBABILITY} or more", "given a day"),
        *("known days", "exact day", "stated", f"right at {HIGH_PROBABILITY} or more"),
    )
    for name, outcomes in outcome_sets.items():
        metrics = compute_metrics(outcomes)
        years, days = list_year_probabilities(outcomes), list_day_probabilities(outcomes)
        stated_days = sum(probability for probability, _ in days)
        print_table_row(
            name,
            f"{metrics.exact_year:.1%}",
            f"{sum(probability for probability, _ in years) / len(outcomes):.1%}",
            _format_hits([hit for probability, hit in years if probability >= HIGH_PROBABILITY]),
            f"{mean(outcome.estimate.day is not None for outcome in outcomes):.0%}",
            metrics.documents_with_day or "",
            _format_value(metrics.exact_day, ".1%"),
            f"{stated_days / metrics.documents_with_day:.1%}" if days else "",
            _format_hits([hit for probability, hit in days if probability >= HIGH_PROBABILITY]),
        )


def print_reliability(outcomes: list[Outcome]) -> None:
    """Print how often the year and the day of `outcomes` are exact, by stated probability."""
    print_table_header("probability", "year: stated", "exact", "day: stated", "exact")
    all_forecasts = list_year_probabilities(outcomes), list_day_probabilities(outcomes)
    for low, high in pairwise(PROBABILITY_EDGES):
        cells = []
        for forecasts in all_forecasts:
            selected = [
                pair for pair in forecasts if low <= pair[0] and (pair[0] < high or high == 1)
            ]
            stated = f"{mean(pair[0] for pair in selected):.0%}" if selected else ""
            cells += [stated, _format_hits([hit for _, hit in selected])]
        print_table_row(f"{low} to {high}", *cells)


def group_outcomes(outcomes: list[Outcome], get_key: Callable[[DatedText], str]) -> OutcomeSets:
    """Group `outcomes` by `get_key` of their records, in key order. Small groups are dropped."""
    groups = defaultdict(list)
    for outcome in outcomes:
        groups[get_key(outcome.record)].append(outcome)
    return {key: groups[key] for key in sorted(groups) if len(groups[key]) >= MIN_TEXTS_PER_CELL}


def report_lengths(dater: Dater, name: str, pages: list[Outcome], panel: Axes) -> None:
    """Print metrics by text length for the set `name`, and plot its confidence in `panel`."""
    print_table_header(
        f"{name}, in words", "texts", "DEFT score", "coverage", "width", "stated", "observed"
    )
    for word_count in (*WORD_COUNTS, None):
        outcomes = pages
        if word_count:
            portions = [
                DatedText(portion, page.year)
                for page, _, _ in pages
                for portion in split_into_portions(page.text, word_count)[:MAX_PORTIONS_PER_PAGE]
            ]
            outcomes = date_records(dater, portions, None, MODEL_SPAN)
        metrics, forecasts = compute_metrics(outcomes), list_confidences(outcomes)
        print_table_row(
            word_count or "whole",
            f"{len(outcomes):,}",
            f"{metrics.deft_score:.3f}",
            f"{metrics.coverage:.1%}",
            f"{metrics.median_range_width:.0f}",
            *(f"{value:.2f}" for value in np.mean(forecasts, axis=0)),
        )
        plot_forecasts(panel, forecasts, f"{word_count} words" if word_count else "whole pages")
    panel.set(title=f"confidence, {name}", ylabel=f"within {CONFIDENCE_RADIUS} years")


def plot_forecasts(panel: Axes, forecasts: Forecasts, label: str) -> None:
    """Add the reliability curve of `forecasts` to `panel`, in bins of equal size."""
    if bin_count := min(MAX_BIN_COUNT, len(forecasts) // MIN_TEXTS_PER_BIN):
        bins = np.array_split(np.array(sorted(forecasts, key=lambda pair: pair[0])), bin_count)
        panel.plot(*np.transpose([rows.mean(axis=0) for rows in bins]), "o-", label=label)


def report_calibration(dater: Dater, outcome_sets: OutcomeSets, plot_path: Path) -> None:
    """Print metrics by text length, and save reliability diagrams to `plot_path`."""
    figure = Figure(figsize=(9, 8), layout="constrained")
    *length_panels, year_panel, day_panel = figure.subplots(2, 2).flat
    for name, panel in zip(("press-pages", "gallica-pages"), length_panels, strict=True):
        report_lengths(dater, name, outcome_sets[name], panel)
    groups = {"pages, issues and books": WHOLE_SETS, "short articles": ("dailies",)}
    for label, names in groups.items():
        outcomes = [outcome for name in names for outcome in outcome_sets[name]]
        plot_forecasts(year_panel, list_year_probabilities(outcomes), label)
        plot_forecasts(day_panel, list_day_probabilities(outcomes), label)
    year_panel.set(title="year_probability", ylabel="exact year")
    day_panel.set(title="day_probability", ylabel="exact day")
    for panel in figure.axes:
        panel.plot([0, 1], [0, 1], color="lightgrey", zorder=0)
        panel.set_xlabel("stated")
    length_panels[0].legend()
    year_panel.legend()
    plot_path.parent.mkdir(exist_ok=True)
    figure.savefig(plot_path, dpi=100)
    print(f"\nStated against observed probabilities: {plot_path}")


def _is_confidently_wrong(outcome: Outcome) -> bool:
    record, estimate, _ = outcome
    if estimate.year is None or estimate.confidence is None or estimate.message:
        return False
    return estimate.confidence > WRONG_CONFIDENCE and abs(estimate.year - record.year) > WRONG_ERROR


def _format_peer_metrics(outcomes: list[Outcome]) -> tuple[str, str, str]:
    errors = np.abs([year - record.year for record, _, year in outcomes if year])
    if not len(errors):
        return "", "", ""
    return f"{deft_score(errors).mean():.3f}", f"{errors.mean():.1f}", f"{(errors == 0).mean():.0%}"


def _format_value(value: float | None, format_spec: str) -> str:
    return "" if value is None else format(value, format_spec)


def _format_hits(hits: list[bool]) -> str:
    return f"{mean(hits):.0%} of {len(hits):,}" if hits else ""


def _format_half_century(record: DatedText) -> str:
    first_year = record.year // 50 * 50
    return f"{first_year}-{min(first_year + 49, MODEL_SPAN[1])}"


def main() -> None:
    parser = create_parser(__doc__)
    default_plot_path = WORK_DIRECTORY / "confidence.png"
    parser.add_argument("--plot", type=Path, default=default_plot_path, metavar="FILE")
    parser.add_argument("--no-peer", action="store_true", help="omit fastText")
    options = parser.parse_args()
    peer = None
    if not options.no_peer:
        peer = FastText(
            TrainingSet.from_shared_directory(options.shared).ensure_peer_model(FastText)
        )
    dev_sets = {name: load_dev_set(options.shared, name) for name in ALL_DEV_SETS}
    dater, restricted = Dater.load(options.model), Dater.load(options.model, DEV_SPAN)

    print_accuracy(
        "with `--years {}:{}`".format(*DEV_SPAN),
        {name: date_records(restricted, dev_sets[name], peer, DEV_SPAN) for name in DEV_SETS},
    )
    outcome_sets = {
        name: date_records(dater, records, peer, MODEL_SPAN) for name, records in dev_sets.items()
    }
    print_accuracy("with no `--years`", outcome_sets)
    print_exact_dates(outcome_sets)
    outcomes = list(chain.from_iterable(outcome_sets.values()))
    print_reliability(outcomes)
    portions = [
        outcome for name in outcome_sets if name.endswith("-500") for outcome in outcome_sets[name]
    ]
    print_accuracy("`*-500`, by half century", group_outcomes(portions, _format_half_century))
    print_accuracy("`*-500`, by source", group_outcomes(portions, lambda row: row.source or ""))
    report_calibration(dater, outcome_sets, options.plot)


if __name__ == "__main__":
    main()
