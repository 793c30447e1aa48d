"""The cosine scorer and its terms, against references written with SciPy and dictionaries."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from scipy import sparse

from diachro_fast.kernels.sparse import count_distinct_terms
from diachro_fast.model.batch import Batch
from diachro_fast.model.phrases import normalize_phrases
from diachro_fast.model.terms import TermIndex, list_terms
from diachro_fast.readers.corpus import DatedText
from diachro_fast.training.corpus import Corpus
from diachro_fast.training.ngram_counts import count_terms_by_year
from diachro_fast.training.paper_scorers import fit_cosine, load_lemma_index, read_reference_counts

LEMMAS = {"maisons": "maison", "chevaux": "cheval", "était": "être", "sont": "être"}


def list_reference_terms(text, kind):
    if kind == "grams":
        normalized = Batch.from_texts([text]).decode_text(0)
        return [normalized[start : start + 5] for start in range(len(normalized) - 4)]
    words = normalize_phrases([text])[0].split()
    if kind.startswith("lemma"):
        words = [LEMMAS.get(word, word) for word in words]
    return list(pairwise(words)) if kind.endswith("pairs") else words


def compute_reference_cosine(year_counters, text_counters):
    """A term that occurs in no year gets the idf of a term of a single year."""
    terms = {term for counter in year_counters + text_counters for term in counter}
    column_by_term = {term: column for column, term in enumerate(terms)}

    def compute_frequencies(counters):
        matrix = sparse.lil_matrix((len(counters), len(terms)))
        for row, counter in enumerate(counters):
            total = counter.total()
            for term, count in counter.items():
                matrix[row, column_by_term[term]] = count / total
        return matrix.tocsr()

    def normalize_rows(matrix):
        norms = sparse.linalg.norm(matrix, axis=1)
        return sparse.diags(1 / np.where(norms, norms, 1)) @ matrix

    years, texts = compute_frequencies(year_counters), compute_frequencies(text_counters)
    document_count = sum(map(bool, year_counters))
    idf = sparse.diags(np.log(document_count / np.maximum(years.getnnz(axis=0), 1)))
    return (normalize_rows(texts @ idf) @ normalize_rows(years @ idf).T).toarray()


@pytest.mark.parametrize("kind", ["grams", "words", "word-pairs", "lemmas", "lemma-pairs"])
def test_scores_match_scipy_reference(make_records, kind):
    records = [record for record in make_records(120, seed=1) if record.year != 1830]
    records.append(DatedText("très souvent " * 400, 1840))
    texts = [record.text for record in make_records(12, seed=2)]
    texts += ["", "a", "très souvent, des mots inconnus", "le cheval est maison", "zzz " * 9000]
    lemma_index = TermIndex.from_terms(
        Batch.from_texts(list(LEMMAS)).tokens.hashes,
        Batch.from_texts(list(LEMMAS.values())).tokens.hashes,
    )
    corpus = Corpus.from_records(records)
    year_counters = [Counter() for _ in corpus.span]
    for record in records:
        year_counters[record.year - corpus.span.start].update(
            list_reference_terms(record.text, kind)
        )
    text_counters = [Counter(list_reference_terms(text, kind)) for text in texts]
    expected = compute_reference_cosine(year_counters, text_counters)
    cosine = fit_cosine(count_terms_by_year(corpus, kind, lemma_index), kind, lemma_index)
    assert len(cosine.matrix.dense) > 1 and len(cosine.matrix.data) > 0
    scores = cosine.score(Batch.from_texts(texts))
    np.testing.assert_allclose(scores, expected, rtol=1e-4, atol=1e-8)


def test_count_table_replaces_corpus(tmp_path):
    path, span = tmp_path / "counts.tsv", range(1800, 1803)
    lines = ["Roi\t1800\t40", "roi\t1800\t20", "roi\t1801\t11", "loi\t1801\t30", "loi\t1800\t10"]
    lines += ["gare\t1802\t50", "gare_NOUN\t1800\t50", "la gare\t1800\t99", "gare\t1900\t99"]
    path.write_text("\n".join(["word\tyear\tcount", *lines]), "utf-8")
    cosine = fit_cosine(read_reference_counts([path], "words", None, span), "words", None)
    year_counters = [Counter(roi=60), Counter(roi=11, loi=30), Counter(gare=50)]
    expected = compute_reference_cosine(year_counters, [Counter(roi=2, loi=1, la=1, gare=1)])
    scores = cosine.score(Batch.from_texts(["roi roi loi la gare"]))
    np.testing.assert_allclose(scores, expected, rtol=1e-5)

    doubled = read_reference_counts([path, path], "words", None, span)
    assert doubled.counts.sum() == 2 * (60 + 41 + 50)


def test_lemmas_merge_inflections_but_not_old_spellings():
    def list_lemmas(text):
        return list_terms(Batch.from_texts([text]), "lemmas", load_lemma_index())[0].tolist()

    assert list_lemmas("Chevaux mangeaient enfants") == list_lemmas("cheval manger enfant")
    assert not set(list_lemmas("enfans avoit")) & set(list_lemmas("enfants avait"))


@pytest.mark.parametrize("seed", range(20))
def test_term_counts_and_index_match_python_collections(seed):
    rng = np.random.default_rng(seed)
    offsets = np.append(0, np.cumsum(rng.integers(0, 60, rng.integers(0, 9))))
    terms = rng.integers(0, 40, offsets[-1]).astype(np.uint64) << np.uint64(seed * 3)
    unique_terms, counts, unique_offsets = count_distinct_terms(terms, offsets)
    pairs = list(zip(unique_terms.tolist(), counts.tolist(), strict=True))
    for bounds, unique_bounds in zip(pairwise(offsets), pairwise(unique_offsets), strict=True):
        assert pairs[slice(*unique_bounds)] == list(Counter(terms[slice(*bounds)].tolist()).items())
    indexed = terms[:20].tolist()
    expected_ids = [indexed.index(term) + 1 if term in indexed else 0 for term in terms.tolist()]
    assert TermIndex.from_terms(terms[:20]).look_up(terms).tolist() == expected_ids
