"""Comparing an estimate with the date of a catalogue, and with that of a manifest."""

from contextlib import suppress
from enum import StrEnum
from typing import NamedTuple

from diachro_fast.audit.plausibility import (
    DOUBTFUL_THRESHOLD,
    IMPLAUSIBLE_THRESHOLD,
    compute_plausibility,
    find_correction,
)
from diachro_fast.estimate import Estimate
from diachro_fast.readers.periods import DateParseError
from diachro_fast.readers.precision import DayRange, StatedDate, parse_stated_date

# A day or a month is proposed if it has the first probability, and with no "?" above the second.
_MIN_PROPOSED_PROBABILITY, _MIN_CERTAIN_PROBABILITY = 0.3, 0.9
# Between two dates that it allows, the text decides if it makes one this many times likelier.
_MIN_DECISIVE_RATIO = 5
_DAYS_PER_MONTH, _DAYS_PER_YEAR = 30.44, 365.25
_MAX_GAP_IN_DAYS, _MAX_GAP_IN_MONTHS = 45, 11.5


class Verdict(StrEnum):
    """The values of the `verdict` column. Rows that have no plausibility sort in this order."""

    IMPLAUSIBLE = "implausible"
    DOUBTFUL = "doubtful"
    PLAUSIBLE = "plausible"
    BEYOND_SPAN = "beyond_span"
    UNDATED = "undated"
    UNREAD_DATE = "unread_date"
    AMBIGUOUS = "ambiguous"
    NO_ESTIMATE = "no_estimate"


class Agreement(StrEnum):
    """The values of the `agreement` column: which of a document's three dates agree."""

    TEXT_AND_MANIFEST = "text and manifest"
    TEXT_AND_CATALOGUE = "text and catalogue"
    CATALOGUE_AND_MANIFEST = "catalogue and manifest"
    NONE = "none"
    UNDECIDED = "undecided"
    ALL = "all"


_AGREEMENT_REASONS = {
    Agreement.TEXT_AND_MANIFEST: "the text and the manifest agree, against the catalogue",
    Agreement.TEXT_AND_CATALOGUE: "the text and the catalogue agree, against the manifest",
    Agreement.CATALOGUE_AND_MANIFEST: "the catalogue and the manifest agree, against the text",
    Agreement.NONE: "the text, the catalogue and the manifest all differ",
    Agreement.UNDECIDED: "the catalogue and the manifest differ, and the text does not decide",
}


class AuditResult(NamedTuple):
    """The columns that `audit` adds to those of `date`.

    Attributes:
        verdict: A `Verdict`.
        plausibility: See `compute_plausibility`. None if the dates were not compared.
        catalogue_years: The years of the catalogue date, in EDTF.
        proposal: A replacement for a missing or suspect date.
        reason: The gap, the slip and the manifest's side, or why there was no comparison.
        catalogue_edtf: The catalogue date at its own precision, in EDTF.
        slip: The `Slip` that would explain a suspect date.
        manifest_date: The document's own date, as written, if a catalogue gives it another.
        agreement: An `Agreement`, if the catalogue and the manifest both have a date.
    """

    verdict: str
    plausibility: float | None = None
    catalogue_years: str | None = None
    proposal: str | None = None
    reason: str | None = None
    catalogue_edtf: str | None = None
    slip: str | None = None
    manifest_date: str | None = None
    agreement: str | None = None

    def add_reason(self, reason: str | None) -> AuditResult:
        """Return a copy with `reason`, if any, after its own."""
        return self._replace(reason="; ".join(filter(None, (self.reason, reason))) or None)


class Comparison(NamedTuple):
    """What `compare_dates` finds.

    Attributes:
        result: The columns.
        stated_days: The days of the catalogue date, if it was compared.
        estimated_days: The day, month or year of the estimate, if it was compared.
        proposed_days: The days of the proposal for a suspect date.
    """

    result: AuditResult
    stated_days: DayRange | None = None
    estimated_days: DayRange | None = None
    proposed_days: DayRange | None = None


def compare_dates(
    catalogue_date: str | None,
    estimate: Estimate | None,
    *,
    years: range | None = None,
    manifest_date: str | None = None,
    is_day_first: bool | None = None,
) -> Comparison:
    """Compare a date, as a catalogue writes it, with an estimate. Either may be missing.

    Args:
        catalogue_date: The date to judge.
        estimate: The estimate of its document.
        years: The years in which a date may be plausible. By default, those of `estimate`.
        manifest_date: A second stated date, which does not affect the verdict.
        is_day_first: How `catalogue_date` is read: see `parse_stated_date`.
    """
    try:
        stated = parse_stated_date(catalogue_date or "", is_day_first)
    except DateParseError as error:
        result = AuditResult(Verdict.UNREAD_DATE, reason=f"cannot read the date: {error}")
        return Comparison(result._replace(manifest_date=manifest_date))
    if estimate is None or estimate.year is None:
        estimate, comparison = None, Comparison(AuditResult(Verdict.NO_ESTIMATE))
    elif stated is None:
        comparison = Comparison(AuditResult(Verdict.UNDATED, proposal=_propose_years(estimate)[0]))
    else:
        comparison = _compute_verdict(stated, estimate, years or estimate.years)
    result = comparison.result._replace(manifest_date=manifest_date)
    if stated:
        result = result._replace(catalogue_years=str(stated.period), catalogue_edtf=str(stated))
        with suppress(DateParseError):
            if manifest := parse_stated_date(manifest_date or ""):
                agreement = _find_agreement(stated, manifest, estimate)
                reason = _AGREEMENT_REASONS.get(agreement) if agreement else None
                result = result._replace(agreement=agreement).add_reason(reason)
    return comparison._replace(result=result)


