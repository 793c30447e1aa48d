"""A scikit-learn estimator that dates texts. It requires the `sklearn` extra."""

import warnings
from collections.abc import Iterable
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
from joblib import effective_n_jobs  # type: ignore[import-untyped]
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import (
    check_consistent_length,
    check_is_fitted,
    check_random_state,
    column_or_1d,
)

from diachro_fast.dater import Dater
from diachro_fast.estimate import Estimate, deft_score
from diachro_fast.model.persistence import save_model
from diachro_fast.model.terms import TermKind
from diachro_fast.readers.corpus import DatedText
from diachro_fast.training import train_model, validate_options
from diachro_fast.training.config import TrainingConfig
from diachro_fast.training.corpus import Corpus
from diachro_fast.training.resources import load_tables

_VALID_YEARS = range(1000, 3000)


class YearEstimator(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Predicts the year of printing from raw texts.

    It is a regressor, because years are ordered and have too few samples each for stratified
    folds. It also has `predict_proba`, over the years in `classes_`.

    Every method takes `X` as strings in a list, an iterator, an array, a series or a one-column
    frame. A missing value counts as an empty text. A text is *declined* if it is too short, noise,
    not French or clearly outside the span of the model.

    Args:
        method: "fused", "cosine", "svm", "paper", "paper-regression" or "paper-weighted".
        years: The first and last year to learn, or None for the span of `y`. "fused" uses the
            texts outside them as examples of what to decline.
        resources: A directory of resource tables such as `people.tsv`, or None for those of the
            embedded model.
        terms: What the cosine counts: "grams" (if None), "words", "word-pairs", "lemmas" or
            "lemma-pairs". It must be None for "fused" and "svm", which have no cosine.
        declined_year: What `predict` returns for a declined text. Set it to a number for a metric
            that does not accept NaN.
        random_state: The seed, or a generator to draw it from. On one machine, the same seed gives
            the same model for any `n_jobs`.
        n_jobs: The number of threads, as in joblib: None is 1, and -1 is all the CPUs.

    Attributes:
        dater_: The fitted `Dater`, set by `fit` or `load`.

    Examples:
        >>> from sklearn.model_selection import GroupKFold, cross_val_score
        >>> from diachro_fast.sklearn import YearEstimator
        >>> options = {"cv": GroupKFold(5), "groups": issues, "params": {"groups": issues}}
        >>> scores = cross_val_score(YearEstimator(n_jobs=2), texts, years, **options)
    """

    def __init__(
        self,
        method: str = "fused",
        *,
        years: tuple[int, int] | None = None,
        resources: str | PathLike[str] | None = None,
        terms: TermKind | None = None,
        declined_year: float = np.nan,
        random_state: int | np.random.RandomState | None = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.method = method
        self.years = years
        self.resources = resources
        self.terms = terms
        self.declined_year = declined_year
        self.random_state = random_state
        self.n_jobs = n_jobs

    @classmethod
    def load(
        cls, path: str | PathLike[str] | None = None, years: tuple[int, int] | None = None
    ) -> Self:
        """Load a stored model as a fitted estimator.

        Args:
            path: The directory of the model, or None for the embedded model.
            years: The first and last year that may be predicted, or None for the model's span.

        Returns:
            An estimator that can predict without a call to `fit`.

        Raises:
            ModelError: If the model is missing, damaged, or of a newer format version.
            YearsError: If `years` is reversed, or does not overlap the span of the model.

        Examples:
            >>> YearEstimator.load(years=(1850, 1914)).predict(texts)
        """
        dater = Dater.load(path, years)
        estimator = cls(dater.model.method, years=years)
        estimator.dater_ = dater
        return estimator

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fitted model atomically, in the format that `load` and `--model` read.

        Args:
            path: A new or empty directory, or one that holds only a model, which is replaced.

        Raises:
            NotFittedError: If the estimator is not fitted.
            ModelError: If `path` holds other files, or cannot be written.

        Examples:
            >>> YearEstimator().fit(texts, years).save("my-model")
        """
        check_is_fitted(self)
        save_model(self.dater_.model, Path(path))

    @property
    def classes_(self) -> NDArray[np.int64]:
        """The year of each column of `predict_proba`: the whole span, even years with no text."""
        return np.array(self.dater_.years)

    def fit(self, X: Iterable[Any], y: ArrayLike, groups: Iterable[Any] | None = None) -> Self:
        """Train and calibrate a model, as `diachro-fast train` does.

        Mojibake is repaired and digitizers' notices are removed, as in prediction. A text with no
        token, or with irreparable mojibake, is ignored.

        Args:
            X: The texts, of the shape (n_samples,).
            y: The year of each text, as a whole number from 1000 to 2999.
            groups: The newspaper issue or the author of each text. Calibration never splits a
                group. Without groups, pages of one issue leak across folds, and the ranges are too
                narrow.

        Returns:
            This estimator, fitted.

        Raises:
            ValueError: If `method` or `terms` is invalid, `X` is not one column of strings, `y` has
                an invalid year, or the lengths differ.
            CorpusError: If the texts cover fewer than two years or more than 1,000, or a resource
                table is malformed.

        Warns:
            UserWarning: If there are too few groups to calibrate the model.

        Examples:
            >>> estimator = YearEstimator(n_jobs=2).fit(texts, years, groups=issues)
        """
        validate_options(self.method, self.terms)
        texts, years = _validate_texts(X), _validate_years(y)
        group_ids = [None] * len(texts) if groups is None else _validate_column(groups, "groups")
        check_consistent_length(texts, years, group_ids)
        group_names = (None if group_id is None else str(group_id) for group_id in group_ids)
        records = map(DatedText, texts, years, group_names, strict=True)
        corpus, out_of_span_corpus = Corpus.partition_records(records, self.years)
        config = TrainingConfig(
            corpus,
            load_tables(None if self.resources is None else Path(self.resources)),
            seed=_resolve_seed(self.random_state),
            thread_count=effective_n_jobs(self.n_jobs),
            on_warning=warnings.warn,
            term_kind=self.terms,
            out_of_span_corpus=out_of_span_corpus,
        )
        self.dater_ = Dater(train_model(self.method, config))
        return self

    def estimate(self, X: Iterable[Any]) -> list[Estimate]:
        """Date each text, with its range, its confidence and its status.

        Args:
            X: The texts, of the shape (n_samples,).

        Returns:
            One `Estimate` per text, in order. A declined text has no `year`, and its `status` and
            `message` give the reason.

        Raises:
            NotFittedError: If the estimator is not fitted.
            ValueError: If `X` is not one column of strings.

        Examples:
            >>> for estimate in estimator.estimate(texts):
            ...     print(estimate.status, estimate.year, estimate.low, estimate.high)
        """
        check_is_fitted(self)
        return self.dater_.date_many(_validate_texts(X), effective_n_jobs(self.n_jobs))

    def predict(self, X: Iterable[Any]) -> NDArray[np.float64]:
        """Predict the year of each text.

        Args:
            X: The texts, of the shape (n_samples,).

        Returns:
            The years, of the shape (n_samples,), with `declined_year` for a declined text.

        Raises:
            NotFittedError: If the estimator is not fitted.
            ValueError: If `X` is not one column of strings.

        Examples:
            >>> frame["estimated_year"] = estimator.predict(frame["text"])
        """
        return _get_years(self.estimate(X), self.declined_year)

    def predict_proba(self, X: Iterable[Any]) -> NDArray[np.float64]:
        """Predict the probability of each year in `classes_`.

        Args:
            X: The texts, of the shape (n_samples,).

        Returns:
            An array of the shape `(n_samples, len(classes_))`, whose rows sum to 1. The row of a
            declined text is uniform.

        Raises:
            NotFittedError: If the estimator is not fitted.
            ValueError: If `X` is not one column of strings.

        Examples:
            >>> probabilities = estimator.predict_proba(texts)
            >>> before_1870 = probabilities[:, estimator.classes_ < 1870].sum(axis=1)
        """
        estimates = self.estimate(X)
        probabilities = np.ones((len(estimates), len(self.classes_)))
        for row, estimate in zip(probabilities, estimates, strict=True):
            if estimate.year is not None:
                row[:] = estimate.distribution
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def score(
        self, X: Iterable[Any], y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Compute the DEFT score: the mean of exp(-π e² / 100), where e is the error in years.

        Args:
            X: The texts, of the shape (n_samples,).
            y: The true year of each text.
            sample_weight: The weight of each text in the mean, or None for equal weights.

        Returns:
            A score from 0 to 1. A declined text scores 0, whatever `declined_year` is.

        Raises:
            NotFittedError: If the estimator is not fitted.
            ValueError: If `X` is not one column of strings, `y` has an invalid year, or the lengths
                differ.

        Examples:
            >>> YearEstimator.load().score(test_texts, test_years)
        """
        predicted_years, true_years = _get_years(self.estimate(X), np.inf), _validate_years(y)
        check_consistent_length(predicted_years, true_years, sample_weight)
        weights = None if sample_weight is None else np.asarray(sample_weight, np.float64)
        return float(np.average(deft_score(predicted_years - true_years), weights=weights))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = False
        return tags


def _resolve_seed(random_state: int | np.random.RandomState | None) -> int:
    if isinstance(random_state, Integral):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31))


def _get_years(estimates: list[Estimate], declined_year: float) -> NDArray[np.float64]:
    years = [declined_year if estimate.year is None else estimate.year for estimate in estimates]
    return np.array(years, np.float64)


def _validate_column(values: Iterable[Any], name: str) -> list[Any]:
    """Return `values` as a list, with None for each missing value."""
    if isinstance(values, str | bytes):
        raise ValueError(f"{name} must be a list of values, not one {type(values).__name__}")
    # With a fixed-width string dtype, every element would use the memory of the longest.
    column = np.asarray(values if hasattr(values, "shape") else list(values), object)
    if column.shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} must be one column, and has the shape {column.shape}")
    return [None if _is_missing(value) else value for value in column.ravel()]


def _is_missing(value: Any) -> bool:
    equals_itself = value == value  # False for NaN, and NA for pandas' NA.
    return not (isinstance(equals_itself, bool | np.bool_) and equals_itself)


def _validate_texts(values: Iterable[Any]) -> list[str]:
    texts = ["" if text is None else text for text in _validate_column(values, "X")]
    for text in texts:
        if not isinstance(text, str):
            raise ValueError(f"X must hold raw texts, not {type(text).__name__}")
    return texts


def _validate_years(values: ArrayLike) -> list[int]:
    years = column_or_1d(values, dtype=np.float64)
    if len(invalid_years := years[~np.isin(years, _VALID_YEARS)]):
        raise ValueError(
            f"y must hold whole years such as 1855, not {invalid_years[0]:g}. Note that "
            'cross_val_predict renumbers them for method="predict_proba"'
        )
    return years.astype(int).tolist()
