"""Dividing a long span: a warped axis for the main embeddings, and the eras that need an expert.

An embedding has 30 coefficients, whatever the span. Spread evenly over five centuries, they are too
coarse for the decades that have the most text, and wasted on those that have almost none.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import find_objects, gaussian_filter1d, label
from scipy.optimize import brentq

from diachro_fast.training.corpus import Corpus, FloatArray

MAX_BIN_COUNT = 160
"""A longer span is warped to this many bins."""
MIN_BINS_PER_YEAR = 0.3
"""Years that are compressed further than this form a thin era."""
MIN_ERA_LENGTH = 30
ERA_MARGIN = 15
"""The years on each side of a thin era that its expert also learns, and in which it fades out."""

# The number of bins per year grows as this power of the amount of text.
_DENSITY_EXPONENT = 0.7
_DENSITY_SMOOTHING_YEARS = 8
# The density of a year with no text, relative to the mean.
_MIN_RELATIVE_DENSITY = 0.005
_ERA_COMPRESSION = 0.2
# The distances from a thin era, in years, at which its expert's weight is 1 and 0.
_FADE_DISTANCES = (3, 12)


class Era(NamedTuple):
    """The years of an expert, and its `weights` in each: see `EraExpert`."""

    span: range
    weights: FloatArray


@dataclass(frozen=True)
class YearAxis:
    """A monotonic map from years to bins, which are one year wide where text is plentiful.

    Attributes:
        span: The years.
        positions: Shape (year_count,). The fractional bin of each year, from 0 to `bin_count - 1`.
    """

    span: range
    positions: NDArray[np.float64]

    @classmethod
    def from_corpus(cls, corpus: Corpus, eras: Sequence[Era] = ()) -> Self:
        """Return the axis for `corpus`. Up to `MAX_BIN_COUNT` years, each year is a bin.

        The years of `eras` are compressed further, since their experts resolve them.
        """
        year_count = len(corpus.span)
        if year_count <= MAX_BIN_COUNT:
            return cls(corpus.span, np.arange(year_count, dtype=np.float64))
        lengths = np.bincount(corpus.labels, corpus.lengths, year_count)
        lengths = gaussian_filter1d(lengths, _DENSITY_SMOOTHING_YEARS, mode="nearest")
        densities = (lengths / lengths.mean() + _MIN_RELATIVE_DENSITY) ** _DENSITY_EXPONENT
        densities *= 1 - (1 - _ERA_COMPRESSION) * compute_era_weights(eras, corpus.span)

        def compute_positions(scale: float) -> NDArray[np.float64]:
            return np.append(0, np.cumsum(np.minimum(scale * densities[1:], 1)))

        scale = brentq(
            lambda scale: compute_positions(scale)[-1] - (MAX_BIN_COUNT - 1), 0, 2 / densities.min()
        )
        return cls(corpus.span, compute_positions(scale))

    @property
    def bin_count(self) -> int:
        """The number of bins."""
        return round(float(self.positions[-1])) + 1

    @property
    def bin_years(self) -> NDArray[np.float64]:
        """The year at the center of each bin."""
        return np.interp(np.arange(self.bin_count), self.positions, self.span)

    def bin_corpus(self, corpus: Corpus) -> Corpus:
        """Return `corpus`, whose span must be `span`, with bin indices in place of its years."""
        bin_indices = np.rint(self.positions).astype(np.int64)
        return replace(corpus, span=range(self.bin_count), years=bin_indices[corpus.labels])

    def interpolate_bins(self, values: FloatArray) -> FloatArray:
        """Map `values` of the shape (bin_count, n) to the shape (year_count, n)."""
        bins = np.arange(self.bin_count)
        columns = [np.interp(self.positions, bins, column) for column in values.T]
        return np.stack(columns, axis=1, dtype=np.float32)


def find_thin_eras(corpus: Corpus, min_group_count: int) -> list[Era]:
    """Return each long run of years that the axis of `corpus` compresses, with its margins.

    A run with fewer than `min_group_count` groups could not train an expert, and is left out.
    """
    years, eras = np.array(corpus.span), []
    is_thin = np.gradient(YearAxis.from_corpus(corpus).positions) < MIN_BINS_PER_YEAR
    for (run,) in find_objects(label(is_thin)[0]):
        thin_years = corpus.span[run]
        group_count = corpus.select_years(thin_years).group_count
        if len(thin_years) >= MIN_ERA_LENGTH and group_count >= min_group_count:
            distances = np.maximum(thin_years[0] - years, years - thin_years[-1])
            columns = slice(max(run.start - ERA_MARGIN, 0), run.stop + ERA_MARGIN)
            weights = np.interp(distances[columns], _FADE_DISTANCES, (1, 0))
            eras.append(Era(corpus.span[columns], weights.astype(np.float32)))
    return eras


def compute_era_weights(eras: Sequence[Era], span: range) -> FloatArray:
    """Return, for each year of `span`, the highest weight that one of `eras` has in it."""
    weights = np.zeros(len(span), np.float32)
    for era in eras:
        columns = np.array(era.span) - span.start
        weights[columns] = np.maximum(weights[columns], era.weights)
    return weights
