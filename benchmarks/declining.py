"""Measure how often a model declines, or warns about, text that it should not date.

    python benchmarks/declining.py [--modern FILE...]

For a model of a narrower span than the corpus, the corpus's texts from outside it trained the
quality filter, so their rows are optimistic.
Each `--modern` file is present-day French from any other source.
"""

import random
from collections import Counter, defaultdict
from pathlib import Path

from common import (
    ALL_DEV_SETS,
    create_parser,
    load_dev_set,
    print_table_header,
    print_table_row,
    split_into_portions,
)

from diachro_fast import Dater
from diachro_fast.readers.corpus import DatedText, read_corpus

SPAN_MARGIN_YEARS = 20
MIN_TEXTS_PER_ROW = 20
NOISE_CHARACTERS = "ilt1.,;rnu* "
PAIR_COUNT = 2000


def print_outcomes(dater: Dater, name: str, texts: list[str]) -> None:
    """Print the row `name`: the fractions of `texts` declined, warned about, and confident."""
    estimates, count = dater.date_many(texts), len(texts)
    statuses = Counter(estimate.status for estimate in estimates if estimate.year is None)
    declined = ", ".join(f"{n / count:.1%} {status}" for status, n in statuses.most_common())
    dated = [estimate for estimate in estimates if estimate.year is not None]
    warning_fraction = sum(estimate.message is not None for estimate in dated) / count
    confident_fraction = sum(estimate.confidence >= 0.5 for estimate in dated) / count
    print_table_row(name, count, declined, f"{warning_fraction:.1%}", f"{confident_fraction:.1%}")


def add_noise(text: str, rate: float, rng: random.Random) -> str:
    """Replace each character of `text`, with probability `rate`, by a typical OCR error."""
    return "".join(rng.choice(NOISE_CHARACTERS) if rng.random() < rate else char for char in text)


def load_out_of_span_portions(shared_directory: Path, span: range) -> dict[str, list[str]]:
    """Return the corpus's portions from well outside a model's `span`, by source and period."""
    first, last = span[0] - SPAN_MARGIN_YEARS, span[-1] + SPAN_MARGIN_YEARS
    portions: dict[str, list[str]] = defaultdict(list)
    for record in read_corpus([shared_directory / "corpus"]):
        if not first <= record.year <= last:
            period = f"before {first}" if record.year < first else f"after {last}"
            portions[f"{record.source}, {period}"] += split_into_portions(record.text)
    return portions


def print_mixed_period_detection(dater: Dater, pages: list[DatedText], rng: random.Random) -> None:
    """Print how often two concatenated `pages` are flagged, by the gap between their years."""
    print_table_header("two pages joined, years apart", "pairs", "flagged", "range holds both")
    all_pairs = [rng.sample(pages, 2) for _ in range(PAIR_COUNT)]
    for min_gap, max_gap in ((0, 5), (20, 39), (40, 59), (60, 150)):
        pairs = [
            pair for pair in all_pairs if min_gap <= abs(pair[0].year - pair[1].year) <= max_gap
        ]
        estimates = dater.date_many(f"{first.text}\n{second.text}" for first, second in pairs)
        flagged_count = sum("disagree" in (estimate.message or "") for estimate in estimates)
        covered_count = sum(
            all(estimate.low <= page.year <= estimate.high for page in pair)
            for estimate, pair in zip(estimates, pairs, strict=True)
            if estimate.year is not None
        )
        fractions = (f"{count / len(pairs):.0%}" for count in (flagged_count, covered_count))
        print_table_row(f"{min_gap}-{max_gap}", len(pairs), *fractions)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--modern", type=Path, nargs="*", default=[], metavar="FILE")
    options = parser.parse_args()
    dater, rng = Dater.load(options.model), random.Random(0)
    print_table_header(
        "text", "texts", "declined", "dated with a warning", "confidence of 0.5 or more"
    )
    dev_sets = {name: load_dev_set(options.shared, name) for name in ALL_DEV_SETS}
    for name, records in dev_sets.items():
        print_outcomes(dater, name, [record.text for record in records])
    for rate in (0.1, 0.3, 0.5):
        texts = [add_noise(record.text, rate, rng) for record in dev_sets["gallica-500"]]
        print_outcomes(dater, f"gallica-500, {rate:.0%} of characters replaced", texts)
    out_of_span = load_out_of_span_portions(options.shared, dater.years)
    for path in options.modern:
        out_of_span[path.stem] = split_into_portions(path.read_text(encoding="utf-8"))
    for name, texts in out_of_span.items():
        if len(texts) >= MIN_TEXTS_PER_ROW:
            print_outcomes(dater, name, texts)
    print_mixed_period_detection(dater, dev_sets["press-pages"], rng)


if __name__ == "__main__":
    main()
