"""Fitting the quality filter, which rejects noise, other languages and text from other eras.

Each statistic of the filter is a mean of per-word weights. This module computes the weights, then
sets the thresholds from the statistics of validation text.
"""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix, vstack

from diachro_fast.kernels import quality as lanes
from diachro_fast.kernels.intrinsics import EMBEDDING_DIM
from diachro_fast.kernels.normalize import FIRST_LETTER, FOREIGN_LETTER, decode_symbols
from diachro_fast.kernels.quality import STATISTIC_COUNT
from diachro_fast.model.batch import Batch
from diachro_fast.model.quality import CONTEMPORARY_FIRST_YEAR, QualityFilter
from diachro_fast.model.resources import WordFrequencySeries
from diachro_fast.model.tables import EmbeddingTable, Slots, build_slots, find_row_ids
from diachro_fast.training.config import TrainingConfig
from diachro_fast.training.corpus import Corpus, FloatArray, IndexArray
from diachro_fast.training.linear_svm import fit_one_vs_rest
from diachro_fast.training.resources import decode_frequencies

type KeyArray = NDArray[np.uint32]

MIN_WORD_COUNT = 20
COMMON_VOCABULARY_SIZE = 100
STYLE_VOCABULARY_SIZE = 5_000
KNOWN_VOCABULARY_SIZE = 20_000
MAX_FILTER_SLOT_COUNT = 200_000
MAX_LOG_RATIO = 4.0
_OLD_SPELLING_VOCABULARY_SIZE = 2_000
_MAX_CROP_COUNT, _CROP_LENGTH = 8_000, 2_000
# Text at least this many years before or after the span is a clear out-of-span example.
_EARLY_MARGIN, _LATE_MARGIN = 25, 15
_MIN_OUT_OF_SPAN_GROUP_COUNT = 20
_RECENT_YEAR_COUNT = 20
_MIN_LATER_WORD_GROUP_COUNT = 6
# In a span that starts before this year, the oldest spellings are those of its own texts.
_OLD_SPELLING_LAST_YEAR = 1650

# The languages that are most frequent in French collections.
_STOP_WORDS_BY_LANGUAGE = {
    "English": "the of and to in is that it was for with his he be by at this which have from are "
    "not had were they their been has would will there we you she her who its",
    "German": "der die und den von zu das mit sich auf für ist im dem nicht ein eine als auch "
    "werden aus hat dass sie nach wird bei einer um noch wie einem über ich sind war",
    "Dutch": "het een van dat op te zijn voor met niet aan ook maar om dan bij nog uit door naar "
    "heeft hij zij wordt werd worden deze zich tot",
    "Spanish": "el los las del por con una para su al como más pero sus este entre cuando muy sin "
    "sobre también hasta hay donde desde todo ha fue era había",
    "Italian": "di che è per della dei delle nel nella alla gli sono più anche questo come dal "
    "degli sua suo ed aveva quella quando essere",
    "Portuguese": "da em um para com não uma os no na dos das ao foi ele seu pelo pela muito",
    "Catalan": "els amb més però aquest dels seva això",
    "Latin": "ad cum ut quod qui sed ex quae atque enim esse sunt autem etiam quam ab hoc nec "
    "eius quia quibus inter vel erat",
    "Polish": "się nie jest że przez jak ale tym oraz który jego tak dla",
    "Czech": "že jako pro jsou který jeho byl bylo nebo také",
    "Romanian": "și în cu că din pentru fost sunt către",
    "Scandinavian": "och att det som på är av för med til ikke og af jag han har inte",
    "Finnish": "ja oli että hän mutta myös ovat joka kun niin",
    "Hungarian": "az hogy nem egy meg volt csak vagy már",
    "Turkish": "bir ve bu için ile olarak daha çok",
    "Breton": "ar hag gant evit eus ket eo oa",
}
# Normalization maps every letter of a non-Latin script to the same symbol.
_NON_LATIN_WORDS = [FOREIGN_LETTER * length for length in range(2, 40)]
FOREIGN_WORDS = " ".join([*_STOP_WORDS_BY_LANGUAGE.values(), *_NON_LATIN_WORDS])

