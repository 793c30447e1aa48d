"""The resource tables that a model carries, from which other models can be trained."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from diachro_fast.kernels.events import EVENT_DTYPE, emit_person_events
from diachro_fast.model.batch import Batch, Indices, LocatedFeatures, Scores
from diachro_fast.model.events import NO_EVENTS, LagCurves, Person, YearEvents
from diachro_fast.model.phrases import PhraseMatcher

EVIDENCE_KINDS = (
    "listed",
    "corpus",
    "tlfi",
    "gbooks",
    "first_use",
    "first_use_not_in_littre",
    "not_in_littre",
    "reform_oi",
    "reform_ans",
    "reform_ege",
    "old_spelling",
    "last_use",
)
"""How a lexicon entry was dated. The order is part of the model format.

After the first two, they are the values of the `evidence` column of `dated_forms.tsv`.
"""
LISTED_EVIDENCE = EVIDENCE_KINDS.index("listed")
"""The entry is from a table that does not say how it was dated."""
CORPUS_EVIDENCE = EVIDENCE_KINDS.index("corpus")
"""The entry was derived from the corpus of the lexicon's sketch."""


class LexiconEntry(NamedTuple):
    """A dated word or phrase.

    Attributes:
        word: Its normalized spelling.
        appears: The year in which it enters use, or 0.
        disappears: The year in which it leaves use, or 0.
        evidence: An index into `EVIDENCE_KINDS`.
        is_attested: False for an inflection that is dated only through its lemma.
    """

    word: str
    appears: int
    disappears: int
    evidence: int = LISTED_EVIDENCE
    is_attested: bool = True


@dataclass(eq=False)
class Lexicon:
    """Neologisms and archaisms: the fields of `LexiconEntry`, as columns.

    Attributes:
        words: The sorted words in UTF-8, one per line.
        appears: Shape (words,).
        disappears: Shape (words,).
        sketch: Hashes of a few passages of the corpus that it was derived from, to detect leakage.
        evidence: Shape (words,), or None in format 1. Read it with `get_evidence`.
        is_attested: Shape (words,), or None in format 1. Read it with `get_attested_mask`.
        evidence_weights: Shape (EVIDENCE_KINDS,). The reliability of each kind, from 0 to 1, or
            None if it was not measured.
    """

    words: NDArray[np.uint8]
    appears: NDArray[np.int16]
    disappears: NDArray[np.int16]
    sketch: NDArray[np.uint32]
    evidence: NDArray[np.uint8] | None = field(default=None, kw_only=True)
    is_attested: NDArray[np.bool_] | None = field(default=None, kw_only=True)
    evidence_weights: NDArray[np.float32] | None = field(default=None, kw_only=True)

    @classmethod
    def from_entries(
        cls,
        entries: Iterable[LexiconEntry],
        sketch: Iterable[int] = (),
        evidence_weights: NDArray[np.float32] | None = None,
    ) -> Self:
        """Build a lexicon of `entries`. `sketch` and `evidence_weights` become its attributes."""
        entries = sorted(entries)
        return cls(
            np.frombuffer("\n".join(entry.word for entry in entries).encode(), np.uint8),
            np.array([entry.appears for entry in entries], np.int16),
            np.array([entry.disappears for entry in entries], np.int16),
            np.fromiter(sketch, np.uint32),
            evidence=np.array([entry.evidence for entry in entries], np.uint8),
            is_attested=np.array([entry.is_attested for entry in entries], np.bool_),
            evidence_weights=evidence_weights,
        )

    def __len__(self) -> int:
        return len(self.appears)

    def list_words(self) -> list[str]:
        """Return the sorted words."""
        return self.words.tobytes().decode().splitlines()

    def list_entries(self) -> list[LexiconEntry]:
        """Return the entries, sorted by word."""
        columns = self.appears, self.disappears, self.get_evidence(), self.get_attested_mask()
        lists = [column.tolist() for column in columns]
        return list(map(LexiconEntry, self.list_words(), *lists, strict=True))

    def get_evidence(self) -> NDArray[np.uint8]:
        """Return each entry's index into `EVIDENCE_KINDS`."""
        if self.evidence is not None:
            return self.evidence
        return np.full(
            len(self), CORPUS_EVIDENCE if len(self.sketch) else LISTED_EVIDENCE, np.uint8
        )

    def get_attested_mask(self) -> NDArray[np.bool_]:
        """Return whether each entry occurs in its source, and is not a generated inflection."""
        return np.ones(len(self), np.bool_) if self.is_attested is None else self.is_attested

    def get_weights(self) -> NDArray[np.float32]:
        """Return the reliability of each entry's kind of evidence, from 0 to 1."""
        if self.evidence_weights is None:
            return np.ones(len(self), np.float32)
        return self.evidence_weights[self.get_evidence()]

    def hash_entries(self) -> NDArray[np.uint32]:
        """Return the key of each entry of one token, and 0 for each phrase."""
        keys, offsets = Batch.from_texts(self.list_words()).hash_unigrams()
        return np.where(np.diff(offsets) == 1, keys[offsets[:-1]], np.uint32(0))


