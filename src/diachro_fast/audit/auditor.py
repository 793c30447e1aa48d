"""The pipeline handler of `audit`: it dates documents, and judges their catalogue dates."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from diachro_fast.audit.matching import CatalogueIndex, JoinMatch
from diachro_fast.audit.plausibility import DOUBTFUL_THRESHOLD
from diachro_fast.audit.verdicts import AuditResult, Comparison, Verdict, compare_dates, format_gap
from diachro_fast.estimate import Estimate
from diachro_fast.pipeline.records import BatchOutput, Row, build_rows, estimate_documents
from diachro_fast.pipeline.worker import Handler, ModelSpec
from diachro_fast.readers.document import Document

if TYPE_CHECKING:
    from diachro_fast.model.predict import Predictor

# Above 1, so that these rows sort after every row that has a plausibility.
_SORT_KEY_BY_VERDICT = {verdict.value: position for position, verdict in enumerate(Verdict, 2)}


class AuditRecord(NamedTuple):
    """The audit of one document, as values that SQLite can store. The first two are the sort key.

    Attributes:
        sort_key: The plausibility or, if there is none, a number above 1 that ranks the verdict.
        tie_breaker: Sorts the largest gap first, or the most confident proposal.
        verdict: A `Verdict`.
        agreement: An `Agreement`, if there is one.
        columns_json: The `Row` and the `AuditResult`. Unlike SQLite's text, JSON can hold the
            surrogates of a path that is not valid UTF-8.
        estimated_year: The year of the estimate, if it was compared with a catalogue date.
        catalogue_year: The year of that date nearest to it.
        gap_days: The days from the catalogue date to the estimate.
        gap: The same as a phrase.
        stated_day: The ordinal of the first day of a suspect date.
        first_proposed_day: The ordinal of the first day of the proposal for it.
        last_proposed_day: The ordinal of the last day of that proposal.
    """

    sort_key: float
    tie_breaker: float
    verdict: str
    agreement: str | None
    columns_json: str
    estimated_year: int | None = None
    catalogue_year: int | None = None
    gap_days: int | None = None
    gap: str | None = None
    stated_day: int | None = None
    first_proposed_day: int | None = None
    last_proposed_day: int | None = None

    @classmethod
    def from_comparison(cls, row: Row, comparison: Comparison) -> Self:
        """Return the record of the document that has `row` and `comparison`."""
        result, stated, estimated, proposed = comparison
        verdict, plausibility = str(result.verdict), result.plausibility
        record = cls(
            _SORT_KEY_BY_VERDICT[verdict] if plausibility is None else plausibility,
            -(row.confidence or 0) if result.proposal else 0,
            verdict,
            result.agreement and str(result.agreement),
            encode_columns(row, result),
        )
        if not (stated and estimated):
            return record
        nearest_day = min(max(estimated.first, stated.first), stated.last)
        gap_days = (min(max(nearest_day, estimated.first), estimated.last) - nearest_day).days
        record = record._replace(
            tie_breaker=-abs(gap_days),
            estimated_year=estimated.first.year,
            catalogue_year=nearest_day.year,
        )
        if not proposed:
            return record
        return record._replace(
            gap_days=gap_days,
            gap=format_gap(stated, estimated),
            stated_day=stated.first.toordinal(),
            first_proposed_day=proposed.first.toordinal(),
            last_proposed_day=proposed.last.toordinal(),
        )


class DatedDocument(NamedTuple):
    """A document that is ready to be judged.

    Attributes:
        document: The document.
        row: Its row of `date`.
        estimate: Its result of `widen_estimates`, which is None if it could not be read.
        years: The years in which a date may be plausible.
    """

    document: Document
    row: Row
    estimate: Estimate | None
    years: range


class AuditedDocument(NamedTuple):
    """A document's record, its match in the catalogue, and its text if a page may explain it."""

    record: AuditRecord
    match: JoinMatch | None
    text: str | None


