"""The entry points: a whole explanation, with its sections, or only the top evidence."""

import re
from typing import NamedTuple

import numpy as np

from diachro_fast.errors import DiachroError
from diachro_fast.estimate import Estimate
from diachro_fast.explain.evidence import EvidenceRanker, format_quote
from diachro_fast.explain.result import Evidence, Explanation, PrintedDate, Section
from diachro_fast.model.batch import Indices
from diachro_fast.model.predict import Predictor
from diachro_fast.readers.document import PAGE_BREAK

MAX_CHARACTERS = 10_000_000
"""The limit on a text's length: each distinct word takes some kilobytes of memory."""
MAX_SUPPORTING_EVIDENCE, MAX_OPPOSING_EVIDENCE = 20, 4
OTHER_WORDS = "other words"
"""The name of the term that sums all the units that are not listed as evidence."""
MIN_SECTION_TOKENS = 400
MAX_SECTIONS = 60
MAX_DATES = 8

# A text with no page breaks is split only into enough sections to show a trend.
_MIN_UNPAGED_SECTIONS = 5
_MIN_BOUNDARIES_PER_SECTION = 4
_CONTEXT_CHARACTERS = 50
_LINE_OR_SENTENCE_END = re.compile(r"\n|(?<=[.!?] )")


class SectionSpan(NamedTuple):
    """The fields of a `Section` that has not been dated yet."""

    start: int
    stop: int
    first_page: int | None
    last_page: int | None


class TopEvidence(NamedTuple):
    """The printed `dates` that decided an estimate, and the most salient other `items`."""

    dates: list[PrintedDate]
    items: list[Evidence]


def explain_text(predictor: Predictor, text: str) -> Explanation:
    """Return `predictor`'s estimate for `text`, with its evidence. See `Dater.explain`.

    Raises:
        DiachroError: If `text` is longer than `MAX_CHARACTERS`.
    """
    if len(text) > MAX_CHARACTERS:
        raise DiachroError(
            f"the text is too long to explain: {len(text):,} characters, and the limit is "
            f"{MAX_CHARACTERS:,}. Take one volume or one page of it"
        )
    model, estimate = predictor.model, predictor.predict(text)
    if estimate.status != "garbled":
        text = predictor.select_text(text)
    if estimate.year is None:
        return Explanation(estimate, model.method, text)

    ranker = EvidenceRanker(model, text, estimate)
    batch, decomposition, columns = ranker.batch, ranker.decomposition, ranker.year_columns
    listed_units = ranker.select_supporting(MAX_SUPPORTING_EVIDENCE)
    listed_units += ranker.select_opposing(MAX_OPPOSING_EVIDENCE)
    unlisted = np.delete(decomposition.contributions, listed_units, axis=0)
    terms = {OTHER_WORDS: unlisted.sum(axis=0, dtype=np.float64)} | decomposition.terms
    spans = split_sections(text, ranker.token_starts)
    section_estimates = predictor.predict_many(text[span.start : span.stop] for span in spans)
    score = model.compute_posterior(batch)[0][0, columns].astype(np.float64)
    scores = {
        name: scorer.score(batch)[0, columns].astype(np.float64)
        for name, scorer in model.get_explained_scorers().items()
    }
    return Explanation(
        estimate,
        model.method,
        text,
        evidence=list(map(ranker.make_evidence, listed_units)),
        terms={name: curve[columns] for name, curve in terms.items()},
        score=score + scores["dates"] if model.date_model else score,
        scorers=scores,
        highlights=ranker.select_highlights(listed_units),
        sections=[
            Section(*span, section_estimate)
            for span, section_estimate in zip(spans, section_estimates, strict=True)
        ],
        dates=_list_dates(predictor, text, estimate, ranker),
    )


