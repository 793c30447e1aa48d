"""The chronological scorers, SVM and combiners of Garcia-Fernandez et al. (DEFT 2011).

The default method does not import this module. The paper's cosine scorer is in `model.terms`.
"""

import re
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from diachro_fast.kernels.events import EVENT_DTYPE
from diachro_fast.kernels.linalg import FloatArray
from diachro_fast.kernels.sparse import TermArray, count_distinct_terms
from diachro_fast.model.batch import Batch, Indices, LocatedFeatures, Scores
from diachro_fast.model.events import LagCurves, Person, YearEvents
from diachro_fast.model.phrases import NO_MATCHES, PhraseMatcher, PhraseMatches
from diachro_fast.model.resources import Lexicon
from diachro_fast.model.terms import (
    TermCounts,
    TermIndex,
    TermKind,
    TermMatrix,
    count_terms,
    divide_by_norms,
    locate_terms,
)

RAMP_YEARS = 20
SCORE_BEFORE_BIRTH = 0.3
SCORE_OUT_OF_USE = 0.2
TERM_KINDS: tuple[TermKind, ...] = ("words", "word-pairs", "lemmas", "lemma-pairs")

_MIN_LOG_ODDS = -50
# A score of 0 excludes a year, but if the user allows only such years, they still need an order.
_MIN_SCORE = 1e-9
# The calibration hardly distinguishes the years below this fraction of the best score.
_MIN_RELATIVE_SCORE = 1e-3


class SpellingReform(NamedTuple):
    """A reform that changed the ending of some words.

    Attributes:
        last_year: The last year in which the old spelling was printed.
        later_scores: The score of later years, for a text with 0, 1, or more old spellings.
        to_old_rule: The pattern and template of `re.sub`, from the modern ending to the old one.
        to_modern_rule: The reverse. It skips short stems, which are mostly unrelated words
            ("plans", "lois").
    """

    last_year: int
    later_scores: tuple[float, float, float]
    to_old_rule: tuple[re.Pattern[str], str]
    to_modern_rule: tuple[re.Pattern[str], str]

    def to_old_spelling(self, word: str) -> str:
        """Return the normalized `word` as spelled before the reform, or else unchanged."""
        pattern, template = self.to_old_rule
        return pattern.sub(template, word)

    def to_modern_spelling(self, word: str) -> str:
        """Return the normalized `word` as spelled after the reform, or else unchanged."""
        pattern, template = self.to_modern_rule
        return pattern.sub(template, word)


OI_REFORM = SpellingReform(
    last_year=1828,
    later_scores=(1, 0.15, 0),
    to_old_rule=(re.compile(r"a(is|it|ient)$"), r"o\1"),
    to_modern_rule=(re.compile(r"(?:(?<=\w{3})|(?<=^av)|(?<=^ét))o(is|it|ient)$"), r"a\1"),
)
"""From "avoit" to "avait"."""
ANS_REFORM = SpellingReform(
    last_year=1891,
    later_scores=(1, 0, 0),
    to_old_rule=(re.compile(r"([ae]n)ts$"), r"\1s"),
    to_modern_rule=(re.compile(r"(?<=\w{3})([ae]n)s$"), r"\1ts"),
)
"""From "enfans" to "enfants"."""
SPELLING_REFORMS = (OI_REFORM, ANS_REFORM)


class MarkerKind(IntEnum):
    """What the year of a marker phrase means. The values are part of the model format."""

    BIRTH = 0
    NEOLOGISM = 1
    ARCHAISM = 2
    OLD_SPELLING = 3


class MarkerMatches(NamedTuple):
    """The `matches` of one kind of marker, and the `years` of their phrases."""

    matches: PhraseMatches
    years: NDArray[np.int64]

    def to_events(self, weights: FloatArray | None = None) -> YearEvents:
        """Return an event of kind 0 for each match, with `weights` by phrase id, or else 1."""
        events = np.zeros(len(self.years), EVENT_DTYPE)
        events["text"], events["year"] = self.matches.text_indices, self.years
        events["weight"] = 1 if weights is None else weights[self.matches.phrase_ids]
        return events


