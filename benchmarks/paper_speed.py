"""Time the paper's systems on one core.

python benchmarks/paper_speed.py [training] [dating] [automaton] [--methods NAME...] [--shared DIR]

`dating` uses the models that `training` saves in benchmarks/work/.
"""

import subprocess
import time
from collections.abc import Callable
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np
from common import (
    CLI_COMMAND,
    WORK_DIRECTORY,
    count_megabytes,
    create_parser,
    get_dev_set_path,
    load_dev_set,
    print_table_header,
    print_table_row,
    time_call,
)
from sklearn.feature_extraction.text import TfidfVectorizer
from threadpoolctl import threadpool_limits

from diachro_fast import Dater
from diachro_fast.estimate import deft_score
from diachro_fast.model.batch import Batch
from diachro_fast.model.paper import Markers
from diachro_fast.model.predict import MAX_BATCH_CHARACTERS
from diachro_fast.readers.corpus import DatedText
from diachro_fast.training.paper import SYSTEMS
from diachro_fast.training.resources import read_dated_forms, read_gazetteer

SECTIONS = ("training", "dating", "automaton")
ROUND_COUNT = 5

YearPredictor = Callable[[list[str]], list[int]]


def time_training(shared_directory: Path, methods: list[str]) -> None:
    """Train and save a model with each of `methods`, and print the times."""
    print_table_header("`train` on small-train-500", "seconds")
    for method in methods:
        command = [*CLI_COMMAND, "train", get_dev_set_path(shared_directory, "small-train-500")]
        command += ["--method", method, "--threads", "1"]
        command += ["--output", WORK_DIRECTORY / f"paper-{method}"]
        seconds = time_call(partial(subprocess.run, command, check=True, capture_output=True))
        print_table_row(f"`{method}`", f"{seconds:.0f}")


def fit_sklearn_cosine(records: list[DatedText]) -> YearPredictor:
    """Fit `cosine`'s year vectors and idf, with no text normalization, calibration or ranges."""
    years = np.unique([record.year for record in records])
    texts_by_year = [
        " ".join(record.text for record in records if record.year == year) for year in years
    ]
    vectorizer = TfidfVectorizer(
        analyzer="char", ngram_range=(5, 5), smooth_idf=False, dtype=np.float32
    ).fit(texts_by_year)
    vectorizer.idf_ = vectorizer.idf_ - 1
    # Dense year vectors take 600 MB, and their product is four times as fast as a sparse one.
    year_vectors = vectorizer.transform(texts_by_year).T.toarray(order="C")
    return lambda texts: list(years[(vectorizer.transform(texts) @ year_vectors).argmax(1)])


def time_dating(shared_directory: Path) -> None:
    """Print the speed and the DEFT score of scikit-learn's cosine and of the saved models."""
    records = load_dev_set(shared_directory, "press-500")
    texts, years = (
        [record.text for record in records],
        np.array([record.year for record in records]),
    )

    def predict_years(dater: Dater, texts: list[str]) -> list[int]:
        return [estimate.year or 0 for estimate in dater.date_many(texts)]

    training_records = load_dev_set(shared_directory, "small-train-500")
    systems = {"scikit-learn's cosine": fit_sklearn_cosine(training_records)}
    for method in ("cosine", "svm", "paper"):
        dater = Dater.load(WORK_DIRECTORY / f"paper-{method}")
        systems[f"`{method}`"] = partial(predict_years, dater)
    functions = [partial(predict, texts) for predict in systems.values()]
    scores = [deft_score(function() - years).mean() for function in functions]
    medians = np.median([list(map(time_call, functions)) for _ in range(ROUND_COUNT)], axis=0)
    print_table_header("dating press-500", "texts/s", "MB/s", "times scikit-learn", "DEFT score")
    for name, seconds, score in zip(systems, medians, scores, strict=True):
        speeds = f"{len(texts) / seconds:,.0f}", f"{count_megabytes(texts) / seconds:.1f}"
        print_table_row(name, *speeds, f"{medians[0] / seconds:.1f}", f"{score:.3f}")


def time_automaton(shared_directory: Path) -> None:
    """Time the construction and the search of one automaton of all the names and dated forms."""
    people = read_gazetteer(shared_directory / "resources" / "people.tsv")
    lexicon = read_dated_forms(shared_directory / "resources" / "dated_forms.tsv.gz")
    birth_years = dict(zip(people.names.list_phrases(), people.births.tolist(), strict=True))

    start_time = time.perf_counter()
    markers = Markers.from_years(birth_years, lexicon, {})
    build_seconds = time.perf_counter() - start_time
    texts = [record.text for record in load_dev_set(shared_directory, "press-500")]
    batch_size = MAX_BATCH_CHARACTERS // len(texts[0])

    def count_matches() -> int:
        batches = map(Batch.from_texts, batched(texts, batch_size, strict=False))
        return sum(len(markers.phrases.find_matches(batch).text_indices) for batch in batches)

    match_count = count_matches()
    seconds = np.median([time_call(count_matches) for _ in range(ROUND_COUNT)])
    print(
        f"\nOne automaton of {len(birth_years):,} names and {len(lexicon):,} entries is built in "
        f"{build_seconds:.2f} s. Including normalisation, it reads press-500 at "
        f"{count_megabytes(texts) / seconds:.0f} MB/s and finds {match_count:,} matches."
    )


def main() -> None:
    parser = create_parser(__doc__, has_model=False)
    parser.add_argument("sections", nargs="*", choices=SECTIONS, help="default: all")
    parser.add_argument("--methods", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    options = parser.parse_args()
    sections = options.sections or SECTIONS
    with threadpool_limits(1):
        if "training" in sections:
            time_training(options.shared, options.methods)
        if "dating" in sections:
            time_dating(options.shared)
        if "automaton" in sections:
            time_automaton(options.shared)


if __name__ == "__main__":
    main()
