"""Screening the resource tables against the corpus: false names, and contradicted lexicon entries.

The tables are compiled by others from many sources. They list ordinary phrases as people ("le
grand"), and proper nouns and OCR fragments as neologisms ("liége", "toire").
"""

from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from diachro_fast.model.batch import Batch
from diachro_fast.model.paper import RAMP_YEARS
from diachro_fast.model.phrases import PhraseMatcher
from diachro_fast.model.resources import CORPUS_EVIDENCE, EVIDENCE_KINDS, Gazetteer, Lexicon
from diachro_fast.model.terms import TermIndex
from diachro_fast.training.corpus import Corpus, FloatArray
from diachro_fast.training.lexicon import derive_lexicon, is_derived_from
from diachro_fast.training.ngram_counts import YearlyCounts, count_terms_by_year
from diachro_fast.training.resources import ResourceTables

MIN_NAME_TOKEN_LENGTH = 3
"""A name with no token this long is only initials."""
MIN_PUBLIC_AGE = 10
"""A mention of a younger person is premature."""
# A name is false if at least this many groups, and this fraction of the groups that have it,
# mention it prematurely. One mention may be a misdated text.
_MIN_PREMATURE_GROUP_COUNT, _MIN_PREMATURE_FRACTION = 2, 0.1
# An entry is contradicted if it has at least this many occurrences while out of use, and this
# fraction of those that a word of constant frequency would have.
_MIN_VIOLATION_COUNT, _MIN_VIOLATION_RATIO = 3, 0.25
# So that a few frequent words do not decide the weight of their kind of evidence.
_MAX_COUNT_PER_ENTRY = 10
# The weight of a kind is shrunk towards this value, as if by this many expected occurrences.
_PRIOR_WEIGHT, _PRIOR_COUNT = 0.8, 50


class _Violations(NamedTuple):
    """For each entry: its occurrences, those while out of use, and how many would be by chance."""

    totals: NDArray[np.float64]
    observed: NDArray[np.float64]
    expected: NDArray[np.float64]


def prepare_tables(tables: ResourceTables, corpus: Corpus) -> ResourceTables:
    """Return `tables` with no false names and, if it has no lexicon, with one built for `corpus`.

    The tables of an earlier model, and a user's `lexicon.tsv`, are left as they are.
    """
    tables = tables.copy()
    if not tables["people"].is_screened:
        tables["people"] = drop_false_names(tables["people"], corpus)
    if "lexicon" not in tables:
        dated_forms = tables.get("dated_forms", Lexicon.from_entries([]))
        tables["lexicon"] = complete_lexicon(dated_forms, corpus)
    return tables


def drop_false_names(gazetteer: Gazetteer, corpus: Corpus) -> Gazetteer:
    """Return `gazetteer` without the initials, and the names that `corpus` prints too early.

    Such a name is an ordinary phrase, or belongs to an unlisted homonym.
    """
    pair_blocks, year_blocks = [], []
    for chunk in corpus.iter_chunks():
        text_indices, name_ids, _ = gazetteer.names.find_matches(chunk.batch)
        pair_blocks.append(name_ids << 32 | chunk.groups[text_indices])
        year_blocks.append(chunk.years[text_indices])
    pairs, years = np.concatenate(pair_blocks), np.concatenate(year_blocks)
    is_premature = years < gazetteer.births[pairs >> 32] + MIN_PUBLIC_AGE
    names = gazetteer.names.list_phrases()
    group_counts = np.bincount(np.unique(pairs) >> 32, minlength=len(names))
    premature_counts = np.bincount(np.unique(pairs[is_premature]) >> 32, minlength=len(names))
    limits = np.maximum(_MIN_PREMATURE_GROUP_COUNT, _MIN_PREMATURE_FRACTION * group_counts)
    token_lengths = np.array([max(map(len, name.split())) for name in names])
    mask = (premature_counts < limits) & (token_lengths >= MIN_NAME_TOKEN_LENGTH)
    if mask.all():
        return replace(gazetteer, is_screened=True)
    return Gazetteer(
        PhraseMatcher.from_phrases(list(compress(names, mask))),
        gazetteer.births[mask],
        gazetteer.deaths[mask],
        gazetteer.is_ambiguous[mask],
        gazetteer.is_french[mask],
        is_screened=True,
    )


