"""The report of `explain`, and its forms for a terminal and as JSON."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from diachro_fast.audit.auditor import audit_document
from diachro_fast.audit.matching import CatalogueIndex
from diachro_fast.audit.verdicts import AuditResult
from diachro_fast.dater import Dater
from diachro_fast.estimate import Estimate
from diachro_fast.explain.result import Evidence, Explanation, PrintedDate
from diachro_fast.pipeline.records import Row
from diachro_fast.pipeline.writers import encode_json_lines, escape_unprintable
from diachro_fast.readers.document import Document
from diachro_fast.readers.periods import DateParseError
from diachro_fast.readers.precision import parse_stated_date
from diachro_fast.reports.calendars import (
    MIN_LABELED_PROBABILITY,
    CalendarMonth,
    build_calendar,
    format_day,
    render_terminal_month,
)
from diachro_fast.reports.plots import render_terminal_bars

if TYPE_CHECKING:
    from rich.table import Table

_MIN_PLOTTED_YEARS = 60
# Relative to the highest probability: a plot need not extend to the years below this.
_MIN_RELATIVE_PROBABILITY = 0.02

_MAX_SUPPORTING_ROWS, _MAX_OPPOSING_ROWS = 12, 3
_MIN_TERMINAL_PLOT_WIDTH, _MAX_TERMINAL_PLOT_WIDTH = 30, 96
_ARROW_AND_STYLE_BY_SIDE = {
    "earlier": ("< earlier", "dark_orange"),
    "later": ("later >", "dodger_blue1"),
    "neither": ("", ""),
}


class ExplanationReport(NamedTuple):
    """What `explain` shows.

    Attributes:
        row: The document's columns of `date`, with the catalogue's date if there is a catalogue.
        explanation: The explanation of its text.
        audit: Its columns of `audit`, or None if it has neither a catalogue nor a date of its own.
    """

    row: Row
    explanation: Explanation
    audit: AuditResult | None

    @classmethod
    def from_document(cls, document: Document, dater: Dater, index: CatalogueIndex | None) -> Self:
        """Explain `document`, and judge its date in the catalogue `index` or else its own."""
        explanation = dater.explain(document.text)
        row, audit = audit_document(document, explanation.estimate, dater.predictor, index)
        return cls(row, explanation, audit if index or row.catalogue_date else None)

    def build_calendar(self) -> list[CalendarMonth]:
        """Return the months of the likely days, and of the days that the records state."""
        labels = {}
        if self.audit:
            dates = {"manifest": self.audit.manifest_date, "catalogue": self.audit.catalogue_edtf}
            for label, date in dates.items():
                with suppress(DateParseError):
                    if (stated := parse_stated_date(date or "")) and stated.day:
                        labels[stated.day] = label
        return build_calendar(self.explanation.estimate, labels)


def encode_explanation_json(report: ExplanationReport) -> bytes:
    """Return the line that `explain --json` prints."""
    row, explanation, audit = report
    data = {"id": row.id, "path": row.path, "catalogue_date": row.catalogue_date}
    data |= explanation.as_dict() | {"message": row.message}
    return encode_json_lines([data | (audit._asdict() if audit else {})])


def format_headline(report: ExplanationReport) -> list[str]:
    """Return lines for a terminal: the document's name, its estimate, and any date or message."""
    row, audit, estimate = report.row, report.audit, report.explanation.estimate
    if estimate.year is None:
        result = f"Not dated ({estimate.status})"
    else:
        result = (
            f"{estimate.year}, 90% range {estimate.low}-{estimate.high}; "
            f"{estimate.confidence:.0%} within 5 years; {estimate.words:,} words"
        )
    lines = [row.id, result]
    if estimate.year is not None:
        lines.append(f"Exact year: {estimate.year_probability:.0%}")
    if estimate.day:
        lines.append(f"Day: {estimate.day}, {estimate.day_probability:.0%}")
    details = {"Catalogue": row.catalogue_date}
    if audit:
        details |= {
            "Manifest": audit.manifest_date,
            "Verdict": ": ".join(filter(None, (audit.verdict, audit.reason))),
            "Proposed": audit.proposal,
        }
    details["Note"] = row.message
    lines += (f"{label}: {value}" for label, value in details.items() if value)
    return list(map(escape_unprintable, lines))


