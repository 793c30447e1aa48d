"""The HTML page of `explain`."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from diachro_fast.estimate import Estimate
from diachro_fast.explain.result import Curve, Explanation, Highlight, Section
from diachro_fast.readers.document import PAGE_BREAK
from diachro_fast.readers.periods import DateParseError, parse_period
from diachro_fast.reports.calendars import MIN_LABELED_PROBABILITY, WEEKDAY_NAMES, format_day
from diachro_fast.reports.explanation import ExplanationReport, select_plot_window
from diachro_fast.reports.html import render_template
from diachro_fast.reports.plots import HALF_WIDTH, Plot

_TITLE_AND_CAPTION_BY_SCORER = {
    "grams": ("Spelling", "Runs of five characters"),
    "words": ("Vocabulary", "Words and pairs of words"),
    "people": ("People", "The births and deaths of those named"),
    "dates": ("Printed dates", "Years, and weekdays that fit a year"),
    "cosine": ("Cosine", "Likeness to each year's profile"),
    "svm": ("SVMs", "Each year's odds against the best one's"),
    "births": ("Births", "The births of those named"),
    "neologisms": ("Neologisms", "Words that came into use"),
    "archaisms": ("Archaisms", "Words that fell out of use"),
    "reforms": ("Spelling reforms", "Spellings dropped by 1828 and 1891"),
}
# The quantiles of |lean| at which a highlight's intensity rises to 1 and to 2.
_INTENSITY_QUANTILES = (0.55, 0.88)
# In the pixels of a high-density screen. A bar of less than one pixel is not drawn.
_MAX_BAR_HEIGHT = 400
# In a longer text, only the first section is expanded when the page opens.
_MAX_EXPANDED_WORDS = 12_000


class _TextSpan(NamedTuple):
    text: str
    highlight: Highlight | None = None
    intensity: int = 0


class _TextBlock(NamedTuple):
    """A section of the text or, if `section` is None, all of it."""

    label: str
    section: Section | None
    spans: list[_TextSpan]


def render_explanation_page(report: ExplanationReport) -> bytes:
    """Return the HTML page of `report`."""
    row, explanation, audit = report
    estimate = explanation.estimate
    is_dated = estimate.year is not None
    catalogue_years = _get_catalogue_years(row.catalogue_date, estimate.years)
    return render_template(
        "explanation.html",
        row=row,
        estimate=estimate,
        message=row.message,
        audit=audit,
        dates=explanation.dates,
        months=report.build_calendar(),
        format_day=format_day,
        weekday_names=WEEKDAY_NAMES,
        min_labeled_probability=MIN_LABELED_PROBABILITY,
        method=explanation.method,
        distribution_plot=_plot_distribution(estimate, catalogue_years) if is_dated else None,
        catalogue_years=catalogue_years,
        evidence=explanation.evidence,
        max_weight=max((abs(item.weight) for item in explanation.evidence), default=1),
        scorers=[
            (
                *_TITLE_AND_CAPTION_BY_SCORER.get(name, (name, "")),
                _plot_score(name, curve, estimate),
            )
            for name, curve in explanation.scorers.items()
        ],
        section_plot=_plot_sections(explanation),
        text_blocks=list(_iter_text_blocks(explanation)),
        is_expanded=estimate.words <= _MAX_EXPANDED_WORDS,
    )


def _get_catalogue_years(catalogue_date: str | None, years: range) -> list[int]:
    """Return the endpoints of `catalogue_date` that are in `years`."""
    with suppress(DateParseError):
        if period := parse_period(catalogue_date or ""):
            return [year for year in sorted({period.first, period.last}) if year in years]
    return []


def _plot_distribution(estimate: Estimate, catalogue_years: list[int]) -> Plot:
    window = select_plot_window(estimate, catalogue_years)
    years, probabilities = np.array(estimate.years[window]), estimate.distribution[window]
    peak = float(probabilities.max())
    plot = Plot(
        f"The probability of each year. It is 90% for {estimate.low} to {estimate.high}.",
        x_range=(years[0] - 0.5, years[-1] + 0.5),
        y_range=(0, 1.12 * peak),
        y_format=".0%" if peak > 0.04 else ".1%",
        height=200,
    )
    is_inside = (years >= estimate.low) & (years <= estimate.high)
    is_outside = ~is_inside & (probabilities > peak / _MAX_BAR_HEIGHT)
    plot.add_bars(years[is_outside], probabilities[is_outside], 0.82, "muted")
    plot.add_bars(years[is_inside], probabilities[is_inside], 0.82)
    for year in catalogue_years:
        plot.add_dashed_line([year, year], plot.y_range, "earlier")
    return plot


def _plot_score(scorer_name: str, curve: Curve, estimate: Estimate) -> Plot | None:
    """Plot one scorer's score by year, or return None if it is constant."""
    padding = float(np.ptp(curve)) / 20
    if not padding:
        return None
    years = np.array(estimate.years)
    plot = Plot(
        f"The score that {scorer_name} gives each year. It is highest in {years[curve.argmax()]}.",
        x_range=(years[0], years[-1]),
        y_range=(curve.min() - padding, curve.max() + padding),
        width=HALF_WIDTH,
        height=140,
    )
    return plot.add_dashed_line(np.full(2, estimate.year), plot.y_range).add_line(years, curve)