def format_gap(stated_days: DayRange, estimated_days: DayRange) -> str:
    """Return how far `estimated_days` is from `stated_days`, such as "9 days later", or ""."""
    is_later = estimated_days.first > stated_days.last
    earlier, later = (stated_days, estimated_days) if is_later else (estimated_days, stated_days)
    start, end = earlier.last, later.first
    if (day_count := (end - start).days) <= 0:
        return ""
    if (estimated_days.last - estimated_days.first).days > _MAX_GAP_IN_DAYS:
        count, unit = end.year - start.year, "year"
    elif day_count / _DAYS_PER_MONTH > _MAX_GAP_IN_MONTHS:
        count, unit = round(day_count / _DAYS_PER_YEAR), "year"
    elif estimated_days.is_whole_months:
        count, unit = 12 * (end.year - start.year) + end.month - start.month, "month"
    elif day_count > _MAX_GAP_IN_DAYS:
        count, unit = round(day_count / _DAYS_PER_MONTH), "month"
    else:
        count, unit = day_count, "day"
    return f"{count} {unit}{'s' * (count > 1)} {'later' if is_later else 'earlier'}"


def _compute_verdict(stated: StatedDate, estimate: Estimate, years: range) -> Comparison:
    assert estimate.low is not None and estimate.high is not None
    plausibility, period = compute_plausibility(stated, estimate), stated.period
    stated_days, ambiguity = stated.days, None
    if len(stated.readings) > 1:
        stated_days = max(stated.readings, key=lambda days: estimate.compute_probability(*days))
        ambiguity = f"day and month may be in either order: taken as {stated_days}"
    estimated_days = DayRange.from_iso(f"{estimate.year:04}")
    span = f"{years[0]}-{years[-1]}"
    is_text_outside = estimate.high < years[0] or estimate.low > years[-1]
    outside_reason = f"the text reads as {estimate.year}, outside {span}" * is_text_outside
    if plausibility >= DOUBTFUL_THRESHOLD:
        result = AuditResult(Verdict.PLAUSIBLE, plausibility)
        if is_text_outside or period.first > years[-1] or period.last < years[0]:
            reason = outside_reason or f"the model cannot judge years outside {span}"
            result = AuditResult(Verdict.BEYOND_SPAN, plausibility, reason=reason)
        return Comparison(result.add_reason(ambiguity), stated_days, estimated_days)

    proposal, proposed_days = _propose_years(estimate)
    correction = find_correction(stated, estimate)
    if (stated.readings or stated.is_impossible) and estimate.day:
        is_month = not stated.is_impossible and stated_days.is_whole_months
        best_date = estimate.day[: len("YYYY-MM")] if is_month else estimate.day
        days = DayRange.from_iso(correction.date if correction and stated.readings else best_date)
        probability = estimate.compute_probability(*days)
        if probability >= _MIN_PROPOSED_PROBABILITY or stated_days.has_overlap(estimated_days):
            proposal = f"[{days}{'?' * (probability < _MIN_CERTAIN_PROBABILITY)}]"
            estimated_days = proposed_days = days
    verdict = Verdict.IMPLAUSIBLE if plausibility < IMPLAUSIBLE_THRESHOLD else Verdict.DOUBTFUL
    gap = format_gap(stated_days, estimated_days)
    reason = f"reads {gap}" if gap else "the text makes it unlikely"
    if stated.is_impossible:
        reason = "there is no such day"
    result = AuditResult(verdict, plausibility, proposal=proposal, reason=reason)
    if correction:
        result = result._replace(slip=correction.slip)
        result = result.add_reason(f"{correction.slip}: {correction.date} fits")
    result = result.add_reason(outside_reason).add_reason(ambiguity)
    return Comparison(result, stated_days, estimated_days, proposed_days)


def _find_agreement(
    catalogue: StatedDate, manifest: StatedDate, estimate: Estimate | None
) -> Agreement | None:
    do_both_agree = catalogue.has_overlap(manifest)
    if estimate is None:
        return None if do_both_agree else Agreement.UNDECIDED
    fits_catalogue, fits_manifest = (
        compute_plausibility(stated, estimate) >= DOUBTFUL_THRESHOLD
        for stated in (catalogue, manifest)
    )
    if not (fits_catalogue or fits_manifest):
        return Agreement.CATALOGUE_AND_MANIFEST if do_both_agree else Agreement.NONE
    if fits_catalogue and fits_manifest:
        if do_both_agree:
            return Agreement.ALL
        probabilities = [_compute_probability(date, estimate) for date in (catalogue, manifest)]
        if max(probabilities) <= _MIN_DECISIVE_RATIO * min(probabilities):
            return Agreement.UNDECIDED
        fits_catalogue = probabilities[0] > probabilities[1]
    return Agreement.TEXT_AND_CATALOGUE if fits_catalogue else Agreement.TEXT_AND_MANIFEST


def _compute_probability(stated: StatedDate, estimate: Estimate) -> float:
    """Return the highest mean probability of a day among the readings of `stated`."""
    return max(
        estimate.compute_probability(first, last) / ((last - first).days + 1)
        for first, last in stated.readings or [stated.days]
    )


def _propose_years(estimate: Estimate) -> tuple[str, DayRange]:
    """Return the 90% range as French catalogues write a supplied date, and its days."""
    assert estimate.low is not None and estimate.high is not None
    days = DayRange.from_years(estimate.low, estimate.high)
    if estimate.low == estimate.high:
        return f"[{estimate.year}?]", days
    return f"[entre {estimate.low} et {estimate.high}]", days