_UNACCENTED_VOWELS = str.maketrans("âêîôûé", "aeioue")
# Substitutions from modern spelling to the spelling in use before 1700.
_OLD_SPELLING_RULES = (
    (
        r"[âêîôû](?=[tmpnlc])|(?:^|(?<=^[drm]))é(?=[tcp])",
        lambda vowel: vowel[0].translate(_UNACCENTED_VOWELS) + "s",
    ),
    (r"(?<=[aouc])i$", "y"),
    (r"(?<=..)[éè]s$", "ez"),
    (r"^sa(?=v|i|ur)", "sça"),
    (r"(?<=.)v", "u"),
    (r"^u", "v"),
    (r"j", "i"),
)
# "oi" and the long s, which OCR reads as f, lasted into the 19th century. So these substitutions
# apply only to forms that are already old.
_VARIANT_RULES = ((r"ai(?=(?:t|s|ent)$)", "oi"), (r"s(?=.)", "f"))


class WordWeights(NamedTuple):
    """The contributions of words to one statistic: their `keys`, and one value each or for all."""

    keys: KeyArray
    values: NDArray[np.floating] | float = 1


class _EraThresholds(NamedTuple):
    min_warn_threshold: float
    min_reject_threshold: float
    # The fraction of in-span text that may get a warning. A tenth of it may be rejected.
    max_warning_rate: float


_ERA_THRESHOLDS = {
    lanes.OLD_SPELLINGS: _EraThresholds(0.008, 0.014, 0.004),
    lanes.NEW_WORDS: _EraThresholds(0.006, 0.014, 0.02),
    lanes.EARLY_STYLE: _EraThresholds(0.0, 0.2, 0.01),
    lanes.LATE_STYLE: _EraThresholds(-0.2, 0.0, 0.005),
}


