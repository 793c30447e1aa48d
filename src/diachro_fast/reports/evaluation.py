"""The report of `evaluate`: tables for a terminal, and an HTML page with plots."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from rich import box
from rich.console import Console
from rich.table import Table

from diachro_fast.evaluation import ConfidenceBin, Evaluation, Metrics, bin_by_confidence
from diachro_fast.model.predict import Predictor
from diachro_fast.readers.document import abbreviate_list
from diachro_fast.reports.html import render_template
from diachro_fast.reports.plots import HALF_WIDTH, Plot


class _MetricFormat(NamedTuple):
    label: str
    column_heading: str
    format_spec: str


type _Cells = dict[_MetricFormat, str]

# By field of `Metrics`, in display order.
_METRIC_FORMATS = {
    "documents": _MetricFormat("Documents", "texts", ",d"),
    "deft_score": _MetricFormat("DEFT score", "DEFT", ".3f"),
    "mean_error": _MetricFormat("Mean error, in years", "mean\nerror", ".1f"),
    "median_error": _MetricFormat("Median error, in years", "median\nerror", ".1f"),
    "exact_year": _MetricFormat("Exact year", "exact\nyear", ".1%"),
    "exact_decade": _MetricFormat("Exact decade", "exact\ndecade", ".1%"),
    "coverage": _MetricFormat("Coverage of the 90% ranges", "range\ncoverage", ".1%"),
    "median_range_width": _MetricFormat(
        "Median width of the ranges, in years", "range\nwidth", ".0f"
    ),
}
# Shown only for a corpus that has days.
_DAY_METRIC_FORMATS = {
    "documents_with_day": _MetricFormat("Documents of known day", "known\ndays", ",d"),
    "exact_day": _MetricFormat("Exact day", "exact\nday", ".1%"),
}
_create_plot = partial(Plot, width=HALF_WIDTH, height=320)


def print_evaluation(evaluation: Evaluation) -> None:
    """Print the overall metrics of `evaluation`, then a table by decade, on standard output."""
    overall, by_decade = _format_evaluation(evaluation)
    summary_table = Table("", "", box=None, show_header=False)
    for metric_format, value in overall.items():
        summary_table.add_row(metric_format.label, value)
    for status, count in evaluation.declined_counts.items():
        summary_table.add_row(f"Not dated, scoring 0: {status}", f"{count:,}")
    decade_table = Table("decade", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for metric_format in overall:
        decade_table.add_column(metric_format.column_heading, justify="right")
    for decade, cells in by_decade.items():
        decade_table.add_row(f"{decade}s", *cells.values())
    console = Console()
    console.print(summary_table)
    console.print(decade_table)


def render_evaluation_page(
    evaluation: Evaluation, predictor: Predictor, corpus_paths: Sequence[str]
) -> bytes:
    """Return the HTML page for the `evaluation` of `predictor`, titled by `corpus_paths`."""
    dated_rows = [
        (true_year, estimate.year, estimate.confidence)
        for estimate, true_year in zip(evaluation.estimates, evaluation.true_years, strict=True)
        if estimate.year is not None
    ]
    true_years, years, confidences = np.array(dated_rows, float).reshape(-1, 3).T
    confidence_bins = bin_by_confidence(confidences, years - true_years)
    overall, by_decade = _format_evaluation(evaluation)
    plots = {}
    if dated_rows:
        plots = {
            "years": _plot_years(true_years, years),
            "errors": _plot_errors(evaluation),
            "reliability": _plot_reliability(confidence_bins),
            "coverage": _plot_coverage(evaluation),
        }
    return render_template(
        "evaluation.html",
        title=abbreviate_list(list(corpus_paths)),
        method=predictor.model.method,
        years=predictor.years,
        overall=overall,
        by_decade=by_decade,
        declined_counts=evaluation.declined_counts,
        confidence_bins=confidence_bins,
        plots=plots,
    )


def _format_evaluation(evaluation: Evaluation) -> tuple[_Cells, dict[int, _Cells]]:
    """Return the formatted metrics of all texts, and those of each decade."""
    has_days = evaluation.overall.documents_with_day > 0
    formats = _METRIC_FORMATS | (_DAY_METRIC_FORMATS if has_days else {})

    def format_metrics(metrics: Metrics) -> _Cells:
        values = {metric_format: getattr(metrics, name) for name, metric_format in formats.items()}
        return {
            metric_format: "-" if value is None else format(value, metric_format.format_spec)
            for metric_format, value in values.items()
        }

    by_decade = {decade: format_metrics(row) for decade, row in evaluation.by_decade.items()}
    return format_metrics(evaluation.overall), by_decade


def _get_decade_series(evaluation: Evaluation, metric_name: str) -> NDArray[np.float64]:
    """Return the midpoint and the metric of each decade that has a dated text, shape (2, n)."""
    points = [
        (decade + 5, getattr(metrics, metric_name))
        for decade, metrics in evaluation.by_decade.items()
        if metrics.dated
    ]
    return np.array(points).T


def _plot_years(true_years: NDArray[np.float64], years: NDArray[np.float64]) -> Plot:
    span = (min(true_years.min(), years.min()) - 3, max(true_years.max(), years.max()) + 3)
    plot = _create_plot("Estimated against true years.", span, span, "true year", "estimate")
    return plot.add_dashed_line(span, span, "earlier").add_points(true_years, years)


def _plot_errors(evaluation: Evaluation) -> Plot:
    midpoints, means = _get_decade_series(evaluation, "mean_error")
    _, medians = _get_decade_series(evaluation, "median_error")
    plot = _create_plot(
        "The mean and the median error of each decade.",
        x_range=(midpoints[0] - 5, midpoints[-1] + 5),
        y_range=(0, 1.1 * max(means.max(), medians.max(), 1)),
        x_title="true year",
        y_title="error, in years",
    )
    return plot.add_bars(midpoints, means, 8, "muted").add_bars(midpoints, medians, 3.5)


def _plot_reliability(confidence_bins: list[ConfidenceBin]) -> Plot:
    counts, confidences, accuracies = map(np.array, zip(*confidence_bins, strict=True))
    percentages = 100 * confidences
    plot = _create_plot(
        "The share of estimates within 5 years, against their confidence.",
        x_range=(0, 100),
        y_range=(0, 1),
        x_title="confidence, in per cent",
        y_title="within 5 years",
        y_format=".0%",
    )
    plot.add_dashed_line((0, 100), (0, 1), "earlier").add_line(percentages, accuracies, "muted")
    return plot.add_points(percentages.repeat(counts), accuracies.repeat(counts))


def _plot_coverage(evaluation: Evaluation) -> Plot:
    midpoints, coverages = _get_decade_series(evaluation, "coverage")
    plot = _create_plot(
        "The share of each decade's 90% ranges that hold the true year.",
        x_range=(midpoints[0] - 5, midpoints[-1] + 5),
        y_range=(0, 1),
        x_title="true year",
        y_title="ranges that hold",
        y_format=".0%",
    )
    plot.add_bars(midpoints, coverages, 8, "muted")
    return plot.add_dashed_line(plot.x_range, (0.9, 0.9), "earlier")