@dataclass(eq=False)
class Markers:
    """Section 4's dated phrases: names, lexicon entries and old spellings, in one matcher.

    Attributes:
        phrases: The phrases.
        years: Shape (kinds, phrases). 0 where the phrase is not of that `MarkerKind`.
        evidence: Shape (phrases,). A lexicon entry's index into `EVIDENCE_KINDS`. None in format 1.
        weights: Shape (phrases,). The reliability of that evidence. None in format 1.
    """

    phrases: PhraseMatcher
    years: NDArray[np.int16]
    evidence: NDArray[np.uint8] | None = field(default=None, kw_only=True)
    weights: FloatArray | None = field(default=None, kw_only=True)

    @classmethod
    def from_years(
        cls, births: dict[str, int], lexicon: Lexicon, old_spellings: dict[str, int]
    ) -> Self:
        """Index `lexicon`, and the years of `births` and `old_spellings` by normalized phrase."""
        words = lexicon.list_words()
        phrases = sorted({*births, *words, *old_spellings})
        id_by_phrase = {phrase: phrase_id for phrase_id, phrase in enumerate(phrases)}
        name_ids, word_ids, spelling_ids = (
            [id_by_phrase[phrase] for phrase in group] for group in (births, words, old_spellings)
        )
        years = np.zeros((len(MarkerKind), len(phrases)), np.int16)
        years[MarkerKind.BIRTH, name_ids] = list(births.values())
        years[MarkerKind.NEOLOGISM, word_ids] = lexicon.appears
        years[MarkerKind.ARCHAISM, word_ids] = lexicon.disappears
        years[MarkerKind.OLD_SPELLING, spelling_ids] = list(old_spellings.values())
        evidence, weights = np.zeros(len(phrases), np.uint8), np.ones(len(phrases), np.float32)
        evidence[word_ids], weights[word_ids] = lexicon.get_evidence(), lexicon.get_weights()
        return cls(PhraseMatcher.from_phrases(phrases), years, evidence=evidence, weights=weights)

    def find_matches(self, batch: Batch, kind: MarkerKind) -> MarkerMatches:
        """Return the markers of `kind` in `batch`: a person once per text, and a word each time."""
        matches = self.phrases.find_matches(batch)
        matches = matches.take(np.flatnonzero(self.years[kind, matches.phrase_ids]))
        if kind == MarkerKind.BIRTH:
            matches = matches.drop_duplicates()
        return MarkerMatches(matches, self.years[kind, matches.phrase_ids].astype(np.int64))

    def locate_matches(
        self, batch: Batch, matches: PhraseMatches, sum_by_group: Callable[[Indices, int], Scores]
    ) -> LocatedFeatures:
        """Return a feature for each of one text's `matches`, at its person or its first token."""
        people = enumerate(map(self._get_person, matches.phrase_ids.tolist()))
        entities: dict[int, Hashable] = {index: person for index, person in people if person}
        mentions = self.phrases.find_mentions(batch, self._get_person)
        return LocatedFeatures(matches.token_indices, sum_by_group, mentions, entities)

    def _get_person(self, phrase_id: int) -> Person | None:
        birth = int(self.years[MarkerKind.BIRTH, phrase_id])
        return Person(phrase_id, birth) if birth else None


@dataclass(eq=False)
class _MarkerScorer:
    """A scorer of the years `first_year` to `last_year`, from the matches of `markers`."""

    markers: Markers
    first_year: int
    last_year: int

    def _make_curve(self, function: Callable[[Indices], NDArray[np.float64]]) -> LagCurves:
        values = function(LagCurves.get_lags(range(self.first_year, self.last_year + 1)))
        return LagCurves(self.first_year, self.last_year, values[None].astype(np.float32))


