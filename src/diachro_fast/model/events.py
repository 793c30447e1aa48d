"""Year events, the people and dates that emit them, and the lag curves that score them.

OCR misreads digits and a text cites other years, so no event is trusted outright: each kind has a
learned curve over the lag, which is the year of printing minus the event's year.
"""

from calendar import isleap
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from diachro_fast.kernels import dates
from diachro_fast.kernels.events import (
    BIRTH,
    DEATH,
    EARLY_WEEKDAY_MATCHES,
    EVENT_DTYPE,
    WEEKDAY_MATCHES,
    add_lag_curves,
    emit_weekday_events,
    emit_year_events,
)
from diachro_fast.kernels.jit import RecordArray
from diachro_fast.kernels.normalize import ALPHABET, FIRST_DIGIT
from diachro_fast.model.batch import Batch, Indices, LocatedFeatures, Mention, Scores
from diachro_fast.model.tables import Slots, build_slots, find_row_ids

YearEvents = RecordArray
"""Records of `EVENT_DTYPE`: `text`, `kind`, `year` and `weight`."""
NO_EVENTS: YearEvents = np.zeros(0, EVENT_DTYPE)

MAX_LAG = 120
"""A curve is constant beyond this many years from its event."""

# Commas separate the members of a series, and spaces the spellings of a member.
_WORD_SERIES = {
    dates.JANUARY: "janvier janv,février fevrier févr fév fev,mars,avril avr,mai,juin,"
    "juillet juill juil,août aout aoust aoùt,septembre sept 7bre,octobre oct 8bre,"
    "novembre nov 9bre,décembre decembre déc dec xbre",
    dates.MONDAY: "lundi,mardi,mercredi,jeudi,vendredi,samedi,dimanche",
    dates.REPUBLICAN_YEAR_ONE: ",ii,iii,iv,v,vi,vii,viii,ix,x,xi,xii,xiii,xiv",
}
_WORDS_BY_TYPE = {
    dates.IN: "en",
    dates.SINCE: "depuis dès vers avant jusque",
    dates.OF: "de du",
    dates.YEAR_NOUN: "exercice année saison classe pour budget campagne récolte hiver été",
    dates.UNIT: "fr frs francs franc f livres florins mètres hommes kilos kil kg tonnes hectares",
    dates.AN: "an",
    dates.FIRST_DAY: "1er ler premier 1re",
    dates.REPUBLICAN_MONTH: "vendémiaire brumaire frimaire nivôse nivose pluviôse pluviose "
    "ventôse ventose germinal floréal prairial messidor thermidor fructidor",
}
_MIN_FUZZY_MATCH_LENGTH = 5
_TOKEN_TYPE_SLOT_COUNT = 1 << 15
# This sets the initial capacity. The kernel runs again if its output does not fit.
_TOKENS_PER_MENTION = 64


class Person(NamedTuple):
    """A person named in a text. `name_id` is a phrase id, and a `death` of 0 is unknown."""

    name_id: int
    birth: int
    death: int = 0
    is_french: bool = False

    def list_events(self, span: range) -> list[tuple[int, int]]:
        """Return the kind and year of each event that this entity can emit."""
        return [(BIRTH + self.is_french, self.birth), (DEATH + self.is_french, self.death)]


class PrintedYear(NamedTuple):
    """A year printed in a text, with the kinds of its mentions: see `dates.MENTION_KINDS`."""

    year: int
    kinds: frozenset[int]

    def list_events(self, span: range) -> list[tuple[int, int]]:
        """Return the kind and year of each event that this entity can emit."""
        return [(kind, self.year) for kind in range(WEEKDAY_MATCHES)]


