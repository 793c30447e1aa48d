"""The printed dates that decided one text's year and day, with their tokens."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from datetime import date
from typing import NamedTuple

import numpy as np

from diachro_fast.kernels import dates as kinds
from diachro_fast.kernels import days
from diachro_fast.kernels import mentions as parsing
from diachro_fast.kernels.linalg import FloatArray
from diachro_fast.kernels.mastheads import IN_BODY, WITH_YEAR
from diachro_fast.kernels.mentions import has_flag
from diachro_fast.model.batch import Batch, Indices, LocatedFeatures, Mention, Scores
from diachro_fast.model.dates import DateModel, DatePosterior, sum_year_curves
from diachro_fast.model.events import PrintedYear, WeekdayDate, get_calendars

MIN_WEIGHT = 0.3
"""The log-odds below which a date is not listed as evidence."""


class DateEvidence(NamedTuple):
    """A printed date in tokens `start:stop`.

    Attributes:
        start: Its first token.
        stop: The token after its last.
        kind: "masthead", "dateline", "date", "month", "day of the month", "weekday", "imprint" or
            "year".
        weight: The log-odds that it gives to the estimate, against the average day or year.
    """

    start: int
    stop: int
    kind: str
    weight: float


class DateAttributor(NamedTuple):
    """Presents a `model` of the dates as a `Scorer`, for explanations.

    Attributes:
        model: The weights of the dates.
        span: The years that are scored.
        compute_style: Returns the scores and the distributions that `model` updates.
    """

    model: DateModel
    span: range
    compute_style: Callable[[Batch], tuple[Scores, FloatArray]]

    def score(self, batch: Batch) -> Scores:
        """Return the log-odds that the printed dates add to each text of `batch`."""
        return self._get_posterior(batch).scores

    def locate_features(self, batch: Batch) -> LocatedFeatures:
        """Return the features that `score` sums for a `batch` of one text.

        Each printed year has its own curve. A calendar's score is split among the dates whose
        weekday is correct in it. What remains belongs to the first mention with a weekday.
        """
        return _locate_features(self._get_posterior(batch), self.span)

    def list_evidence(self, batch: Batch, year: int, day: date | None) -> list[DateEvidence]:
        """Return the dates of one text that favor `day` or else print `year`, the best first."""
        posterior = self._get_posterior(batch)
        if day:
            evidence = _list_day_evidence(self.model, posterior, day)
        else:
            evidence = _list_year_evidence(posterior, self.span, year)
        evidence.sort(key=lambda item: -item.weight)
        return [item for item in evidence if item.weight >= MIN_WEIGHT]

    def _get_posterior(self, batch: Batch) -> DatePosterior:
        return batch.get_cached(
            self.model,
            lambda _: self.model.compute_posterior(batch, self.span, self.compute_style(batch)[1]),
        )


def _locate_features(posterior: DatePosterior, span: range) -> LocatedFeatures:
    year_spans = _locate_years(posterior)
    entities: list[Hashable] = list(year_spans)
    mentions = [Mention(year, *tokens) for year, spans in year_spans.items() for tokens in spans]
    tokens = posterior.years["token"].tolist()
    curves = [_compute_year_curves(posterior, span)]

    weekday_dates: dict[WeekdayDate, int] = {}
    records = posterior.dates.mentions
    records = records[(records["weekday"] > 0) & (records["year"] == 0)]
    for start, stop, weekday, month, day in records[
        ["start", "stop", "weekday", "month", "day"]
    ].tolist():
        if day and 0 < month <= 12:
            mentions.append(Mention(entity := WeekdayDate(weekday - 1, month, day), start, stop))
            weekday_dates.setdefault(entity, start)
    scores = posterior.calendar_scores[0, get_calendars(span)]
    matches = np.zeros((len(weekday_dates), len(span)), np.float32)
    for row, entity in zip(matches, weekday_dates, strict=True):
        row[np.array(entity.find_matching_years(span), np.int64) - span.start] = 1
    shares = matches * (scores - scores.min()) / np.maximum(matches.sum(axis=0), 1)
    entities += weekday_dates
    tokens += weekday_dates.values()
    curves.append(shares)
    if sources := [*posterior.dates.mastheads["start"][:1], *records["start"][:1]]:
        tokens.append(min(sources))
        curves.append(scores - shares.sum(axis=0))
    features = np.vstack(curves)

    def sum_by_group(group_indices: Indices, group_count: int) -> Scores:
        sums = np.zeros((group_count, len(span)), np.float32)
        np.add.at(sums, group_indices, features)
        return sums

    return LocatedFeatures(
        np.array(tokens, np.int64), sum_by_group, mentions, dict(enumerate(entities))
    )


def _list_year_evidence(posterior: DatePosterior, span: range, year: int) -> list[DateEvidence]:
    records = posterior.dates.mentions[posterior.dates.mentions["year"] == year]
    curve = _compute_year_curves(posterior, span)[posterior.years["year"] == year].sum(axis=0)
    weight = float(curve[year - span.start] - curve.mean()) / max(len(records), 1)
    return [
        DateEvidence(start, stop, "imprint" if _is_imprint(flags) else "year", weight)
        for start, stop, flags in records[["start", "stop", "flag_bits"]].tolist()
    ]


def _compute_year_curves(posterior: DatePosterior, span: range) -> Scores:
    years = posterior.years.copy()
    years["text"] = np.arange(len(years))
    return sum_year_curves(years, posterior.values, len(years), span)


def _locate_years(posterior: DatePosterior) -> dict[PrintedYear, list[tuple[int, int]]]:
    """Return the token spans of each of the `years` of `posterior`, in their order."""
    records, mastheads = posterior.dates.mentions, posterior.dates.mastheads
    is_in_head = (mastheads["variant"] >= WITH_YEAR) & (mastheads["variant"] < IN_BODY)
    head_tokens = set(mastheads["month_token"][is_in_head].tolist())
    month_tokens = dict(mastheads[["start", "month_token"]].tolist())
    spans: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    year_kinds: defaultdict[int, set[int]] = defaultdict(set)
    fields = ["year", "month_token", "stop", "flag_bits"]
    for year, token, stop, flags in records[records["year"] > 0][fields].tolist():
        spans[year].append((token + 1, stop))
        if has_flag(flags, parsing.REPUBLICAN):
            year_kinds[year].add(kinds.REPUBLICAN_YEAR)
        elif token in head_tokens:
            year_kinds[year].add(kinds.HEADER_DATE)
        else:
            has_month = has_flag(flags, parsing.HAS_MONTH)
            year_kinds[year].add(kinds.FULL_DATE if has_month else kinds.ISOLATED_YEAR)
    # The others are readings of a masthead, or of a Republican date with a weekday.
    for year, token in posterior.years[["year", "token"]].tolist():
        if year in spans:
            continue
        if (month_token := month_tokens.get(token)) is None:
            spans[year], year_kinds[year] = [(token, token + 3)], {kinds.REPUBLICAN_DATE}
        else:
            spans[year] = [(month_token + 1, month_token + 2)]
            year_kinds[year] = {
                kinds.HEADER_DATE if month_token in head_tokens else kinds.FULL_DATE
            }
    years = posterior.years["year"].tolist()
    return {PrintedYear(year, frozenset(year_kinds[year])): spans[year] for year in years}


def _is_imprint(flags: int) -> bool:
    cues = (parsing.PUBLISHER, parsing.COLOPHON, parsing.PRIVILEGE)
    return has_flag(flags, parsing.ROMAN) or any(
        has_flag(flags, first_flag + cue - parsing.PUBLISHER)
        for first_flag in (parsing.TOPIC_BEFORE, parsing.TOPIC_FAR_BEFORE, parsing.TOPIC_AFTER)
        for cue in cues
    )


def _list_day_evidence(model: DateModel, posterior: DatePosterior, day: date) -> list[DateEvidence]:
    dates = posterior.dates
    # A mention within a masthead counts as part of it.
    sources = {
        start: DateEvidence(start, stop, _name_mention(*parts), 0)
        for start, stop, *parts in dates.mentions[
            ["start", "stop", "month", "day", "context"]
        ].tolist()
    }
    for start, stop, variant in dates.mastheads[["start", "stop", "variant"]].tolist():
        source = DateEvidence(start, stop, "masthead" if variant < IN_BODY else "date", 0)
        sources |= dict.fromkeys(range(start, stop), source)
    weights: defaultdict[DateEvidence, float] = defaultdict(float)
    for token, kind, anchor, weight in dates.emit_day_events(day.year).tolist():
        form, index, period = kind // days.CONTEXT_COUNT, day.timetuple().tm_yday - 1, 366
        if form >= days.DAY_OF_MONTH:
            index, period = (day.day - 1, 31) if form == days.DAY_OF_MONTH else (day.weekday(), 7)
        curve = model.day_curves[kind, days.MAX_DAY_COUNT - anchor :][:period]
        weights[sources[token]] += weight * float(curve[index] - curve.mean())
    return [source._replace(weight=weight) for source, weight in weights.items()]


def _name_mention(month: int, day: int, context: int) -> str:
    if day and context in (parsing.DATELINE, parsing.OLD_DATELINE):
        return "dateline"
    if month:
        return "date" if day else "month"
    return "day of the month" if day else "weekday"