@dataclass(eq=False)
class BirthScorer(_MarkerScorer):
    """The product, over the people named, of 0.3 until their birth, rising to 1 in 20 years."""

    def __post_init__(self) -> None:
        self._log_scores = self._make_curve(
            lambda lags: np.log(np.interp(lags, [0, RAMP_YEARS], [SCORE_BEFORE_BIRTH, 1]))
        )

    def score(self, batch: Batch) -> Scores:
        """Return the scores of `batch`, from 0 to 1."""
        events = self.markers.find_matches(batch, MarkerKind.BIRTH).to_events()
        return np.exp(self._log_scores.score(events, batch.count))

    def locate_features(self, batch: Batch) -> LocatedFeatures:
        """Return the people named in a `batch` of one text."""
        births = self.markers.find_matches(batch, MarkerKind.BIRTH)
        sum_by_group = partial(self._log_scores.score_groups, births.to_events())
        features = self.markers.locate_matches(batch, births.matches, sum_by_group)
        return features._replace(inverse_link=np.exp)


@dataclass(eq=False)
class UsageScorer(_MarkerScorer):
    """The mean, over a text's tokens, of 1 while the word is in use, falling to 0.2 in 20 years.

    A word's fall is multiplied by the reliability of its kind of evidence.

    Attributes:
        uses_archaisms: Whether it reads the archaisms, or else the neologisms.
    """

    uses_archaisms: bool

    def __post_init__(self) -> None:
        self._kind = MarkerKind.ARCHAISM if self.uses_archaisms else MarkerKind.NEOLOGISM
        sign = 1 if self.uses_archaisms else -1
        self._losses = self._make_curve(
            lambda lags: np.interp(sign * lags, [0, RAMP_YEARS], [0, 1 - SCORE_OUT_OF_USE])
        )

    def score(self, batch: Batch) -> Scores:
        """Return the scores of `batch`, from 0.2 to 1."""
        events = self.markers.find_matches(batch, self._kind).to_events(self.markers.weights)
        token_counts = np.maximum(np.diff(batch.tokens.offsets), 1).astype(np.float32)
        return 1 - self._losses.score(events, batch.count) / token_counts[:, None]

    def locate_features(self, batch: Batch) -> LocatedFeatures:
        """Return the occurrences of lexicon entries in a `batch` of one text."""
        words = self.markers.find_matches(batch, self._kind)
        events = words.to_events(self.markers.weights)

        def sum_by_group(group_indices: Indices, group_count: int) -> Scores:
            losses = self._losses.score_groups(events, group_indices, group_count)
            return losses / np.float32(-len(batch.tokens.keys))

        return self.markers.locate_matches(batch, words.matches, sum_by_group)._replace(bias=1.0)


@dataclass(eq=False)
class ReformScorer(_MarkerScorer):
    """Penalizes the years after a spelling reform, in a text that has its old spellings."""

    def score(self, batch: Batch) -> Scores:
        """Return the scores of `batch`, from 0 to 1."""
        matches, years = self.markers.find_matches(batch, MarkerKind.OLD_SPELLING)
        scores = np.ones((batch.count, self.last_year + 1 - self.first_year), np.float32)
        for reform in SPELLING_REFORMS:
            text_indices = matches.text_indices[years == reform.last_year]
            counts = np.bincount(text_indices, minlength=batch.count)
            factors = np.array(reform.later_scores, np.float32).take(counts, mode="clip")
            scores[:, max(reform.last_year + 1 - self.first_year, 0) :] *= factors[:, None]
        return scores

    def locate_features(self, batch: Batch) -> LocatedFeatures:
        """Return the old spellings in a `batch` of one text. They share their reform's penalty."""
        matches, years = self.markers.find_matches(batch, MarkerKind.OLD_SPELLING)
        span = np.arange(self.first_year, self.last_year + 1)

        def sum_by_group(group_indices: Indices, group_count: int) -> Scores:
            log_scores = np.zeros((group_count, len(span)), np.float32)
            for reform in SPELLING_REFORMS:
                groups = group_indices[years == reform.last_year]
                factor = np.take(reform.later_scores, len(groups), mode="clip")
                penalties = (span > reform.last_year) * np.log(max(factor, _MIN_SCORE))
                np.add.at(log_scores, groups, penalties / max(len(groups), 1))
            return log_scores

        features = self.markers.locate_matches(batch, matches, sum_by_group)
        return features._replace(inverse_link=np.exp)