def complete_lexicon(lexicon: Lexicon, corpus: Corpus) -> Lexicon:
    """Return the entries of `lexicon` that `corpus` does not contradict, and those of `corpus`.

    The result has the sketch of `corpus`, and a weight for each kind of evidence: 1 less the ratio
    of its occurrences out of use to those that undated words would have.
    """
    word_counts = count_terms_by_year(corpus, "words")
    derived = derive_lexicon(corpus, word_counts)
    violations = _count_violations(lexicon, word_counts, corpus.span)
    limits = np.maximum(_MIN_VIOLATION_COUNT, _MIN_VIOLATION_RATIO * violations.expected)
    entries = compress(lexicon.list_entries(), violations.observed < limits)
    entry_by_word = {entry.word: entry for entry in (*derived.list_entries(), *entries)}
    weights = _estimate_weights(lexicon, violations)
    return Lexicon.from_entries(entry_by_word.values(), derived.sketch, weights)


def select_independent_lexicon(tables: ResourceTables, corpus: Corpus) -> Lexicon:
    """Return the entries of the lexicon in `tables` that do not encode the years of `corpus`.

    Weights that are fitted on held-out folds of `corpus` would trust the other entries too much.
    The dropping of contradicted entries also encodes those years, so `dated_forms` is returned
    whole if `tables` has it.
    """
    lexicon: Lexicon = tables["lexicon"]
    if dated_forms := tables.get("dated_forms"):
        return replace(dated_forms, evidence_weights=lexicon.evidence_weights)
    if not is_derived_from(lexicon, corpus):
        return lexicon
    entries = (entry for entry in lexicon.list_entries() if entry.evidence != CORPUS_EVIDENCE)
    return Lexicon.from_entries(entries, evidence_weights=lexicon.evidence_weights)


def _count_violations(lexicon: Lexicon, word_counts: YearlyCounts, span: range) -> _Violations:
    """Count each word beyond `RAMP_YEARS` from its period of use. A phrase has no count."""
    tokens = Batch.from_texts(lexicon.list_words()).tokens
    row_ids = TermIndex.from_terms(word_counts.terms).look_up(tokens.hashes[tokens.offsets[:-1]])
    indices = np.flatnonzero((row_ids > 0) & (np.diff(tokens.offsets) == 1))
    counts = word_counts.counts[row_ids[indices].astype(np.int64) - 1].tocoo()
    entry_indices, labels = indices[counts.row], counts.col

    starts = np.clip(lexicon.appears - RAMP_YEARS - span.start, 0, len(span))
    last_years = np.where(lexicon.disappears, lexicon.disappears + RAMP_YEARS, span.stop)
    stops = np.clip(last_years + 1 - span.start, starts, len(span))
    is_violation = (labels < starts[entry_indices]) | (labels >= stops[entry_indices])
    totals = np.bincount(entry_indices, counts.data, len(lexicon)).astype(np.float64)
    observed = np.bincount(entry_indices, counts.data * is_violation, len(lexicon))
    token_sums = np.append(0, np.cumsum(np.asarray(word_counts.counts.sum(axis=0), np.float64)))
    expected = totals * (1 - (token_sums[stops] - token_sums[starts]) / token_sums[-1])
    return _Violations(totals, observed.astype(np.float64), expected)


def _estimate_weights(lexicon: Lexicon, violations: _Violations) -> FloatArray:
    """Return the weight of each of `EVIDENCE_KINDS`. One with no entry gets `_PRIOR_WEIGHT`."""
    scales = _MAX_COUNT_PER_ENTRY / np.maximum(violations.totals, _MAX_COUNT_PER_ENTRY)
    observed, expected = (
        np.bincount(lexicon.get_evidence(), scales * counts, len(EVIDENCE_KINDS))
        for counts in (violations.observed, violations.expected)
    )
    ratios = (observed + (1 - _PRIOR_WEIGHT) * _PRIOR_COUNT) / (expected + _PRIOR_COUNT)
    weights: FloatArray = np.clip(1 - ratios, 0, 1).astype(np.float32)
    return weights