def find_top_evidence(
    predictor: Predictor, text: str, count: int = 3, contrast_year: int | None = None
) -> TopEvidence:
    """Return the most salient evidence for a text's estimate, at less cost than `explain_text`.

    Args:
        predictor: Dates the text.
        text: The text.
        count: The maximum number of dates and items. At most half are dates.
        contrast_year: The year to which the estimate is compared. By default, its rivals.

    Returns:
        The evidence, which is empty if `text` gets no year or is longer than `MAX_CHARACTERS`.
    """
    if len(text) > MAX_CHARACTERS or (estimate := predictor.predict(text)).year is None:
        return TopEvidence([], [])
    text = predictor.select_text(text)
    ranker = EvidenceRanker(predictor.model, text, estimate)
    dates = _list_dates(predictor, text, estimate, ranker)[: count // 2]
    items = [
        item
        for item in map(ranker.make_evidence, ranker.select_supporting(count, contrast_year))
        if not any(date.start < item.stop and item.start < date.stop for date in dates)
    ]
    return TopEvidence(dates, items[: count - len(dates)])


def split_sections(text: str, token_starts: Indices) -> list[SectionSpan]:
    """Partition `text` at page breaks or, if it has none, at the ends of lines and sentences.

    Args:
        text: The text.
        token_starts: Each token's start in `text`.

    Returns:
        About `MAX_SECTIONS` sections at most, or none for a short text.
    """
    token_count = len(token_starts)
    section_size = max(MIN_SECTION_TOKENS, token_count // MAX_SECTIONS)
    page_starts = _find_match_ends(PAGE_BREAK, text.rstrip())
    if len(page_starts):
        boundaries = page_starts
    elif token_count < _MIN_UNPAGED_SECTIONS * section_size:
        return []
    else:
        boundaries = _find_match_ends(_LINE_OR_SENTENCE_END, text)
        if len(boundaries) * section_size < _MIN_BOUNDARIES_PER_SECTION * token_count:
            boundaries = token_starts

    boundary_tokens = np.searchsorted(token_starts, boundaries)
    cuts, cut_token = [], 0
    while (index := int(boundary_tokens.searchsorted(cut_token + section_size))) < len(boundaries):
        cut_token = boundary_tokens[index]
        if token_count - cut_token >= section_size // 2:
            cuts.append(int(boundaries[index]))
    if not cuts:
        return []

    def get_page_number(offset: int) -> int | None:
        return int(page_starts.searchsorted(offset, "right")) + 1 if len(page_starts) else None

    return [
        SectionSpan(start, stop, get_page_number(start), get_page_number(stop - 1))
        for start, stop in zip([0, *cuts], [*cuts, len(text)], strict=True)
    ]


def _list_dates(
    predictor: Predictor, text: str, estimate: Estimate, ranker: EvidenceRanker
) -> list[PrintedDate]:
    """Return the printed dates that speak most for `estimate`, each in its context in `text`."""
    page_starts, dates = _find_match_ends(PAGE_BREAK, text.rstrip()), []
    for mention in predictor.find_date_evidence(ranker.batch, estimate)[:MAX_DATES]:
        start, stop = ranker.get_character_span(mention.start, mention.stop)
        before = text[max(start - _CONTEXT_CHARACTERS, 0) : start]
        if start > _CONTEXT_CHARACTERS and PAGE_BREAK not in before:
            before = re.sub(r"^\S*\s+", "…", before)
        after = text[stop : stop + _CONTEXT_CHARACTERS]
        if stop + _CONTEXT_CHARACTERS < len(text) and PAGE_BREAK not in after:
            after = re.sub(r"\s+\S*$", "…", after)
        pieces = text[start:stop], before.rpartition(PAGE_BREAK)[2], after.partition(PAGE_BREAK)[0]
        quote, before, after = map(format_quote, pieces)
        page = int(page_starts.searchsorted(start, "right")) + 1 if len(page_starts) else None
        dates.append(
            PrintedDate(
                mention.kind, quote, before, after, start, stop, page, float(mention.weight)
            )
        )
    return [date for date in dates if date.weight > 0]


def _find_match_ends(pattern: str | re.Pattern[str], text: str) -> Indices:
    return np.array([match.end() for match in re.finditer(pattern, text)], np.int64)