@dataclass(eq=False)
class SvmVectorizer:
    """Extracts binary features: a text's terms, its markers, and the years of those markers.

    Attributes:
        lemmas: See `list_terms`.
        markers: The dated phrases.
        marker_kinds: The values of `MarkerKind` that are features.
    """

    lemmas: TermIndex
    markers: Markers
    marker_kinds: list[int]

    def extract_families(self, batch: Batch) -> list[TermCounts]:
        """Return the features of `batch`: a family for each of `TERM_KINDS`, then the markers."""
        families = [count_terms(batch, kind, self.lemmas) for kind in TERM_KINDS]
        terms, matches = self.list_marker_terms(batch)
        order = np.argsort(matches.text_indices, kind="stable")
        offsets = np.searchsorted(matches.text_indices[order], np.arange(batch.count + 1))
        families.append(TermCounts(*count_distinct_terms(terms[order], offsets)))
        return [
            TermCounts(_tag_terms(terms, family), np.ones_like(counts), offsets)
            for family, (terms, counts, offsets) in enumerate(families)
        ]

    def list_marker_terms(self, batch: Batch) -> tuple[TermArray, PhraseMatches]:
        """Return a term for each marker in `batch` and one for its year, and each term's match.

        A year has a term for each kind of evidence in the lexicon, so that the SVMs weigh them.
        """
        evidence = self.markers.evidence
        terms, sources = [np.zeros(0, np.int64)], [NO_MATCHES]
        for kind in self.marker_kinds:
            matches, years = self.markers.find_matches(batch, MarkerKind(kind))
            if evidence is not None and kind in (MarkerKind.NEOLOGISM, MarkerKind.ARCHAISM):
                years += evidence[matches.phrase_ids].astype(np.int64) << 16
            terms += [(2 * kind << 32) + matches.phrase_ids, (2 * kind + 1 << 32) + years]
            sources += [matches, matches]
        columns = map(np.concatenate, zip(*sources, strict=True))
        return np.concatenate(terms).astype(np.uint64), PhraseMatches(*columns)


def _tag_terms(terms: TermArray, family: int) -> TermArray:
    """Make the families disjoint, even for a word that is its own lemma."""
    return terms ^ np.uint64(family << 60)


@dataclass(eq=False)
class SvmScorer:
    """Section 5.2 of the paper: one linear SVM for each year.

    Attributes:
        vectorizer: Extracts the features, which are then scaled to unit norm.
        matrix: The SVMs' weights.
        biases: Shape (years,).
        inverse_temperature: The multiplier from a difference of margins to log-odds.
    """

    vectorizer: SvmVectorizer
    matrix: TermMatrix
    biases: FloatArray
    inverse_temperature: float = 10.0

    def compute_margins(self, batch: Batch) -> Scores:
        """Return the decision function of each year's SVM on each text of `batch`."""
        products, squared_norms = self._multiply_families(batch)
        return divide_by_norms(np.sum(products, 0), np.sum(squared_norms, 0)) + self.biases

    def score(self, batch: Batch) -> Scores:
        """Return each year's odds against the best year: from 0 to 1, as the combiners require."""
        margins = self.compute_margins(batch)
        margins -= margins.max(axis=1, keepdims=True)
        return np.exp(np.maximum(np.float32(self.inverse_temperature) * margins, _MIN_LOG_ODDS))

    def locate_features(self, batch: Batch) -> LocatedFeatures:
        """Return the features of a `batch` of one text. Each is shared among its occurrences."""
        vectorizer = self.vectorizer
        families = [locate_terms(batch, kind, vectorizer.lemmas) for kind in TERM_KINDS]
        marker_terms, matches = vectorizer.list_marker_terms(batch)
        split_matches = matches.take(np.tile(np.arange(len(marker_terms)), 2))
        families.append((marker_terms, split_matches.token_indices))
        family_offsets = np.cumsum([len(tokens) for _, tokens in families[:-1]])
        squared_norm = sum(float(norms[0]) for norms in self._multiply_families(batch)[1])

        def sum_by_group(group_indices: Indices, group_count: int) -> Scores:
            products = np.zeros((group_count, len(self.biases)), np.float32)
            for family, groups in enumerate(np.split(group_indices, family_offsets)):
                terms = _tag_terms(families[family][0], family)
                _, inverse, counts = np.unique(terms, return_inverse=True, return_counts=True)
                shares = 1 / counts[inverse]
                products += self.matrix.multiply_groups(terms, shares, groups, group_count)
            products *= self.inverse_temperature / (squared_norm or 1) ** 0.5
            return products

        features = vectorizer.markers.locate_matches(batch, split_matches, sum_by_group)
        marker_offset = int(family_offsets[-1])
        return features._replace(
            token_indices=np.concatenate([tokens for _, tokens in families]),
            entities={marker_offset + index: entity for index, entity in features.entities.items()},
            bias=self.inverse_temperature * self.biases.astype(np.float64),
            inverse_link=lambda logits: np.exp(np.maximum(logits - logits.max(), _MIN_LOG_ODDS)),
        )

    def _multiply_families(self, batch: Batch) -> tuple[tuple[FloatArray, ...], ...]:
        families = self.vectorizer.extract_families(batch)
        return tuple(zip(*map(self.matrix.multiply_counts, families), strict=True))


