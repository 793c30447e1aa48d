"""The public Python interface."""

from collections.abc import Iterable
from os import PathLike
from typing import TYPE_CHECKING, Self

from diachro_fast.estimate import Estimate
from diachro_fast.model.base import Model
from diachro_fast.model.persistence import load_model
from diachro_fast.model.predict import Predictor

if TYPE_CHECKING:
    from diachro_fast.explain.result import Explanation


class Dater:
    """Estimates the year in which a French text was printed.

    Create one with `Dater.load` and reuse it. An instance is thread-safe.

    Args:
        model: A trained model.
        years: The first and last allowed years, as for `Dater.load`.
        fingerprint: The identifier of the stored model, or "" if it was not loaded from disk.

    Raises:
        DiachroError: If `years` is reversed or does not overlap the model's span.

    Examples:
        >>> from pathlib import Path
        >>> from diachro_fast import Dater
        >>> dater = Dater.load()
        >>> text = Path("examples/synthetic-gazette.txt").read_text("utf-8")
        >>> dater.date(text).year
        1821
    """

    def __init__(
        self, model: Model, years: tuple[int, int] | None = None, fingerprint: str = ""
    ) -> None:
        self.predictor = Predictor(model, years, fingerprint)

    @classmethod
    def load(
        cls, path: str | PathLike[str] | None = None, years: tuple[int, int] | None = None
    ) -> Self:
        """Load a model from disk. Loading verifies its checksums and runs no stored code.

        Args:
            path: A model directory written by `diachro-fast train`, or None for the embedded model.
            years: The first and last allowed years, both inclusive. They are clipped to the
                model's span, which is the default.

        Returns:
            A dater whose estimates lie within `years`.

        Raises:
            DiachroError: If `path` holds no model, a damaged one or one of a newer format, or if
                `years` is reversed or does not overlap the model's span.

        Examples:
            >>> Dater.load(years=(1900, 2100)).years
            range(1900, 2026)
        """
        model, fingerprint = load_model(path)
        return cls(model, years, fingerprint)

    @property
    def model(self) -> Model:
        """The trained model."""
        return self.predictor.model

    @property
    def years(self) -> range:
        """The years that an estimate can take."""
        return self.predictor.years

    @property
    def fingerprint(self) -> str:
        """A hash of the stored model's contents, or "" if it was not loaded from disk."""
        return self.predictor.fingerprint

    def date(self, text: str) -> Estimate:
        """Estimate the year of one text.

        Args:
            text: Plain text of any length, such as OCR output. Mojibake is repaired first,
                and digitizers' notices and stamps are removed.

        Returns:
            The estimate. A text that cannot be dated raises no error: its estimate has no `year`,
            and its `status` and `message` give the reason.

        Raises:
            TypeError: If `text` is not a `str`.

        Examples:
            >>> estimate = dater.date(text)
            >>> estimate.year, estimate.low, estimate.high
            (1821, 1814, 1827)
            >>> dater.date("Vive le roi !").status
            'too_short'
        """
        return self.predictor.predict_batch([text])[0]

    def date_many(self, texts: Iterable[str], threads: int = 1) -> list[Estimate]:
        """Estimate the year of each text, in batches, which is much faster than calling `date`.

        Args:
            texts: Any iterable of texts.
            threads: The number of threads that date batches concurrently.

        Returns:
            One estimate per text, in order, each identical to the result of `date`.

        Raises:
            TypeError: If `texts` is a single `str`, or contains anything but `str`.
            ValueError: If `threads` is less than 1.

        Examples:
            >>> [estimate.year for estimate in dater.date_many([text, ""], threads=2)]
            [1821, None]
        """
        if isinstance(texts, str):
            raise TypeError("date_many takes several texts: call date for a single one")
        return self.predictor.predict_many(texts, threads)

    def explain(self, text: str) -> "Explanation":
        """Estimate the year of one text, and attribute the score to its words, names and dates.

        Args:
            text: Plain text of at most 10 million characters.

        Returns:
            The estimate that `date` returns, with its evidence. A text that cannot be dated has
            no evidence.

        Raises:
            DiachroError: If `text` is too long.
            TypeError: If `text` is not a `str`.

        Examples:
            >>> print(dater.explain(text).evidence[0])
            régimens: a spelling dropped by 1891
        """
        # Imported on demand, to keep it out of the start-up time of `date`.
        from diachro_fast.explain.explainer import explain_text

        return explain_text(self.predictor, text)
