"""A normalized, dated corpus, and the folds, crops and minibatches that are sampled from it.

Lengths are in symbols of the normalized text, which are roughly characters. A crop is a contiguous
run of whole tokens. Subsets and crops are views: they share the symbols of the original corpus.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d

from diachro_fast.encoding import MojibakeError
from diachro_fast.errors import CorpusError
from diachro_fast.kernels.linalg import MAX_YEAR_COUNT
from diachro_fast.kernels.normalize import SYMBOL_PADDING
from diachro_fast.kernels.tokenize import expand_to_token_boundaries
from diachro_fast.model.batch import Batch
from diachro_fast.preprocessing import prepare_text
from diachro_fast.readers.corpus import DatedText

type FloatArray = NDArray[np.float32]
type IndexArray = NDArray[np.int64]

TARGET_WIDTH = 1.5
"""The standard deviation, in years, of the Gaussian targets of the cross-entropy losses."""

_TEXT_BLOCK_SIZE = 500
_ROW_BLOCK_SIZE = 256
_COLUMN_NAMES = ("years", "days", "groups", "is_book", "sources", "titles")
_BOOK_SAMPLING_WEIGHT = 0.4
# The minimum prior of a year, relative to the uniform prior.
_MIN_RELATIVE_PRIOR = 0.2


@dataclass(eq=False)
class Corpus:
    """Normalized texts with their labels. Each array has the shape (text_count,).

    Attributes:
        batch: The texts.
        span: The years that the model predicts.
        years: The year of each text.
        days: The day of each text, as a `date.toordinal`, or 0 if it is unknown.
        groups: The group id of each text. A group is one newspaper issue or one author.
        is_book: Whether the `kind` of each text is other than "press".
        sources: The name of the collection of each text, or "".
        titles: The id of the serial or the book of each text.
    """

    batch: Batch
    span: range
    years: IndexArray
    days: IndexArray
    groups: IndexArray
    is_book: NDArray[np.bool_]
    sources: NDArray[np.str_]
    titles: IndexArray

    @classmethod
    def from_records(
        cls, records: Iterable[DatedText], years: tuple[int, int] | None = None
    ) -> Self:
        """Build a corpus from the records that have at least one token after `prepare_text`.

        Args:
            records: The dated texts. A record with no group is a group by itself.
            years: The first and last year of the records to keep, or None to keep all.

        Raises:
            CorpusError: If the texts cover a single year, or more than `MAX_YEAR_COUNT` years.
        """
        metadata, batch = _normalize_records(row for row in records if _is_within(row, years))
        group_ids: dict[str | int, int] = {}
        groups = [
            group_ids.setdefault(record.group or index, len(group_ids))
            for index, record in enumerate(metadata)
        ]
        corpus = cls(
            batch,
            range(0),
            np.array([record.year for record in metadata], np.int64),
            np.array([row.day.toordinal() if row.day else 0 for row in metadata], np.int64),
            np.array(groups, np.int64),
            np.array([(record.kind or "press").lower() != "press" for record in metadata], bool),
            np.array([record.source or "" for record in metadata], np.str_),
            np.unique([record.title or "" for record in metadata], return_inverse=True)[1],
        )
        corpus = corpus.select_texts(corpus.lengths > 1)
        if len(np.unique(corpus.years)) < 2:
            suffix = f" within {years[0]}:{years[1]}" if years else ""
            raise CorpusError(f"training needs text from at least two different years{suffix}")
        corpus.span = range(int(corpus.years.min()), int(corpus.years.max()) + 1)
        if len(corpus.span) > MAX_YEAR_COUNT:
            raise CorpusError(
                f"the corpus runs from {corpus.span[0]} to {corpus.span[-1]}, over the limit of "
                f"{MAX_YEAR_COUNT} years: correct the wrong year, or select a span with --years"
            )
        return corpus

    @classmethod
    def partition_records(
        cls, records: Iterable[DatedText], years: tuple[int, int] | None
    ) -> tuple[Self, Self | None]:
        """Split `records`, in one pass, into those within `years` and those outside.

        Returns:
            The two corpora. The second is None if its records do not form a valid corpus.

        Raises:
            CorpusError: If `from_records` rejects the records within `years`.
        """
        out_of_span_records: list[DatedText] = []

        def iter_in_span_records() -> Iterator[DatedText]:
            for record in records:
                if _is_within(record, years):
                    yield record
                else:
                    out_of_span_records.append(record)

        corpus = cls.from_records(iter_in_span_records(), years)
        try:
            return corpus, cls.from_records(out_of_span_records)
        except CorpusError:
            return corpus, None

    @classmethod
    def concatenate(cls, subsets: Sequence[Self]) -> Self:
        """Return the texts of `subsets`, which must be subsets or crops of the same corpus."""
        starts = np.concatenate([subset.batch.starts for subset in subsets])
        stops = np.concatenate([subset.batch.stops for subset in subsets])
        columns = {
            name: np.concatenate([getattr(subset, name) for subset in subsets])
            for name in _COLUMN_NAMES
        }
        return cls(Batch(subsets[0].batch.codes, starts, stops), subsets[0].span, **columns)

    def __len__(self) -> int:
        return len(self.years)

    @property
    def labels(self) -> IndexArray:
        """The index in `span` of the year of each text."""
        return self.years - self.span.start

    @property
    def lengths(self) -> IndexArray:
        """The length of each text."""
        return self.batch.stops - self.batch.starts

    @property
    def group_count(self) -> int:
        """The number of distinct groups."""
        return len(np.unique(self.groups))

    def get_summary(self) -> dict[str, object]:
        """Return the sizes and the sources of the corpus, as stored in a model's metadata."""
        return {
            "texts": len(self),
            "groups": self.group_count,
            "characters": int(self.lengths.sum()),
            "texts_by_source": dict(Counter(filter(None, self.sources.tolist())).most_common()),
        }

    def take(self, indices: IndexArray | slice) -> Self:
        """Return the texts at `indices`, with the same span."""
        columns = {name: getattr(self, name)[indices] for name in _COLUMN_NAMES}
        return replace(self, batch=self.batch.take(indices), **columns)

    def select_texts(self, mask: NDArray[np.bool_]) -> Self:
        """Return the texts where `mask` is true, with the same span."""
        return self.take(np.flatnonzero(mask))

    def select_years(self, span: range) -> Self:
        """Return the texts dated within `span`, which becomes their span."""
        is_within = (span.start <= self.years) & (self.years < span.stop)
        return replace(self.select_texts(is_within), span=span)

    def replace_codes(self, codes: NDArray[np.uint8]) -> Self:
        """Return the same spans of `codes`, an edited copy of the symbols of `batch`."""
        return replace(self, batch=Batch(codes, self.batch.starts, self.batch.stops))

    def sort_by_group(self) -> Self:
        """Return the texts in stable order of group id."""
        return self.take(np.argsort(self.groups, kind="stable"))

    def iter_chunks(self, chunk_length: int = 2_000_000) -> Iterator[Self]:
        """Yield consecutive subsets whose total length is about `chunk_length`.

        A batch caches its tokens. Consume the chunks one at a time, since the tokens of a large
        corpus do not fit in memory.
        """
        boundaries = np.flatnonzero(np.diff(np.cumsum(self.lengths) // chunk_length)) + 1
        for start, stop in zip([0, *boundaries], [*boundaries, len(self)], strict=True):
            yield self.take(slice(start, stop))

    def split_folds(self, fold_count: int) -> list[tuple[Self, Self]]:
        """Return the (train, validation) pairs of a grouped k-fold split.

        Groups are assigned round-robin in order of year, so every fold covers the whole span.
        There are at most as many folds as groups, and none if there is a single group.
        """
        _, first_indices, group_indices = np.unique(
            self.groups, return_index=True, return_inverse=True
        )
        fold_count = min(fold_count, len(first_indices))
        group_ranks = np.argsort(np.argsort(self.years[first_indices], kind="stable"))
        fold_indices = group_ranks[group_indices] % fold_count
        return [
            (self.select_texts(fold_indices != fold), self.select_texts(fold_indices == fold))
            for fold in range(fold_count if fold_count > 1 else 0)
        ]

    def crop_texts(
        self, indices: IndexArray, lengths: IndexArray, rng: np.random.Generator
    ) -> Self:
        """Return one crop of each text in `indices`, at an offset drawn uniformly by `rng`.

        Crop `i` has the length `lengths[i]`, expanded to token boundaries, or is its whole text.
        """
        texts = self.take(indices)
        max_offsets = np.maximum(texts.lengths - lengths, 0)
        starts = texts.batch.starts + (rng.random(len(indices)) * max_offsets).astype(np.int64)
        stops = np.minimum(starts + lengths, texts.batch.stops)
        expand_to_token_boundaries(self.batch.codes, starts, stops)
        return replace(texts, batch=Batch(self.batch.codes, starts, stops))

    def compute_sampling_probabilities(
        self, weights: NDArray[np.integer | np.floating], balance: float
    ) -> NDArray[np.float64]:
        """Return the probability of sampling each text, rebalanced over the years.

        Args:
            weights: The relative weight of each text.
            balance: 0 keeps the proportions of `weights`, and 1 makes the years about uniform.
        """
        year_weights = np.bincount(self.labels, weights, len(self.span))
        smoothed_weights = gaussian_filter1d(year_weights, 2, mode="nearest")
        probabilities: NDArray[np.float64] = weights / smoothed_weights[self.labels] ** balance
        return probabilities / float(probabilities.sum())


class Minibatch(NamedTuple):
    """Crops for one gradient step.

    Attributes:
        batch: The crops.
        log_priors: Shape (crop_count, year_count). The offsets to add to the logits in the loss.
        targets: Shape (crop_count, year_count). The target distribution of each crop.
    """

    batch: Batch
    log_priors: FloatArray
    targets: FloatArray


class MinibatchSampler:
    """Samples crops, with probabilities sublinear in the length of a text and the size of a year.

    Each minibatch has the log prior of its genre (book or press), for logit adjustment: the prior
    is added in training and omitted in prediction. Otherwise the model would learn the year
    distribution of the corpus.

    Args:
        corpus: The texts to crop.
        balance: See `Corpus.compute_sampling_probabilities`.
        rng: The random generator.
        large_title_fraction: Beyond this fraction of the corpus, the weight of a title grows only
            as the square root of its size.
    """

    def __init__(
        self,
        corpus: Corpus,
        balance: float,
        rng: np.random.Generator,
        large_title_fraction: float = np.inf,
    ) -> None:
        self._corpus, self._rng = corpus, rng
        year_count = len(corpus.span)
        weights = corpus.lengths**0.55 * np.where(corpus.is_book, _BOOK_SAMPLING_WEIGHT, 1)
        title_fractions = np.bincount(corpus.titles, weights) / weights.sum()
        weights /= np.sqrt(1 + title_fractions[corpus.titles] / large_title_fraction)
        probabilities = corpus.compute_sampling_probabilities(weights, balance)
        self._cumulative_probabilities = np.cumsum(probabilities)
        self._targets = build_gaussian_targets(year_count, min(TARGET_WIDTH, year_count / 20))
        self._genres = corpus.is_book.astype(np.int64)
        joint_probabilities = np.zeros((2, year_count))
        np.add.at(joint_probabilities, (self._genres, corpus.labels), probabilities)
        priors = joint_probabilities @ self._targets
        # A year with a zero prior gets no negative gradient, and would dominate in prediction.
        deficits = np.maximum(_MIN_RELATIVE_PRIOR / year_count - priors.sum(axis=0), 0)
        priors += joint_probabilities.sum(axis=1, keepdims=True) * deficits
        self._log_priors = np.log(priors + 3e-6).astype(np.float32)

    def sample_minibatch(self, crop_count: int, crop_length: int) -> Minibatch:
        """Return `crop_count` crops of about `crop_length` symbols, sampled with replacement."""
        quantiles = self._rng.random(crop_count) * self._cumulative_probabilities[-1]
        indices = np.searchsorted(self._cumulative_probabilities, quantiles)
        crops = self._corpus.crop_texts(indices, np.full(crop_count, crop_length), self._rng)
        log_priors = self._log_priors[self._genres[indices]]
        return Minibatch(crops.batch, log_priors, self._targets[crops.labels])


def build_gaussian_targets(year_count: int, width: float) -> FloatArray:
    """Return a (year_count, year_count) matrix whose row `i` is a Gaussian centered on year `i`.

    `width` is the standard deviation in years. Each row sums to 1.
    """
    lags = np.subtract.outer(np.arange(year_count), np.arange(year_count))
    densities = np.exp(-0.5 * (lags / width) ** 2)
    densities[densities < 1e-9] = 0
    return (densities / densities.sum(axis=1, keepdims=True)).astype(np.float32)


def split_blocks(row_count: int) -> list[slice]:
    """Return consecutive slices of `row_count` rows, whose temporaries fit in the CPU cache."""
    return [slice(start, start + _ROW_BLOCK_SIZE) for start in range(0, row_count, _ROW_BLOCK_SIZE)]


def _is_within(record: DatedText, years: tuple[int, int] | None) -> bool:
    return not years or years[0] <= record.year <= years[1]


def _normalize_records(records: Iterator[DatedText]) -> tuple[list[DatedText], Batch]:
    """Return the records without their text, and the texts, holding few strings at a time."""
    metadata: list[DatedText] = []
    code_blocks, lengths = [], [0]
    for block in batched(records, _TEXT_BLOCK_SIZE, strict=False):
        batch = Batch.from_texts([_prepare_or_discard(record.text) for record in block])
        code_blocks.append(batch.codes[:-SYMBOL_PADDING].copy())
        lengths += (batch.stops - batch.starts).tolist()
        metadata += [replace(record, text="") for record in block]
    offsets = np.cumsum(lengths)
    codes = np.concatenate([*code_blocks, np.zeros(SYMBOL_PADDING, np.uint8)])
    return metadata, Batch(codes, offsets[:-1], offsets[1:])


def _prepare_or_discard(text: str) -> str:
    try:
        return prepare_text(text)
    except MojibakeError:
        return ""  # Prediction rejects such a text, so it is not a useful training example.