def multiply_scores(scores: Iterable[Scores | NDArray[np.float64]]) -> NDArray[np.float64]:
    """Return the elementwise product of `scores`, each first raised to a small positive minimum."""
    product, *factors = (np.maximum(array, _MIN_SCORE, dtype=np.float64) for array in scores)
    for factor in factors:
        product *= factor
    return product


def to_logits(scores: NDArray[np.float64]) -> Scores:
    """Map positive `scores` of shape (texts, years), monotonically, to `Calibration`'s scale."""
    ratios = scores / (_MIN_RELATIVE_SCORE * scores.max(axis=1, keepdims=True))
    return np.log1p(ratios.astype(np.float32))


@dataclass(eq=False)
class ProductCombiner:
    """Section 6's multiplication: the product of all the scores."""

    def combine_scores(self, scores: dict[str, Scores], covariates: FloatArray) -> Scores:
        """Return logits from `scores` by scorer. `covariates` is unused."""
        return to_logits(multiply_scores(scores.values()))


@dataclass(eq=False)
class RegressionCombiner:
    """Section 6's linear regression on the chronological scores, times the product of the others.

    Attributes:
        coefficients: By the name of each chronological scorer.
        intercept: The regression's constant.
    """

    coefficients: dict[str, float]
    intercept: float

    def compute_factors(
        self, scores: dict[str, Scores]
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the regression on `scores`, and the product of those that it does not read."""
        similarity = multiply_scores(
            array for name, array in scores.items() if name not in self.coefficients
        )
        chronology = np.full_like(similarity, self.intercept)
        for name, coefficient in self.coefficients.items():
            chronology += coefficient * scores[name].astype(np.float64)
        return np.maximum(chronology, _MIN_SCORE), similarity

    def combine_scores(self, scores: dict[str, Scores], covariates: FloatArray) -> Scores:
        """Return logits from `scores` by scorer. `covariates` is unused."""
        chronology, similarity = self.compute_factors(scores)
        return to_logits(chronology * similarity)


@dataclass(eq=False)
class WeightedCombiner:
    """Section 6's weighting: the mean of `regression`'s two factors, with `beta` on the first."""

    regression: RegressionCombiner
    beta: float

    def combine_scores(self, scores: dict[str, Scores], covariates: FloatArray) -> Scores:
        """Return logits from `scores` by scorer. `covariates` is unused."""
        chronology, similarity = self.regression.compute_factors(scores)
        return to_logits(self.beta * chronology + (1 - self.beta) * similarity)