def fit_quality_filter(config: TrainingConfig) -> QualityFilter:
    """Return the quality filter for `config.corpus`.

    The early and late styles are fitted only if `config.out_of_span_corpus` has enough text from
    before and after the span.
    """
    corpus, rng = config.corpus, np.random.default_rng([config.seed, 1])
    train, validation = next(iter(corpus.split_folds(3)), (corpus, corpus))
    crops = _sample_crops(train, _MAX_CROP_COUNT, rng)
    words, keys, counts = _find_frequent_words(crops)
    is_long = np.array([len(word) >= 4 for word in words], np.bool_)
    foreign_keys = compute_word_keys(FOREIGN_WORDS)
    # OCR reads "les" and "de" as "los" and "do", so words frequent in the corpus are not foreign.
    is_in_corpus = np.isin(foreign_keys, keys[counts > 1e-4 * crops.batch.tokens.offsets[-1]])
    word_weights = [
        (lanes.COMMON, WordWeights(keys[:COMMON_VOCABULARY_SIZE])),
        (lanes.KNOWN, WordWeights(keys[is_long])),
        (lanes.FOREIGN, WordWeights(foreign_keys[~is_in_corpus])),
    ]
    if corpus.span[0] >= _OLD_SPELLING_LAST_YEAR:
        modern_words = words[:_OLD_SPELLING_VOCABULARY_SIZE]
        word_weights.append((lanes.OLD_SPELLINGS, score_old_spellings(corpus, modern_words)))
    if series := config.tables.get("letemps_rising_words"):
        word_weights.append((lanes.NEW_WORDS, score_new_words(corpus, series)))

    svm_problems = {lanes.BOOK: ([crops], crops.is_book)}
    for lane, era in _split_out_of_span_corpus(config).items():
        if lane == lanes.LATE_STYLE:
            word_weights.append((lanes.NEW_WORDS, score_later_words(corpus, era)))
        samples = [_sample_crops(era, _MAX_CROP_COUNT // 4, rng), crops]
        # Without negative examples from the same sources, the SVM would learn the genre.
        if len(same_sources := train.select_texts(np.isin(train.sources, era.sources))):
            samples.append(_sample_crops(same_sources, _MAX_CROP_COUNT // 2, rng))
        svm_problems[lane] = (samples, np.arange(sum(map(len, samples))) < len(samples[0]))
    biases = np.zeros(STATISTIC_COUNT, np.float32)
    style_keys, style_counts = keys[:STYLE_VOCABULARY_SIZE], counts[:STYLE_VOCABULARY_SIZE]
    for lane, (samples, is_positive) in svm_problems.items():
        weights, biases[lane] = _fit_style_svm(samples, is_positive, style_keys, style_counts)
        word_weights.append((lane, WordWeights(style_keys, weights)))

    table, scales = _build_table(word_weights, keys, counts)
    min_word_count = min(MIN_WORD_COUNT, int(np.median(crops.batch.tokens.word_counts)) // 2)
    reject, warn = np.full((2, STATISTIC_COUNT), np.inf, np.float32)
    quality_filter = QualityFilter(
        corpus.span[0], corpus.span[-1], table, scales, biases, reject, warn, min_word_count
    )
    validation_crops = _sample_crops(validation, _MAX_CROP_COUNT, rng)
    statistics = quality_filter.compute_statistics(validation_crops.batch)
    _set_thresholds(quality_filter, statistics, validation.group_count)
    return quality_filter


def _set_thresholds(
    quality_filter: QualityFilter, statistics: FloatArray, group_count: int
) -> None:
    """Set fixed thresholds, relaxed where they would reject the validation text."""
    warn, reject = quality_filter.warn_thresholds, quality_filter.reject_thresholds
    medians = np.median(statistics, axis=0)
    reject[lanes.COMMON] = 0.1 * medians[lanes.COMMON]
    reject[lanes.KNOWN] = 0.125 * medians[lanes.KNOWN]
    reject[lanes.FOREIGN] = 0.05
    reject[lanes.FIGURES] = max(0.7, 2 * medians[lanes.FIGURES])
    for lane, (min_warn, min_reject, rate) in _ERA_THRESHOLDS.items():
        warn[lane] = max(min_warn, float(np.quantile(statistics[:, lane], 1 - rate)))
        reject[lane] = max(min_reject, float(np.quantile(statistics[:, lane], 1 - rate / 10)))
    # Few groups underestimate the upper tail of these statistics.
    for thresholds in (warn, reject):
        thresholds[[lanes.OLD_SPELLINGS, lanes.NEW_WORDS]] *= 1 + 200 / group_count
        if quality_filter.last_year >= CONTEMPORARY_FIRST_YEAR:
            thresholds[lanes.NEW_WORDS] = np.inf


def _split_out_of_span_corpus(config: TrainingConfig) -> dict[int, Corpus]:
    """Return the early and the late texts by lane, for each era that has enough groups."""
    span, corpus = config.corpus.span, config.out_of_span_corpus
    if corpus is None:
        return {}
    eras = {
        lanes.EARLY_STYLE: corpus.select_texts(corpus.years < span[0] - _EARLY_MARGIN),
        lanes.LATE_STYLE: corpus.select_texts(corpus.years > span[-1] + _LATE_MARGIN),
    }
    return {
        lane: era for lane, era in eras.items() if era.group_count >= _MIN_OUT_OF_SPAN_GROUP_COUNT
    }


def _sample_crops(corpus: Corpus, max_count: int, rng: np.random.Generator) -> Corpus:
    crop_count = min(max_count, 2 * int(np.maximum(corpus.lengths // _CROP_LENGTH, 1).sum()))
    probabilities = corpus.compute_sampling_probabilities(np.sqrt(corpus.lengths), 0.7)
    indices = rng.choice(len(corpus), crop_count, p=probabilities)
    return corpus.crop_texts(indices, np.full(crop_count, _CROP_LENGTH), rng)


def _find_frequent_words(corpus: Corpus) -> tuple[list[str], KeyArray, IndexArray]:
    """Return the spellings, keys and counts of the non-numeric tokens, most frequent first."""
    codes, positions = corpus.batch.codes, corpus.batch.tokens.positions
    is_word = codes[positions] >= FIRST_LETTER
    token_keys = corpus.batch.hash_unigrams().keys[is_word]
    keys, first_indices, counts = np.unique(token_keys, return_index=True, return_counts=True)
    order = np.argsort(-counts, kind="stable")[:KNOWN_VOCABULARY_SIZE]
    starts = positions[is_word][first_indices[order]].tolist()
    words = [re.findall(r"\w+", decode_symbols(codes[start : start + 30]))[0] for start in starts]
    return words, keys[order], counts[order]


def _fit_style_svm(
    samples: list[Corpus], is_positive: NDArray[np.bool_], keys: KeyArray, counts: IndexArray
) -> tuple[FloatArray, float]:
    """Fit an SVM on the relative frequencies of `keys`, and return its weights and intercept."""
    slots = build_slots(keys, 1 + np.arange(len(keys)), counts, MAX_FILTER_SLOT_COUNT)
    scales = np.sqrt(counts.sum() / (counts + counts.sum() / 2_000)).astype(np.float32)
    frequencies = vstack([_compute_frequencies(sample, slots, len(keys)) for sample in samples])
    features = frequencies.multiply(scales).tocsr()
    weights = next(fit_one_vs_rest(features, [is_positive], cost=0.1, balance=0.5))
    return weights[:-1] * scales, float(weights[-1])


def _compute_frequencies(corpus: Corpus, slots: Slots, vocabulary_size: int) -> csr_matrix:
    keys, offsets = corpus.batch.hash_unigrams()
    word_ids = find_row_ids(slots, keys)
    values = np.repeat(1 / np.maximum(np.diff(offsets), 1), np.diff(offsets))
    matrix = csr_matrix((values, word_ids, offsets), shape=(len(corpus), 1 + vocabulary_size))
    matrix.sum_duplicates()
    return matrix[:, 1:]


def _build_table(
    word_weights: list[tuple[int, WordWeights]], frequent_keys: KeyArray, counts: IndexArray
) -> tuple[EmbeddingTable, FloatArray]:
    """Merge (lane, weights) pairs into an int8 table, and return it with the scale of each lane."""
    keys = np.unique(np.concatenate([weights.keys for _, weights in word_weights]))
    values = np.zeros((1 + len(keys), EMBEDDING_DIM), np.float32)
    for lane, weights in word_weights:
        values[1 + np.searchsorted(keys, weights.keys), lane] = weights.values
    # In a slot collision, the key with the higher priority is kept.
    priorities = np.ones(len(keys))
    priorities += values[1:, lanes.OLD_SPELLINGS] + values[1:, lanes.NEW_WORDS]
    priorities += 100 * values[1:, lanes.FOREIGN]
    indices, is_in_table = np.searchsorted(keys, frequent_keys), np.isin(frequent_keys, keys)
    priorities += np.bincount(indices, counts * is_in_table, len(keys) + 1)[:-1]
    scales = np.maximum(np.abs(values).max(axis=0), 1e-9) / 127
    rows, row_ids = np.unique(np.rint(values / scales).astype(np.int8), axis=0, return_inverse=True)
    slot_count = min(MAX_FILTER_SLOT_COUNT, 20 * len(keys) + 1)
    slots = build_slots(keys, 1 + row_ids[1:], priorities, slot_count)
    return EmbeddingTable(slots, np.pad(rows, ((1, 0), (0, 0)))), scales[:STATISTIC_COUNT]


def score_old_spellings(corpus: Corpus, modern_words: list[str]) -> WordWeights:
    """Return the old forms of `modern_words` that are rare in `corpus`, such as "estoit" or "luy".

    Each weight is the log ratio of the counts of the modern and the old form, less a margin.
    """
    pairs = [(form, word) for word in modern_words for form in _generate_old_forms(word)]
    keys = compute_word_keys(" ".join(form for pair in pairs for form in pair))
    old_counts, modern_counts = count_word_keys(corpus, keys)[0].reshape(-1, 2).T
    return _select_log_ratios(keys[::2], modern_counts / (old_counts + 1), margin=4)


def score_new_words(corpus: Corpus, series: WordFrequencySeries) -> WordWeights:
    """Return the words of `series` that are far more frequent well after the span of `corpus`.

    Each weight is the log ratio to the frequency in the last years of the span, less a margin.
    """
    last_year, counts = corpus.span[-1], decode_frequencies(series)
    is_later = series.years > last_year + _RECENT_YEAR_COUNT
    if not is_later.any():
        return WordWeights(series.keys[:0], np.zeros(0))
    recent_bins = counts[:, series.years <= last_year][:, -_RECENT_YEAR_COUNT // 5 :]
    recent_counts = recent_bins.max(axis=1, initial=0)
    recent_corpus = corpus.select_texts(corpus.years > last_year - _RECENT_YEAR_COUNT)
    corpus_counts, _ = count_word_keys(recent_corpus, series.keys)
    in_both = (corpus_counts >= 5) & (recent_counts > 0)
    scale = np.median(recent_counts[in_both] / corpus_counts[in_both]) if in_both.any() else 1.0
    later_counts = (counts[:, is_later].mean(axis=1) + counts[:, -1]) / 2
    ratios = later_counts / (np.maximum(recent_counts, scale * corpus_counts) + 5)
    return _select_log_ratios(series.keys, ratios, margin=0.3)


def score_later_words(corpus: Corpus, later_corpus: Corpus) -> WordWeights:
    """Return the words of several groups of `later_corpus` that are rare in `corpus`, like "euros".

    Each weight is the log ratio of the two relative frequencies, less a margin.
    """
    batch = later_corpus.batch
    token_keys, offsets = batch.hash_unigrams()
    is_word = batch.codes[batch.tokens.positions] >= FIRST_LETTER
    token_groups = np.repeat(later_corpus.groups, np.diff(offsets))
    group_key_pairs = np.unique((token_groups << 32 | token_keys)[is_word])
    keys, group_counts = np.unique(group_key_pairs.astype(np.uint32), return_counts=True)
    is_frequent = group_counts >= _MIN_LATER_WORD_GROUP_COUNT
    keys, group_counts = keys[is_frequent], group_counts[is_frequent]
    corpus_counts, token_count = count_word_keys(corpus, keys)
    ratios = group_counts / (corpus_counts + 1) * token_count / offsets[-1]
    return _select_log_ratios(keys, ratios, margin=5)


def compute_word_keys(text: str) -> KeyArray:
    """Return the hash key of each token of `text`."""
    return Batch.from_texts([text]).hash_unigrams().keys


def count_word_keys(corpus: Corpus, keys: KeyArray) -> tuple[IndexArray, int]:
    """Return the count in `corpus` of each of `keys`, and the total number of tokens."""
    unique_keys, inverse = np.unique(keys, return_inverse=True)
    key_count = len(unique_keys)
    slots = build_slots(
        unique_keys, 1 + np.arange(key_count), np.ones(key_count), 64 * key_count + 1
    )
    counts = np.zeros(1 + key_count, np.int64)
    for chunk in corpus.iter_chunks():
        word_ids = find_row_ids(slots, chunk.batch.tokens.keys)
        counts += np.bincount(word_ids, minlength=len(counts))
    # A key evicted by a collision was not counted. It gets the total, so that it is never rare.
    stored_ids = find_row_ids(slots, unique_keys)
    return np.where(stored_ids > 0, counts[1:], counts.sum())[inverse], int(counts.sum())


def _select_log_ratios(keys: KeyArray, ratios: NDArray[np.floating], margin: float) -> WordWeights:
    values = np.minimum(np.log(ratios + 1e-9, dtype=np.float64) - margin, MAX_LOG_RATIO)
    return WordWeights(keys[values > 0], values[values > 0])


def _generate_old_forms(word: str) -> list[str]:
    forms = {word}
    for pattern, replacement in _OLD_SPELLING_RULES:
        forms |= {re.sub(pattern, replacement, form) for form in forms}
    forms.remove(word)
    for pattern, replacement in _VARIANT_RULES:
        forms |= {re.sub(pattern, replacement, form) for form in forms}
    return sorted(forms)
