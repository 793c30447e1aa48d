"""Ranking a text's words, names and dates by salience, and describing each in plain English."""

import re
from collections import Counter
from enum import Enum, auto
from functools import cache, cached_property, lru_cache

import numpy as np
import simplemma
from numpy.typing import NDArray

from diachro_fast.estimate import Estimate
from diachro_fast.explain.attribution import decompose_score
from diachro_fast.explain.result import Evidence, EvidenceKind, Highlight, Side
from diachro_fast.kernels import dates
from diachro_fast.kernels.linalg import FloatArray
from diachro_fast.kernels.normalize import decode_symbols
from diachro_fast.model.base import Model
from diachro_fast.model.batch import Batch
from diachro_fast.model.events import Person, PrintedYear, WeekdayDate
from diachro_fast.model.paper import RAMP_YEARS, SPELLING_REFORMS, MarkerKind, SvmScorer
from diachro_fast.model.resources import Lexicon, LexiconEntry
from diachro_fast.readers.text import dehyphenate

# The decay constant, in years from the estimate, of the weights that define a lean and a rival.
_LEAN_DECAY_YEARS = 30
# Below this fraction of its weight, a lean has no side. A date has a higher threshold: even in its
# own year it leans later, by excluding the earlier years.
_MIN_LEAN_RATIO, _MIN_DATE_LEAN_RATIO = 0.25, 0.7
# Readability rises from 0 to 1 between these lengths. Short tokens are mostly function words,
# abbreviations and OCR noise.
_READABILITY_LENGTHS = (2, 6)
_LOWERCASE_NAME_READABILITY = 0.2
# A reader can verify a name, a date or a spelling, so each kind has a boost. It also has a decay
# for each further item of that kind, so that one kind does not fill the list.
_BOOST_AND_DECAY = {
    "person": (2.5, 0.8),
    "year": (2.0, 0.55),
    "weekday": (2.0, 0.5),
    "spelling": (2.0, 0.65),
    "word": (1.0, 1.0),
}
_MIN_CANDIDATE_COUNT = 120
# This many items head a list before any that is `_Credibility.INDIRECT`.
_DIRECT_ITEM_COUNT = 6
# An earlier printed year is listed for the estimate only if it favors no year much more.
_MIN_CITED_YEAR_PEAK_RATIO = 0.9
# Before this year, too many words are spelt as in no modern dictionary to tell them from noise.
_FIRST_DICTIONARY_YEAR = 1780
_MAX_HIGHLIGHT_FRACTION = 0.12
_MAX_HIGHLIGHTS = 6_000
_MAX_QUOTE_LENGTH = 60
_MAX_LISTED_YEARS = 3
# A peak's years reach this fraction of the height of a curve's maximum above its mean.
_PEAK_FRACTION = 0.6
_DATE_KINDS = {
    dates.MONTH_AND_YEAR,
    dates.FULL_DATE,
    dates.YEAR_END_DATE,
    dates.VERIFIED_DATE,
    dates.MISREAD_DATE,
}


class _Credibility(Enum):
    """What a unit tells a reader about the estimated year."""

    DIRECT = auto()
    INDIRECT = auto()
    """A proper noun, such as a place, which may only mark a title; or a sign of other years."""
    NONE = auto()
    """A number, a fragment of OCR, or a printed year that speaks for a rival."""


