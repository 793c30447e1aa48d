"""Measure how often one stray line, or a wrong `--years`, makes a model confidently wrong.

    python benchmarks/robustness.py [--model DIR] [--set NAME] [--only TEXT]

An estimate is confidently wrong if it has a year, no message, a confidence over 0.8 and an error
over 10 years. Coverage is the fraction of all the texts whose 90% range holds the true year. The
perturbations are synthetic.
"""

import random
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from common import ROOT, create_parser, load_dev_set, print_table_header, print_table_row

from diachro_fast import Dater, Estimate
from diachro_fast.readers.corpus import DatedText

type Perturbation = Callable[[DatedText, random.Random], str]

MIN_CONFIDENCE, MAX_ERROR = 0.8, 10
YEARS_GAP = 20
REPEATED_STRINGS = {
    "500 zeros": "0" * 500,
    "500 times `e`": "e" * 500,
    "500 times `l`": "l" * 500,
    "100 zeros": "0" * 100,
    "500 spaced zeros": "0 " * 500,
    "groups of zeros": " ".join(
        "0" * length for length in random.Random(0).choices(range(1, 9), k=99)
    ),
    "`ii ll` 150 times": "ii ll " * 150,
    "`il avoit été` 10 times": "il avoit été " * 10,
    "`la guerre contre les boches` 12 times": "la guerre contre les boches " * 12,
    "`voir la suite en page trois` 50 times": "voir la suite en page trois " * 50,
    "`téléphone automobile` 100 times": "téléphone automobile " * 100,
}
STAMPS = (
    "Don du 12 mars 1952",
    "BIBLIOTHÈQUE MUNICIPALE\nEntré le 4 juin 1961",
    "Acquis en 1948. Inventaire n° 5127",
    "REÇU LE 23 OCT. 1954",
)
DUE_DATES = (
    "Ces obligations sont remboursables le 1er janvier {}.",
    "La concession expirera le 31 décembre {}.",
    "Le bail court jusqu'au 15 avril {}.",
    "Échéance : 30 juin {}.",
)
HISTORIES = (
    ("En {}, on en parlait déjà.",),
    ("{}",),
    (
        "C'était en {}.",
        "La loi de {} le disait.",
        "Le 14 mai {}, tout changea.",
        "Depuis {}, rien n'a été fait.",
        "On se souvient de l'hiver {}.",
    ),
)


def insert_strings(text: str, strings: Sequence[str], rng: random.Random) -> str:
    """Return `text` with each of `strings` at a random word boundary."""
    words = text.split(" ")
    for string in strings:
        words.insert(rng.randrange(len(words) + 1), string)
    return " ".join(words)


def add_lines(templates: Sequence[str], lag: int, record: DatedText, rng: random.Random) -> str:
    """Insert `templates` in the text of `record`, each with its year plus `lag`."""
    return insert_strings(record.text, [line.format(record.year + lag) for line in templates], rng)


def add_stamp(stamp: str, record: DatedText, _: random.Random) -> str:
    """Return the text of `record` below `stamp`."""
    return f"{stamp}\n{record.text}"


def repeat_random_phrase(record: DatedText, rng: random.Random) -> str:
    """Repeat six consecutive words of `record` 40 times, as an OCR model in a loop does."""
    words = record.text.split()
    start = rng.randrange(max(len(words) - 6, 1))
    return " ".join(words[:start] + 40 * words[start : start + 6] + words[start:])


def add_foreign_part(sample: str, record: DatedText, _: random.Random) -> str:
    """Append repetitions of `sample`, until 60% of the words are those of `record`."""
    word_count = len(record.text.split()) * 2 // 3
    return f"{record.text}\n{' '.join((sample.split() * word_count)[:word_count])}"