def print_explanation(report: ExplanationReport) -> None:
    """Print the headline of `report`, then its distribution, calendar, dates and evidence."""
    # Imported on demand: --json and --html do not need it.
    from rich.console import Console

    explanation = report.explanation
    estimate = explanation.estimate
    console = Console(markup=False, emoji=False, highlight=False)
    for index, line in enumerate(format_headline(report)):
        console.print(line, style="bold" if index == 1 else None, soft_wrap=True)
    if estimate.year is None:
        return
    window = select_plot_window(estimate)
    chart = render_terminal_bars(
        estimate.years[window],
        estimate.distribution[window],
        width=min(max(console.width, _MIN_TERMINAL_PLOT_WIDTH), _MAX_TERMINAL_PLOT_WIDTH),
        threshold=_MIN_RELATIVE_PROBABILITY * float(estimate.distribution.max()),
        ascii_only=console.options.ascii_only,
    )
    console.print(f"\n{chart}", soft_wrap=True)
    for month in report.build_calendar()[:1]:
        console.print(f"\n{month.title}", style="bold")
        console.print("\n".join(render_terminal_month(month)), soft_wrap=True)
        console.print("\nLikely days", style="bold")
        for rank, (day, probability) in enumerate(estimate.list_likely_days()):
            if rank == 0 or probability >= MIN_LABELED_PROBABILITY:
                console.print(f"{probability:>7.0%}  {format_day(day)}")
    if explanation.dates:
        console.print("\nThe dates that decided", style="bold")
        console.print(_build_date_table(explanation.dates))
    supporting = [item for item in explanation.evidence if item.weight > 0][:_MAX_SUPPORTING_ROWS]
    opposing = [item for item in explanation.evidence if item.weight < 0][:_MAX_OPPOSING_ROWS]
    for heading, evidence in (("For", supporting), ("Against", opposing)):
        if evidence:
            console.print(f"\n{heading} {estimate.year}", style="bold")
            console.print(_build_evidence_table(evidence))


def select_plot_window(estimate: Estimate, extra_years: Sequence[int] = ()) -> slice:
    """Return a padded slice of the distribution that holds the likely years and `extra_years`."""
    assert estimate.low is not None and estimate.high is not None
    probabilities, start = estimate.distribution, estimate.years.start
    is_likely = probabilities > _MIN_RELATIVE_PROBABILITY * probabilities.max()
    likely_years = (np.flatnonzero(is_likely) + start).tolist()
    years = (estimate.low, estimate.high, *likely_years, *extra_years)
    first, last = min(years) - start, max(years) - start
    padding = max(5, (_MIN_PLOTTED_YEARS - last + first) // 2)
    return slice(max(first - padding, 0), last + 1 + padding)


def _build_date_table(dates: list[PrintedDate]) -> Table:
    from rich.table import Column, Table
    from rich.text import Text

    columns = Column(justify="right", width=6), Column(), Column(overflow="fold")
    table = Table(*columns, box=None, show_header=False)
    for date in dates:
        before, quote, after = map(escape_unprintable, (date.before, date.quote, date.after))
        context = Text.assemble((before, "dim"), (f"[{quote}]", "bold"), (after, "dim"))
        label = f"{date.kind}, page {date.page}" if date.page else date.kind
        table.add_row(f"{date.weight:+.2f}", label, context)
    return table


def _build_evidence_table(evidence: list[Evidence]) -> Table:
    from rich.table import Column, Table
    from rich.text import Text

    columns = Column(justify="right", width=6), Column(width=9), Column(overflow="fold")
    table = Table(*columns, box=None, show_header=False)
    for item in evidence:
        phrase = Text(escape_unprintable(str(item)))
        phrase.stylize("bold italic", 0, len(escape_unprintable(item.quote)))
        if item.count > 1:
            phrase.append(f" ({item.count:,} times)", "dim")
        table.add_row(f"{item.weight:+.2f}", Text(*_ARROW_AND_STYLE_BY_SIDE[item.side]), phrase)
    return table