@dataclass(eq=False)
class Gazetteer:
    """People whose names have two tokens or more. Each array is indexed by a name's phrase id.

    Attributes:
        names: The names, and then any phrases of a `PhraseScorer`, whose birth is 0.
        births: The year of birth: the earliest, among homonyms.
        deaths: The year of death, or 0 if it is unknown.
        is_ambiguous: Whether the name has several birth years.
        is_french: Whether the person is French.
        is_screened: Whether the false names were dropped, by comparison with a corpus.
    """

    names: PhraseMatcher
    births: NDArray[np.int16]
    deaths: NDArray[np.int16]
    is_ambiguous: NDArray[np.bool_]
    is_french: NDArray[np.bool_]
    is_screened: bool = field(default=False, kw_only=True)

    def get_person(self, name_id: int) -> Person | None:
        """Return the person with the phrase id `name_id`, or None if the birth year is unknown."""
        birth, death = int(self.births[name_id]), int(self.deaths[name_id])
        return Person(name_id, birth, death, bool(self.is_french[name_id])) if birth else None

    def find_events(self, batch: Batch) -> YearEvents:
        """Return the birth and the death of each distinct person named in each text of `batch`."""
        matches = self.names.find_matches(batch)
        if not len(matches.text_indices):
            return NO_EVENTS
        # For a typical text's few matches, this is much faster than `drop_duplicates`.
        pairs = set(zip(matches.text_indices.tolist(), matches.phrase_ids.tolist(), strict=True))
        if not (named_pairs := sorted(pair for pair in pairs if self.births[pair[1]])):
            return NO_EVENTS
        columns = np.array(named_pairs, order="F").T
        events = np.empty(2 * len(pairs), EVENT_DTYPE)
        count = emit_person_events(
            columns[0], columns[1], self.births, self.deaths, self.is_french, events
        )
        return events[:count]


@dataclass(eq=False)
class PhraseScorer:
    """For `fused`, scores the lexicon's entries of several words. Its embeddings have the others.

    Attributes:
        matcher: That of the model's gazetteer, so that one search finds the names and the phrases.
        years: Shape (2, phrases). By phrase id, the years of appearance and of disappearance, or 0.
        curves: The lag curves of those two kinds of event.
    """

    matcher: PhraseMatcher
    years: NDArray[np.int16]
    curves: LagCurves

    def score(self, batch: Batch) -> Scores:
        """Return the log-odds that the distinct phrases of each text of `batch` add to it."""
        return self.curves.score(self._find_events(batch)[0], batch.count)

    def locate_features(self, batch: Batch) -> LocatedFeatures:
        """Return the events of a `batch` of one text, each at the first token of its phrase."""
        events, token_indices = self._find_events(batch)
        return LocatedFeatures(token_indices, partial(self.curves.score_groups, events))

    def _find_events(self, batch: Batch) -> tuple[YearEvents, Indices]:
        matches = self.matcher.find_matches(batch).drop_duplicates()
        kinds, indices = self.years[:, matches.phrase_ids].nonzero()
        events = np.ones(len(kinds), EVENT_DTYPE)
        events["text"], events["kind"] = matches.text_indices[indices], kinds
        events["year"] = self.years[kinds, matches.phrase_ids[indices]]
        return events, matches.token_indices[indices]


@dataclass(eq=False)
class OfficeTerms:
    """The terms of office of deputies, senators and ministers. Each array has shape (terms,).

    Attributes:
        surnames: The key of the last token of the holder's name.
        starts: The term's first year.
        ends: The term's last year.
        prominence: How well known the holder is.
    """

    surnames: NDArray[np.uint32]
    starts: NDArray[np.int16]
    ends: NDArray[np.int16]
    prominence: NDArray[np.uint8]


@dataclass(eq=False)
class WordFrequencySeries:
    """The frequencies of words that came into use, in a newspaper that outlived the model's span.

    Attributes:
        keys: Shape (words,). Each word's key.
        years: Shape (periods,). Each period's first year.
        counts: Shape (words, periods). `16 * log(1 + count)`.
    """

    keys: NDArray[np.uint32]
    years: NDArray[np.int16]
    counts: NDArray[np.uint8]