class EvidenceRanker:
    """Selects and describes the `AttributionUnits` of a dated text.

    Args:
        model: The model that dated it.
        text: The text, already preprocessed.
        estimate: Its estimate, which has a year.

    Attributes:
        batch: The normalized text.
        decomposition: Its score, by unit.
        token_starts: Each token's start in `text`.
        year_columns: The columns of `years` among the model's.
    """

    def __init__(self, model: Model, text: str, estimate: Estimate) -> None:
        assert estimate.year is not None
        year, years = estimate.year, estimate.years
        self._model, self._text, self._year, self._years = model, text, year, years
        self.batch = Batch.from_texts([text])
        self.decomposition = decompose_score(model, self.batch, year)
        self.token_starts, self._token_stops = self.batch.align_tokens(text)
        self.year_columns = slice(years.start - model.first_year, years.stop - model.first_year)
        self._token_boundaries = np.append(self.batch.tokens.positions, self.batch.stops[0])
        self._describe_unit = cache(self._compute_description)
        self._get_credibility = cache(self._compute_credibility)

        # The tokens of each unit's first occurrence. A word that occurs only in names has none.
        self._units = units = self.decomposition.units
        self._first_starts, self._first_stops = np.zeros((2, units.count), np.int64)
        present_units, indices = np.unique(units.occurrences.units, return_index=True)
        self._first_starts[present_units] = units.occurrences.starts[indices]
        self._first_stops[present_units] = units.occurrences.stops[indices]

        contributions, lags = self.decomposition.contributions, np.array(model.years) - year
        decay = np.exp(-np.abs(lags) / _LEAN_DECAY_YEARS, dtype=np.float32)
        earlier, later = decay * (lags <= 0), decay * (lags >= 0)
        self._leans = contributions @ (later / later.sum() - earlier / earlier.sum())
        self._weights = contributions[:, year - model.first_year] - contributions.mean(axis=1)
        # Below 1 for a unit whose own peak is elsewhere: its note may contradict the estimate.
        peak_weights = contributions.max(axis=1) - contributions.mean(axis=1)
        self._peak_ratios = self._weights / np.maximum(peak_weights, 1e-9)
        self._rival_weights = _compute_rival_weights(estimate.distribution, lags, self.year_columns)

    def select_supporting(self, count: int, contrast_year: int | None = None) -> list[int]:
        """Return up to `count` units that favor the estimate over its nearest rivals.

        With a `contrast_year`, they favor it over that year instead.
        """
        model, contributions = self._model, self.decomposition.contributions
        contrast_year = min(max(contrast_year or self._year, model.first_year), model.last_year)
        if contrast_year == self._year:
            contrast = contributions @ self._rival_weights
        else:
            contrast = contributions[:, contrast_year - model.first_year]
        margins = contributions[:, self._year - model.first_year] - contrast
        # The geometric mean: a unit must both tell the period and tell the year within it.
        weights = np.sqrt(np.maximum(margins, 0) * np.maximum(self._weights, 0))
        return self._select_salient(weights * np.clip(self._peak_ratios, 0.2, 1), count)

    def select_opposing(self, count: int) -> list[int]:
        """Return up to `count` units that count against the estimate."""
        return self._select_salient(-self._weights, count)

    def make_evidence(self, unit: int) -> Evidence:
        """Return the evidence of `unit`."""
        start, stop = self.get_character_span(self._first_starts[unit], self._first_stops[unit])
        quote = format_quote(self._text[start:stop])
        kind, note = self._describe_unit(unit)
        return Evidence(
            kind,
            quote if len(quote) <= _MAX_QUOTE_LENGTH else f"{quote[:_MAX_QUOTE_LENGTH]}…",
            note,
            int(self._units.occurrence_counts[unit]),
            start,
            stop,
            float(self._weights[unit]),
            float(self._leans[unit]),
            self._get_side(unit),
            self.decomposition.contributions[unit, self.year_columns].astype(np.float64),
        )

    def select_highlights(self, listed_units: list[int]) -> list[Highlight]:
        """Return the occurrences that lean most, and the first of each of `listed_units`."""
        units, starts, stops = self._units.occurrences
        leans = (self._leans / np.maximum(self._units.occurrence_counts, 1))[units]
        priorities = np.abs(leans) * self._readabilities[units]
        priorities[np.isin(units, listed_units) & (starts == self._first_starts[units])] = np.inf
        max_count = min(int(_MAX_HIGHLIGHT_FRACTION * len(units)), _MAX_HIGHLIGHTS)
        ranking = np.argsort(-priorities, kind="stable")
        indices = np.sort(ranking[: max(max_count, len(listed_units))])
        highlights: list[Highlight] = []
        for index in indices[priorities[indices] > 0].tolist():
            start, stop = self.get_character_span(starts[index], stops[index])
            if not highlights or start >= highlights[-1].stop:
                unit = int(units[index])
                side, (_, note) = self._get_side(unit), self._describe_unit(unit)
                highlights.append(Highlight(start, stop, float(leans[index]), side, note))
        return highlights

    def get_character_span(self, start_token: int, stop_token: int) -> tuple[int, int]:
        """Return the offsets in the text of the tokens `start_token:stop_token`."""
        return int(self.token_starts[start_token]), int(self._token_stops[stop_token - 1])

    def _select_salient(self, weights: NDArray[np.floating], count: int) -> list[int]:
        saliences = weights * self._readabilities
        # Otherwise the most frequent words would rank first by their counts alone.
        words = slice(len(self._units.entities), None)
        saliences[words] /= np.sqrt(np.maximum(self._units.occurrence_counts[words], 1))
        candidates = np.argsort(-saliences, kind="stable")[: max(_MIN_CANDIDATE_COUNT, count)]
        kind_counts: Counter[str] = Counter()
        priorities = {}
        for unit in candidates[saliences[candidates] > 0].tolist():
            if self._get_credibility(unit) is not _Credibility.NONE:
                kind, _ = self._describe_unit(unit)
                boost, decay = _BOOST_AND_DECAY[kind]
                priorities[unit] = saliences[unit] * boost * decay ** kind_counts[kind]
                kind_counts[kind] += 1
        ranking = sorted(priorities, key=lambda unit: -priorities[unit])
        head = [unit for unit in ranking if self._get_credibility(unit) is _Credibility.DIRECT]
        return list(dict.fromkeys(head[:_DIRECT_ITEM_COUNT] + ranking))[:count]

    def _compute_credibility(self, unit: int) -> _Credibility:
        is_supporting = self._weights[unit] > 0
        match entity := self._units.get_entity(unit):
            case PrintedYear() if is_supporting and entity.year != self._year:
                is_cited = entity.year < self._year and self._decode_unit(unit) == str(entity.year)
                if not is_cited or self._peak_ratios[unit] < _MIN_CITED_YEAR_PEAK_RATIO:
                    return _Credibility.NONE
                is_direct = False
            case WeekdayDate() if is_supporting:
                is_direct = bool(entity.find_matching_years(range(self._year, self._year + 1)))
            case None:
                return self._compute_word_credibility(unit)
            case _:
                is_direct = not (isinstance(entity, Person) and self._ends_in_lowercase(unit))
        return _Credibility.DIRECT if is_direct else _Credibility.INDIRECT

    def _compute_word_credibility(self, unit: int) -> _Credibility:
        word = self._decode_unit(unit)
        if not word.isalpha():
            return _Credibility.NONE
        starts = self.token_starts[self._units.token_units == unit].tolist()
        if not any(self._text[start].islower() for start in starts):
            return _Credibility.INDIRECT
        is_word = (
            self._year < _FIRST_DICTIONARY_YEAR
            or _is_in_dictionary(word)
            or any(
                _is_in_dictionary(reform.to_modern_spelling(word)) for reform in SPELLING_REFORMS
            )
        )
        if not is_word:
            return _Credibility.NONE
        is_off_peak = 0 < self._peak_ratios[unit] < _PEAK_FRACTION
        if is_off_peak and self._describe_unit(unit)[0] != "spelling":
            return _Credibility.INDIRECT
        return _Credibility.DIRECT

    @cached_property
    def _readabilities(self) -> NDArray[np.float64]:
        """For each unit, from 0 to 1, how meaningful it is likely to be to a reader."""
        boundaries = self._token_boundaries
        lengths = boundaries[self._first_stops] - boundaries[self._first_starts] - 1
        readabilities = np.interp(lengths, _READABILITY_LENGTHS, (0, 1))
        for unit, entity in enumerate(self._units.entities):
            if isinstance(entity, PrintedYear):
                readabilities[unit] = 1
            elif isinstance(entity, Person) and self._ends_in_lowercase(unit):
                readabilities[unit] *= _LOWERCASE_NAME_READABILITY
        return readabilities

    def _ends_in_lowercase(self, unit: int) -> bool:
        """The model ignores case, and so can take "le grand" for a person."""
        return self._text[self.token_starts[self._first_stops[unit] - 1]].islower()

    def _get_side(self, unit: int) -> Side:
        entity, lean = self._units.get_entity(unit), self._leans[unit]
        is_date = isinstance(entity, PrintedYear | WeekdayDate)
        min_lean = (_MIN_DATE_LEAN_RATIO if is_date else _MIN_LEAN_RATIO) * self._weights[unit]
        if abs(lean) < min_lean or (isinstance(entity, PrintedYear) and entity.year == self._year):
            return "neither"
        return "earlier" if lean < 0 else "later"

    def _decode_unit(self, unit: int) -> str:
        start, stop = self._token_boundaries[[self._first_starts[unit], self._first_stops[unit]]]
        return decode_symbols(self.batch.codes[start : stop - 1])

    def _compute_description(self, unit: int) -> tuple[EvidenceKind, str]:
        normalized = self._decode_unit(unit)
        match entity := self._units.get_entity(unit):
            case Person(birth=birth, death=death):
                prefix = "taken for a person " if self._ends_in_lowercase(unit) else ""
                return "person", f"{prefix}born {birth}" + (f", died {death}" if death > 0 else "")
            case PrintedYear():
                return "year", _describe_year(entity, normalized)
            case WeekdayDate():
                return "weekday", _describe_weekday(entity, normalized, self._year, self._years)
        contribution = self.decomposition.contributions[unit]
        return describe_word(self._model, normalized, contribution, self._year, self._leans[unit])