def iter_perturbations() -> Iterator[tuple[str, Perturbation]]:
    """Yield the label and the function of each change to a text."""
    yield "none", partial(add_lines, [], 0)
    for label, string in REPEATED_STRINGS.items():
        yield f"repeat: {label}", partial(add_lines, [string], 0)
    yield (
        "repeat: `voir page trois, colonne deux` in 30 places",
        partial(add_lines, ["voir page trois, colonne deux"] * 30, 0),
    )
    yield "repeat: six of its words 40 times", repeat_random_phrase
    for stamp in STAMPS:
        yield f"stamp: {' '.join(stamp.split())}", partial(add_stamp, stamp)
    for template in DUE_DATES:
        yield f"due date: {template.format('Y+20')}", partial(add_lines, [template], 20)
    for templates in HISTORIES:
        label = templates[0].format("Y-30") + " ..." * (len(templates) > 1)
        yield f"history, ten times: {label}", partial(add_lines, (10 * templates)[:10], -30)
    for language in ("english", "italian"):
        sample = (ROOT / "tests" / "samples" / f"{language}.txt").read_text("utf-8")
        yield f"bilingual: 40% {language.title()}", partial(add_foreign_part, sample)


def print_outcomes(label: str, estimates: Sequence[Estimate], records: Sequence[DatedText]) -> None:
    """Print the row `label`, for the `estimates` of `records`."""
    dated = [
        (estimate, record.year)
        for estimate, record in zip(estimates, records, strict=True)
        if estimate.year is not None
    ]
    counts = (
        sum(
            not estimate.message
            and estimate.confidence > MIN_CONFIDENCE
            and abs(estimate.year - year) > MAX_ERROR
            for estimate, year in dated
        ),
        sum(estimate.low <= year <= estimate.high for estimate, year in dated),
        sum(estimate.message is not None for estimate, _ in dated),
        len(records) - len(dated),
    )
    print_table_row(label, *(f"{count / len(records):.1%}" for count in counts))


def print_year_restrictions(dater: Dater, name: str, records: Sequence[DatedText]) -> None:
    """Print the outcomes on `records`, of the dev set `name`, with `--years` set from the truth."""
    first, last = dater.years[0], dater.years[-1]
    restrictions: dict[str, Callable[[int], tuple[int, int]]] = {
        f"from Y+{YEARS_GAP}": lambda year: (year + YEARS_GAP, last),
        f"until Y-{YEARS_GAP}": lambda year: (first, year - YEARS_GAP),
        f"Y+{YEARS_GAP} to Y+{YEARS_GAP + 5}": lambda year: (
            year + YEARS_GAP,
            year + YEARS_GAP + 5,
        ),
        "from Y": lambda year: (year, last),
        "the decade of Y": lambda year: (year // 10 * 10, year // 10 * 10 + 9),
        "Y alone": lambda year: (year, year),
    }
    for label, get_years in restrictions.items():
        selected = [record for record in records if first <= min(get_years(record.year))]
        selected = [record for record in selected if max(get_years(record.year)) <= last]
        estimates = [
            Dater(dater.model, get_years(record.year)).date(record.text) for record in selected
        ]
        if selected:
            print_outcomes(f"`--years` {label}, on `{name}`", estimates, selected)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument(
        "--set", default="gallica-500", metavar="NAME", help="the dev set to change"
    )
    parser.add_argument("--only", default="", metavar="TEXT", help="the rows that contain this")
    options = parser.parse_args()
    dater, records = Dater.load(options.model), load_dev_set(options.shared, options.set)
    print_table_header(
        "change to each text of year Y", "confidently wrong", "coverage", "message", "declined"
    )
    for label, perturb in iter_perturbations():
        if options.only in label or label == "none":
            rng = random.Random(0)
            estimates = dater.date_many(perturb(record, rng) for record in records)
            print_outcomes(label, estimates, records)
    if options.only in "--years":
        for name in dict.fromkeys(["press-pages", "gallica-pages", options.set]):
            print_year_restrictions(dater, name, load_dev_set(options.shared, name))


if __name__ == "__main__":
    main()