class WeekdayDate(NamedTuple):
    """A day and a month printed after a weekday, which is 0 for Monday."""

    weekday: int
    month: int
    day: int

    def find_matching_years(self, span: range) -> list[int]:
        """Return the years of `span` in which the date falls on the weekday."""
        weekday, month, day = self
        return [year for year in span if dates.compute_weekday(year, month, day) == weekday]

    def list_events(self, span: range) -> list[tuple[int, int]]:
        """Return the kind and year of each event that this entity emits within `span`."""
        kinds = range(WEEKDAY_MATCHES, EARLY_WEEKDAY_MATCHES + (self.month <= 2))
        return list(product(kinds, self.find_matching_years(span)))


@dataclass(eq=False)
class LagCurves:
    """For each kind of event, the score of a year as a function of its lag.

    Attributes:
        first_year: The first year that is scored.
        last_year: The last year that is scored.
        values: Shape (kinds, lags), with the columns of `get_lags`.

    Raises:
        ValueError: If `values` has the wrong number of columns.
    """

    first_year: int
    last_year: int
    values: NDArray[np.float32]

    def __post_init__(self) -> None:
        if self.values.shape[1] != (lag_count := len(self.get_lags(self.span))):
            raise ValueError(f"values must have shape (n, {lag_count}), got {self.values.shape}")

    @staticmethod
    def get_lags(span: range) -> NDArray[np.int64]:
        """Return the lag of each column of the curves that score the years of `span`."""
        return np.arange(-MAX_LAG - len(span), MAX_LAG + len(span) + 1)

    @property
    def span(self) -> range:
        """The years that are scored."""
        return range(self.first_year, self.last_year + 1)

    @property
    def origin(self) -> int:
        """The year of an event whose window starts at the first column."""
        return self.last_year + 1 + MAX_LAG

    def score(self, events: YearEvents, text_count: int) -> Scores:
        """Return the sum of the weighted curves of `events`, for each of `text_count` texts."""
        scores = np.zeros((text_count, self.last_year + 1 - self.first_year), np.float32)
        if len(events):
            add_lag_curves(events, self.origin, self.values, scores)
        return scores

    def score_groups(self, events: YearEvents, group_indices: Indices, group_count: int) -> Scores:
        """Like `score`, but sum `events` by their `group_indices` instead of by text."""
        events = events.copy()
        events["text"] = group_indices
        return self.score(events, group_count)

    def locate_events(self, events: YearEvents, mentions: Sequence[Mention]) -> LocatedFeatures:
        """Split each of one text's `events` evenly among the `mentions`' entities that emit it."""
        first_tokens: dict[Any, int] = {}
        for mention in mentions:
            first_tokens.setdefault(mention.entity, mention.start)
        entities_by_event = defaultdict(list)
        for entity in first_tokens:
            for kind_and_year in entity.list_events(self.span):
                entities_by_event[kind_and_year].append(entity)

        sources = [entities_by_event[key] for key in events[["kind", "year"]].tolist()]
        source_counts = np.array(list(map(len, sources)), np.int64)
        shares = events.repeat(source_counts)
        shares["weight"] /= source_counts.repeat(source_counts)
        entities = [entity for event_sources in sources for entity in event_sources]
        return LocatedFeatures(
            np.array([first_tokens[entity] for entity in entities], np.int64),
            partial(self.score_groups, shares),
            mentions,
            dict(enumerate(entities)),
        )


class DateMentions(NamedTuple):
    """The dates printed in a batch, in token order.

    Attributes:
        years: Records of `YEAR_MENTION_DTYPE`.
        weekdays: Records of `WEEKDAY_MENTION_DTYPE`.
    """

    years: RecordArray
    weekdays: RecordArray

    @staticmethod
    def from_batch(batch: Batch) -> DateMentions:
        """Find the dates in `batch`. The result is cached."""
        return batch.get_cached(DateMentions, _find_date_mentions)

    def list_mentions(self) -> list[Mention]:
        """Return the dates of a batch of one text, as `PrintedYear` and `WeekdayDate` entities."""
        kinds_by_year = defaultdict(set)
        for year, kind in self.years[["year", "kind"]].tolist():
            kinds_by_year[year].add(kind)
        mentions = []
        for token, year, kind in self.years[["token", "year", "kind"]].tolist():
            token_count = 2 if kind >= dates.REPUBLICAN_YEAR else 1
            entity = PrintedYear(year, frozenset(kinds_by_year[year]))
            mentions.append(Mention(entity, token, token + token_count))
        for token, *date in self.weekdays[["token", "weekday", "month", "day"]].tolist():
            mentions.append(Mention(WeekdayDate(*date), token, token + 3))
        return mentions