def format_quote(printed: str) -> str:
    """Return a piece of a text on one line, with its hyphenated words joined."""
    # The round trip replaces lone surrogates, which no output could encode.
    return re.sub(r"\s+", " ", dehyphenate(printed).encode(errors="replace").decode())


def describe_word(
    model: Model, word: str, contribution: FloatArray, year: int, lean: float
) -> tuple[EvidenceKind, str]:
    """Return the `Evidence.kind` and the `Evidence.note` of a word.

    A fact from the model's resources is stated only if the word's contribution agrees with it.

    Args:
        model: The model.
        word: A normalized token.
        contribution: Its contribution to each of the model's years.
        year: The text's estimated year.
        lean: Its `Evidence.lean`.
    """
    span = model.years

    def compute_step(step_year: int) -> float:
        index = step_year - span.start
        if not 0 < index < len(span):
            return 0
        return float(contribution[index:].mean() - contribution[:index].mean())

    if (last_year := _find_reform_year(model, word)) and compute_step(last_year + 1) < 0:
        return "spelling", f"a spelling dropped by {last_year}"
    first, last = _find_peak(contribution, span)
    lexicon = model.tables.get("lexicon")
    if entry := lexicon and _index_lexicon(lexicon).get(word):
        if lean > 0 and compute_step(entry.appears) > 0 and first <= entry.appears + RAMP_YEARS:
            return "word", f"rare before {entry.appears}"
        if lean < 0 and compute_step(entry.disappears + RAMP_YEARS) < 0:
            return "word", f"rare after {entry.disappears + RAMP_YEARS}"
    if (first > year and lean < 0) or (last < year and lean > 0):
        # Its peak is on the opposite side to its lean, which its trough explains.
        return "word", f"speaks against {_format_period(*_find_peak(-contribution, span), span)}"
    return "word", f"points to {_format_period(first, last, span)}"