@dataclass(frozen=True)
class Auditor:
    """Joins dated documents to a catalogue and compares their dates. It is picklable.

    Attributes:
        index: The catalogue, or None to use each document's own `catalogue_date`.
        keeps_texts: Whether to keep the texts of the suspects, to explain them after the run. They
            cannot be read again if the input is a pipe.
    """

    index: CatalogueIndex | None
    keeps_texts: bool = False

    def audit_batch(self, batch: list[DatedDocument]) -> list[AuditedDocument]:
        """Return the audit of each document of `batch`. It needs access to the index file."""
        documents = [dated.document for dated in batch]
        matches = self.index.find_matches(documents) if self.index else [None] * len(batch)
        return list(map(self._audit_document, batch, matches, strict=True))

    def strip_texts(self, batch: list[DatedDocument]) -> list[DatedDocument]:
        """Return `batch` without any text that `audit_batch`, on another machine, will not need."""
        return [
            dated
            if self.keeps_texts and dated.estimate and dated.estimate.year
            else dated._replace(document=replace(dated.document, text=""))
            for dated in batch
        ]

    def _audit_document(self, dated: DatedDocument, match: JoinMatch | None) -> AuditedDocument:
        document, row, estimate, years = dated
        document_date = row.catalogue_date
        if match and match.conflict:
            row = row._replace(catalogue_date=None)
            result = AuditResult(
                Verdict.AMBIGUOUS, reason=match.conflict, manifest_date=document_date
            )
            comparison = Comparison(result)
        elif self.index and match:
            row = row._replace(catalogue_date=match.date or None)
            comparison = compare_dates(
                match.date,
                estimate,
                years=years,
                manifest_date=document_date,
                is_day_first=self.index.is_day_first,
            )
        else:
            comparison = compare_dates(document_date, estimate, years=years)
            if self.index:
                note = "not in the catalogue" + ", so the file's own date is used" * bool(
                    document_date
                )
                comparison = comparison._replace(result=comparison.result.add_reason(note))
        record = AuditRecord.from_comparison(row, comparison)
        keeps_text = self.keeps_texts and record.sort_key < DOUBTFUL_THRESHOLD
        return AuditedDocument(record, match, document.text if keeps_text else None)


def create_audit_handler(
    model: ModelSpec, process_batch: Callable[[list[DatedDocument]], Any]
) -> Handler:
    """Load `model`, and return a handler that dates a batch and outputs `process_batch` of it.

    `process_batch` is `Auditor.audit_batch` or, for a worker that cannot read the catalogue index,
    `Auditor.strip_texts`.
    """
    predictor = model.load()

    def handle_batch(documents: list[Document]) -> BatchOutput:
        estimates = estimate_documents(documents, predictor)
        rows, counts = build_rows(documents, estimates)
        estimates = widen_estimates(documents, estimates, predictor)
        batch = [
            DatedDocument(*fields, predictor.years)
            for fields in zip(documents, rows, estimates, strict=True)
        ]
        return BatchOutput(process_batch(batch), counts)

    return handle_batch


def audit_document(
    document: Document, estimate: Estimate, predictor: Predictor, index: CatalogueIndex | None
) -> tuple[Row, AuditResult]:
    """Return the columns of `audit` for one `document`, to which `predictor` gave `estimate`."""
    [row], _ = build_rows([document], [estimate])
    [widened] = widen_estimates([document], [estimate], predictor)
    [audited] = Auditor(index).audit_batch([DatedDocument(document, row, widened, predictor.years)])
    return decode_columns(audited.record.columns_json)


def widen_estimates(
    documents: list[Document], estimates: list[Estimate | None], predictor: Predictor
) -> list[Estimate | None]:
    """Date each text that lies outside `predictor.years` over the model's whole span instead.

    An estimate that is confined to the wrong years would make a date within them look plausible.
    """
    years = predictor.years
    if years == predictor.model.years:
        return estimates

    def select_estimate(confined: Estimate | None, wide: Estimate | None) -> Estimate | None:
        if confined is None or wide is None or wide.year is None:
            return confined
        return confined if confined.year and wide.year in years else wide

    wide_estimates = estimate_documents(documents, widen_predictor(predictor))
    return list(map(select_estimate, estimates, wide_estimates, strict=True))


def widen_predictor(predictor: Predictor) -> Predictor:
    """Return a predictor with the model of `predictor`, over its whole span."""
    return type(predictor)(predictor.model)


def encode_columns(row: Row, result: AuditResult) -> str:
    """Return the `AuditRecord.columns_json` of `row` and `result`."""
    return json.dumps((row, result))


def decode_columns(columns_json: str) -> tuple[Row, AuditResult]:
    """Return the row and the result that `AuditRecord.columns_json` holds."""
    row_values, result_values = json.loads(columns_json)
    return Row._make(row_values), AuditResult._make(result_values)