def _plot_sections(explanation: Explanation) -> Plot | None:
    """Plot each section's estimate against its position, or return None if none is dated."""
    sections, document_year = explanation.sections, explanation.estimate.year
    rows = [
        (
            *_get_section_extent(section, len(explanation.text)),
            section.estimate.year,
            section.estimate.low,
            section.estimate.high,
        )
        for section in sections
        if section.estimate.year is not None
    ]
    if not rows or document_year is None:
        return None
    starts, stops, years, lows, highs = np.array(rows, float).T
    page_count = sections[-1].last_page
    plot = Plot(
        "The estimate and its 90% range, for each part of the document.",
        x_range=(0.5, page_count + 0.5) if page_count else (0, 100),
        y_range=(min(lows.min(), document_year) - 3, max(highs.max(), document_year) + 3),
        x_title="page" if page_count else "per cent of the text",
        height=240,
    )
    # One band with zero height between the sections renders much faster than one band each.
    plot.add_band(
        np.column_stack([starts, starts, stops, stops]).ravel(),
        np.column_stack([years, lows - 0.5, lows - 0.5, years]).ravel(),
        np.column_stack([years, highs + 0.5, highs + 0.5, years]).ravel(),
    )
    plot.add_dashed_line(plot.x_range, (document_year, document_year), "primary")
    return plot.add_points((starts + stops) / 2, years)


def _get_section_extent(section: Section, text_length: int) -> tuple[float, float]:
    """Return the start and end of `section` in pages or, without pages, in per cent of the text."""
    if section.first_page and section.last_page:
        return section.first_page - 0.5, section.last_page + 0.5
    return 100 * section.start / text_length, 100 * section.stop / text_length


def _iter_text_blocks(explanation: Explanation) -> Iterator[_TextBlock]:
    text, highlights = explanation.text.replace(PAGE_BREAK, "\n"), explanation.highlights
    magnitudes = [abs(highlight.lean) for highlight in highlights]
    thresholds = np.quantile(magnitudes or [0], _INTENSITY_QUANTILES)
    highlight_starts = [highlight.start for highlight in highlights]
    sections: Sequence[Section | None] = [*explanation.sections] or [None]
    for section in sections:
        offset, stop = (section.start, section.stop) if section else (0, len(text))
        spans = []
        for highlight in highlights[slice(*np.searchsorted(highlight_starts, (offset, stop)))]:
            is_neutral = highlight.side == "neither"
            intensity = 1 if is_neutral else int((abs(highlight.lean) >= thresholds).sum())
            highlighted_text = text[highlight.start : min(highlight.stop, stop)]
            spans.append(_TextSpan(text[offset : highlight.start]))
            spans.append(_TextSpan(highlighted_text, highlight, intensity))
            offset = highlight.stop
        spans.append(_TextSpan(text[offset:stop]))
        yield _TextBlock(
            _format_section_label(section, len(text)) if section else "", section, spans
        )


def _format_section_label(section: Section, text_length: int) -> str:
    if section.first_page is None:
        return "{:.0f}–{:.0f}% of the text".format(*_get_section_extent(section, text_length))
    if section.first_page == section.last_page:
        return f"Page {section.first_page}"
    return f"Pages {section.first_page}–{section.last_page}"