def find_date_events(batch: Batch, span: range) -> YearEvents:
    """Return the events of the dates printed in `batch`, for a model of the years `span`."""
    years, weekdays = DateMentions.from_batch(batch)
    if not (len(years) or len(weekdays)):
        return NO_EVENTS
    capacity = 4 * len(years) + 3 * len(span) * min(len(weekdays), batch.count)
    events, count = np.empty(capacity, EVENT_DTYPE), 0
    if len(years):
        years = _sort_records(years, ("text", "year", "kind"))
        count = emit_year_events(years, batch.novelty_ratios, span[-1], events)
    if len(weekdays):
        weekdays = _sort_records(weekdays, ("text", "weekday", "month", "day"))
        count = emit_weekday_events(weekdays, span.start, get_calendars(span), count, events)
    return events[:count]


def get_token_types() -> dict[str, int]:
    """Return the token type of each normalized word that can be part of a date."""
    token_types: dict[str, int] = {}
    for token_type, words in _WORDS_BY_TYPE.items():
        token_types |= dict.fromkeys(words.split(), token_type)
    for first_type, members in _WORD_SERIES.items():
        for token_type, words in enumerate(members.split(","), first_type):
            token_types |= dict.fromkeys(words.split(), token_type)
    return token_types


@cache
def get_token_type_slots() -> Slots:
    """Return slots that map token keys to types. A month or a weekday may have one wrong letter."""
    exact_types = get_token_types()
    fuzzy_types = {
        word[:index] + letter + word[index + 1 :]: token_type
        for word, token_type in exact_types.items()
        if dates.JANUARY <= token_type < dates.REPUBLICAN_YEAR_ONE
        and len(word) >= _MIN_FUZZY_MATCH_LENGTH
        for index in range(len(word))
        for letter in ALPHABET[FIRST_DIGIT:]
    }
    token_types = fuzzy_types | exact_types
    keys = Batch.from_texts([" ".join(token_types)]).tokens.keys
    priorities = np.array([1.0 + (word in exact_types) for word in token_types])
    row_ids = np.array(list(token_types.values()))
    return build_slots(keys, row_ids, priorities, _TOKEN_TYPE_SLOT_COUNT)


def _find_date_mentions(batch: Batch) -> DateMentions:
    tokens = batch.tokens
    token_types = find_row_ids(get_token_type_slots(), tokens.keys)
    capacity = len(token_types) // _TOKENS_PER_MENTION
    while True:
        years = np.empty(capacity + 1, dates.YEAR_MENTION_DTYPE)
        weekdays = np.empty(capacity + 1, dates.WEEKDAY_MENTION_DTYPE)
        year_count, weekday_count = dates.find_date_mentions(
            batch.codes,
            tokens.positions,
            tokens.offsets,
            tokens.flags,
            token_types,
            years,
            weekdays,
        )
        if year_count <= capacity and weekday_count <= capacity:
            return DateMentions(years[:year_count], weekdays[:weekday_count])
        capacity = max(year_count, weekday_count)


def _sort_records(records: RecordArray, fields: tuple[str, ...]) -> RecordArray:
    """Equivalent to `np.sort(records, order=fields)`, which is many times slower."""
    if len(records) == 1:
        return records
    return records.take(np.lexsort([records[field] for field in reversed(fields)]))


@cache
def get_calendars(span: range) -> NDArray[np.int64]:
    """Return the weekday of 1 January in each year of `span`, plus 7 in a leap year."""
    return np.array([dates.compute_weekday(year, 1, 1) + 7 * isleap(year) for year in span])