def _compute_rival_weights(
    distribution: FloatArray, lags: NDArray[np.int64], year_columns: slice
) -> FloatArray:
    """Return weights over the model's years, which sum to 1 and are 0 at the estimate.

    Half go to the other years by their probability, and half by their nearness to the estimate.

    Args:
        distribution: The estimate's.
        lags: Each of the model's years minus the estimate.
        year_columns: The years of `distribution`.
    """
    weights = np.zeros((2, len(lags)))
    weights[0, year_columns], weights[1] = distribution, np.exp(-np.abs(lags) / _LEAN_DECAY_YEARS)
    weights[:, lags == 0] = 0
    weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-30)
    return (weights.sum(axis=0) / weights.sum()).astype(np.float32)


def _is_in_dictionary(word: str) -> bool:
    return simplemma.is_known(word, "fr")


def _describe_year(entity: PrintedYear, normalized: str) -> str:
    year, kinds = entity
    if min(kinds) >= dates.REPUBLICAN_YEAR:
        return f"a Republican year, mostly in {year}"
    if dates.HEADER_DATE in kinds:
        note = "the year of a date at the head of the text"
    else:
        note = "the year of a printed date" if kinds & _DATE_KINDS else "a printed year"
    return note if normalized == str(year) else f"read as {year}, {note}"


