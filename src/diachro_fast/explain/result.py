"""The result types of `Dater.explain`."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from diachro_fast.estimate import Estimate

Curve = NDArray[np.float64]
"""One value for each of the estimate's `years`."""
EvidenceKind = Literal["person", "year", "weekday", "spelling", "word"]
Side = Literal["earlier", "later", "neither"]

_ESTIMATE_KEYS = (
    *("status", "year", "low", "high", "confidence", "edtf", "words", "message"),
    *("year_probability", "day", "day_probability"),
)
_LIKELY_DAY_COUNT = 10


@dataclass(frozen=True)
class Evidence:
    """A word, a name or a date in a text, and what all its occurrences add to the score.

    `str(evidence)` is a phrase made of `quote` and `note`.

    Attributes:
        kind: "person", "year", "weekday", "spelling" or "word".
        quote: Its first occurrence as printed, on one line, truncated after 60 characters.
        note: What it indicates, in words that follow the quote, such as "born 1828".
        count: The number of its occurrences.
        start: The start of its first occurrence in `Explanation.text`, in code points.
        stop: The end of that occurrence, exclusive.
        weight: Its contribution to the estimated year, minus its mean contribution to all the
            model's years. It is negative for evidence against the estimate.
        lean: Its mean contribution to the years after the estimate, minus that to the years
            before, both weighted over about 30 years.
        side: "earlier" or "later", by the sign of `lean`, or "neither" if it mostly favors the
            years around the estimate.
        contribution: What it adds to `Explanation.score`, for each of the estimate's `years`.

    Examples:
        >>> evidence = dater.explain(text).evidence[0]
        >>> evidence.kind, evidence.side, str(evidence)
        ('spelling', 'earlier', 'régimens: a spelling dropped by 1891')
    """

    kind: EvidenceKind
    quote: str
    note: str
    count: int
    start: int
    stop: int
    weight: float
    lean: float
    side: Side
    contribution: Curve = field(repr=False, compare=False)

    @property
    def separator(self) -> str:
        """The punctuation between `quote` and `note`."""
        return {"person": ",", "weekday": ""}.get(self.kind, ":")

    def __str__(self) -> str:
        return f"{self.quote}{self.separator} {self.note}"


class PrintedDate(NamedTuple):
    """A date in a text that speaks for the estimated day or, if there is none, for the year.

    Attributes:
        kind: How the model took it, such as "masthead", "dateline" or "imprint".
        quote: The date as printed, on one line.
        before: The words that precede it on its page, on one line.
        after: The words that follow it.
        start: Its start in `Explanation.text`, in code points.
        stop: Its end, exclusive.
        page: The number of its page, from 1, or None if the text has no page break.
        weight: What it adds to the log-odds of the estimate.
    """

    kind: str
    quote: str
    before: str
    after: str
    start: int
    stop: int
    page: int | None
    weight: float


class Highlight(NamedTuple):
    """One occurrence of a word, a name or a date that is worth marking in the text.

    Attributes:
        start: Its start in `Explanation.text`, in code points.
        stop: Its end, exclusive.
        lean: `Evidence.lean`, divided by the number of occurrences.
        side: As `Evidence.side`.
        note: As `Evidence.note`.

    Examples:
        >>> explanation = dater.explain(text)
        >>> spans = [slice(mark.start, mark.stop) for mark in explanation.highlights]
        >>> "enfans" in [explanation.text[span] for span in spans]
        True
    """

    start: int
    stop: int
    lean: float
    side: Side
    note: str


class Section(NamedTuple):
    """A part of a long text, dated on its own.

    Attributes:
        start: Its start in `Explanation.text`, in code points.
        stop: Its end, exclusive.
        first_page: The number of its first page, from 1, or None if the text has no page break.
        last_page: The number of its last page, or None.
        estimate: The estimate for this part alone.

    Examples:
        >>> sections = dater.explain(chr(12).join([text] * 4)).sections  # form feeds end pages
        >>> [(section.first_page, section.last_page) for section in sections]
        [(1, 2), (3, 4)]
    """

    start: int
    stop: int
    first_page: int | None
    last_page: int | None
    estimate: Estimate


@dataclass(frozen=True, eq=False)
class Explanation:
    """An estimate, with the model's score decomposed into evidence.

    `score` equals the sum of the evidence's contributions and of `terms`, up to rounding. Each
    curve has one value for each of `estimate.years`. For a text that has no year, all the
    attributes after `text` are empty.

    Attributes:
        estimate: The estimate that `Dater.date` returns.
        method: The model's method, such as "fused".
        text: The text as the model read it: with mojibake repaired, and without digitizers'
            notices and stamps. All offsets index this string.
        evidence: Up to 20 items for the estimate, most salient first, then up to 4 against it.
        terms: By name, the curve of all the other words, and of each step of the model that is not
            a sum over words.
        score: The model's combined score, which calibration maps to the distribution.
        scorers: By name, each scorer's own score.
        highlights: The occurrences that lean most, in text order. They do not overlap.
        sections: Consecutive parts of a long text, or none for a short one.
        dates: Up to 8 printed dates that decided the day or the year, weightiest first.

    Examples:
        >>> explanation = dater.explain(text)
        >>> curves = [evidence.contribution for evidence in explanation.evidence]
        >>> total = sum(curves) + sum(explanation.terms.values())
        >>> bool(abs(total - explanation.score).max() < 0.01)
        True
    """

    estimate: Estimate
    method: str
    text: str = field(repr=False)
    evidence: list[Evidence] = field(default_factory=list)
    terms: dict[str, Curve] = field(default_factory=dict, repr=False)
    score: Curve = field(default_factory=lambda: np.zeros(0), repr=False)
    scorers: dict[str, Curve] = field(default_factory=dict, repr=False)
    highlights: list[Highlight] = field(default_factory=list, repr=False)
    sections: list[Section] = field(default_factory=list, repr=False)
    dates: list[PrintedDate] = field(default_factory=list, repr=False)

    def as_dict(self) -> dict[str, Any]:
        """Convert the explanation to JSON-serializable data.

        Returns:
            What `diachro-fast explain --json` prints: the estimate's attributes beside this
            object's, with lists for arrays and dicts for records, and the ten `likely_days`.

        Examples:
            >>> data = dater.explain(text).as_dict()
            >>> data["year"], data["evidence"][0]["quote"]
            (1821, 'régimens')
        """
        return {
            **_serialize_estimate(self.estimate),
            "method": self.method,
            "evidence": [
                vars(evidence) | {"contribution": evidence.contribution.tolist()}
                for evidence in self.evidence
            ],
            "years": list(self.estimate.years),
            "distribution": self.estimate.distribution.tolist(),
            "score": self.score.tolist(),
            "terms": {name: curve.tolist() for name, curve in self.terms.items()},
            "scorers": {name: curve.tolist() for name, curve in self.scorers.items()},
            "sections": list(map(_serialize_section, self.sections)),
            "highlights": [highlight._asdict() for highlight in self.highlights],
            "text": self.text,
            "dates": [date._asdict() for date in self.dates],
            "likely_days": [
                {"day": day.isoformat(), "probability": probability}
                for day, probability in self.estimate.list_likely_days(_LIKELY_DAY_COUNT)
            ],
        }


def _serialize_estimate(estimate: Estimate) -> dict[str, Any]:
    return {key: getattr(estimate, key) for key in _ESTIMATE_KEYS}


def _serialize_section(section: Section) -> dict[str, Any]:
    fields = section._asdict()
    estimate = fields.pop("estimate")
    return fields | _serialize_estimate(estimate)
