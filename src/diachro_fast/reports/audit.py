"""The reports of `audit`: a summary for a terminal, and an HTML page that explains the suspects."""

import sys
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from diachro_fast.audit.auditor import widen_predictor
from diachro_fast.audit.plausibility import DOUBTFUL_THRESHOLD, IMPLAUSIBLE_THRESHOLD
from diachro_fast.audit.store import AuditStore, Suspect, YearPair
from diachro_fast.audit.verdicts import Verdict
from diachro_fast.files import STANDARD_STREAM
from diachro_fast.pipeline.writers import escape_unprintable
from diachro_fast.readers.document import abbreviate_list
from diachro_fast.reports.html import render_template
from diachro_fast.reports.plots import HALF_WIDTH, Color, Plot

if TYPE_CHECKING:
    from diachro_fast.explain.explainer import TopEvidence
    from diachro_fast.model.predict import Predictor

MAX_LISTED_ROWS = 100
"""The number of documents in each list of the page."""
# On a terminal or a page.
_MAX_LISTED_UNMATCHED = 20
_EVIDENCE_PER_SUSPECT = 4
_PLOT_MARGIN_YEARS = 4
_MAX_PLOTTED_POINTS = 200_000


class _VerdictText(NamedTuple):
    label: str
    description: str


_VERDICT_TEXTS = {
    Verdict.IMPLAUSIBLE: _VerdictText("Implausible", "the text all but rules it out"),
    Verdict.DOUBTFUL: _VerdictText("Doubtful", "the text speaks against it"),
    Verdict.PLAUSIBLE: _VerdictText("Plausible", "the text allows it"),
    Verdict.BEYOND_SPAN: _VerdictText("Beyond the span", "the model cannot judge it"),
    Verdict.UNDATED: _VerdictText("Undated", "a date is proposed"),
    Verdict.UNREAD_DATE: _VerdictText("Unread date", "the date was not understood"),
    Verdict.AMBIGUOUS: _VerdictText("Ambiguous", "no single row of the catalogue fits"),
    Verdict.NO_ESTIMATE: _VerdictText("No estimate", "the text could not be read or dated"),
}
_LISTED_VERDICTS = (Verdict.UNDATED, Verdict.UNREAD_DATE, Verdict.AMBIGUOUS, Verdict.NO_ESTIMATE)


def print_unmatched(store: AuditStore) -> None:
    """Print the unmatched records of `store` on standard error: only the first, on a terminal."""
    limit = _MAX_LISTED_UNMATCHED if sys.stderr.isatty() else None
    for record in islice(store.iter_unmatched(), limit):
        line = f"catalogue, {record.place}: {record.reason}: {record.key} {record.date}"
        print(escape_unprintable(line.rstrip(": ")), file=sys.stderr)


def print_audit_summary(store: AuditStore, unmatched_path: Path | None) -> None:
    """Print the counts of verdicts and of unmatched items in `store` on standard error.

    `unmatched_path` is where the unmatched records were saved, or None if they were printed.
    """
    lines = ["verdicts:"]
    lines += (f"{count:>9,} {verdict}" for verdict, count in store.count_verdicts().items())
    if agreement_counts := store.count_agreements():
        lines.append("which of the text, the catalogue and the manifest agree:")
        lines += (f"{count:>9,} {agreement}" for agreement, count in agreement_counts.items())
    if index := store.index:
        unmatched_count, hint = store.count_unmatched_records(), ""
        if unmatched_count and unmatched_path:
            hint = f": see {unmatched_path}"
        elif unmatched_count > _MAX_LISTED_UNMATCHED and sys.stderr.isatty():
            hint = (
                f": the first {_MAX_LISTED_UNMATCHED} are above, "
                "and --unmatched FILE saves them all"
            )
        lines += [
            f"{index.path}: {index.column_description}",
            f"{unmatched_count:>9,} of its {index.record_count:,} rows matched nothing{hint}",
            f"{store.count_unmatched_documents():>9,} of the documents had no row in it",
        ]
    print(*map(escape_unprintable, lines), sep="\n", file=sys.stderr)


def render_audit_page(store: AuditStore, predictor: Predictor, paths: Sequence[str]) -> bytes:
    """Return the HTML page of an audit.

    Args:
        store: The records, after `AuditStore.finish_join`.
        predictor: The model of the run, which finds the evidence against each suspect date.
        paths: The inputs, for the title.
    """
    suspects = [
        (suspect._replace(text=None), _explain_suspect(suspect, predictor))
        for suspect in store.iter_suspects(MAX_LISTED_ROWS)
    ]
    counts, year_pairs = store.count_verdicts(), store.count_year_pairs()
    names = [Path(path).absolute().name or path for path in paths if path != STANDARD_STREAM]
    return render_template(
        "audit.html",
        title=abbreviate_list(names) or "standard input",
        years=predictor.years,
        counts=counts,
        verdict_texts=_VERDICT_TEXTS,
        doubtful_threshold=DOUBTFUL_THRESHOLD,
        implausible_threshold=IMPLAUSIBLE_THRESHOLD,
        plot=_plot_year_pairs(year_pairs, predictor.years) if year_pairs else None,
        suspects=suspects,
        suspect_count=sum(pair.document_count for pair in year_pairs if pair.is_suspect),
        rows_by_verdict={
            verdict: store.list_rows(verdict, MAX_LISTED_ROWS)
            for verdict in _LISTED_VERDICTS
            if verdict in counts
        },
        disputed_rows=store.list_disputed_rows(MAX_LISTED_ROWS),
        disputed_count=store.count_disputed_rows(),
        catalogue=store.index,
        unmatched_records=list(islice(store.iter_unmatched(), _MAX_LISTED_UNMATCHED)),
        unmatched_record_count=store.count_unmatched_records(),
        unmatched_document_count=store.count_unmatched_documents(),
    )


def _explain_suspect(suspect: Suspect, predictor: Predictor) -> TopEvidence | None:
    # Imported on demand, to keep it out of the start-up time of an audit that has no page.
    from diachro_fast.explain.explainer import find_top_evidence

    if suspect.text is None:
        return None
    if suspect.estimated_year not in predictor.years or suspect.row.year is None:
        predictor = widen_predictor(predictor)
    return find_top_evidence(predictor, suspect.text, _EVIDENCE_PER_SUSPECT, suspect.catalogue_year)


def _plot_year_pairs(year_pairs: list[YearPair], model_years: range) -> Plot:
    catalogue_years, estimated_years, is_suspect, reads_later, counts = np.array(year_pairs).T
    margin = _PLOT_MARGIN_YEARS
    clipped_years = np.clip(
        [catalogue_years, estimated_years], model_years[0] - margin, model_years[-1] + margin
    )
    span = (int(clipped_years.min()) - margin, int(clipped_years.max()) + margin)
    plot = Plot(
        "Each document's estimated year against its year in the catalogue",
        x_range=span,
        y_range=span,
        x_title="year in the catalogue",
        y_title="estimated year",
        width=HALF_WIDTH,
        height=400,
    ).add_dashed_line(span, span)
    # The counts are scaled down, so that memory does not grow with the number of documents.
    repeats = np.ceil(counts / max(counts.sum() / _MAX_PLOTTED_POINTS, 1)).astype(np.int64)
    masks: dict[Color, NDArray[np.bool_]] = {
        "muted": is_suspect == 0,
        "earlier": (is_suspect == 1) & (reads_later == 0),
        "later": reads_later == 1,
    }
    for color, mask in masks.items():
        xs, ys = (years[mask].repeat(repeats[mask]) for years in (catalogue_years, estimated_years))
        plot.add_points(xs, ys, color)
    return plot