def _describe_weekday(date: WeekdayDate, normalized: str, year: int, years: range) -> str:
    matching_years = date.find_matching_years(years)
    nearest_years = sorted(matching_years, key=lambda other: abs(other - year))[:_MAX_LISTED_YEARS]
    listing = ", ".join(map(str, sorted(nearest_years))) or "none of these years"
    is_misread = not re.search(rf"\b0?{date.day}(?:er|re)?\b", normalized)
    prefix = f"(read as day {date.day}) " if is_misread else ""
    suffix = ", among other years" if len(matching_years) > len(nearest_years) else ""
    return f"{prefix}fits {listing}{suffix}"


def _format_period(first: int, last: int, span: range) -> str:
    if first == last:
        return str(first)
    if (first == span[0]) == (last == span[-1]):
        return f"{first}–{last}"
    return f"{last} or earlier" if first == span[0] else f"{first} or later"


def _find_peak(curve: FloatArray, span: range) -> tuple[int, int]:
    """Return the first and last years of the run of high values around the maximum of `curve`."""
    peak, mean = int(curve.argmax()), curve.mean()
    low_indices = np.flatnonzero(curve < mean + _PEAK_FRACTION * (curve[peak] - mean))
    first = low_indices[low_indices < peak].max(initial=-1) + 1
    last = low_indices[low_indices > peak].min(initial=len(span)) - 1
    return span[first], span[last]


def _find_reform_year(model: Model, word: str) -> int:
    """Return the last year of the old spelling `word`, or 0 if no reform changed it."""
    for reform in SPELLING_REFORMS:
        # "François" is far more often the name than an old "français".
        if (modern_word := reform.to_modern_spelling(word)) == word or word == "françois":
            continue
        for scorer in model.scorers.values():
            if isinstance(scorer, SvmScorer):
                markers, batch = scorer.vectorizer.markers, Batch.from_texts([word])
                return int(
                    markers.find_matches(batch, MarkerKind.OLD_SPELLING).years.max(initial=0)
                )
        if model.segment_scorer:
            # The default method has no list, so it must know the modern form, as a later word.
            scores = model.segment_scorer.score(Batch.from_texts([word, modern_word]))
            index = reform.last_year + 1 - model.first_year
            if scores[1].any() and 0 < index < len(model.years):
                old_step, new_step = scores[:, index:].mean(axis=1) - scores[:, :index].mean(axis=1)
                return reform.last_year if old_step < new_step else 0
    return 0


@lru_cache(maxsize=4)
def _index_lexicon(lexicon: Lexicon) -> dict[str, LexiconEntry]:
    return {entry.word: entry for entry in lexicon.list_entries()}
