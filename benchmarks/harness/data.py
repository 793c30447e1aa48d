"""The datasets that the suite runs on: the project's, a user's, or a synthetic one."""

import random
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from common import DEV_SETS, DEV_SPAN, ROOT, WORK_DIRECTORY, load_dev_set, split_into_portions

from diachro_fast.readers.corpus import DatedText, read_corpus
from harness.timing import require_condition
from harness.training_set import TrainingSet

EXAMPLES_DIRECTORY = ROOT / "examples"
SMALL_FILE = EXAMPLES_DIRECTORY / "synthetic-gazette.txt"
SYNTHETIC_ALTO_PATHS = [EXAMPLES_DIRECTORY / "synthetic-daily.alto.xml"]
MIN_PAGE_CHARACTERS = 6_000
TEST_FRACTION = 0.2
MAX_TEST_PORTIONS = 2_000


@dataclass
class Dataset:
    """Training data, test sets, and the pages from which large inputs are generated.

    Attributes:
        name: A description for the report.
        training_set: What the peers are trained on.
        span: The first and last years that any system may predict.
        test_sets: Held-out records, by name.
        portion_set_name: The test set of short portions.
        page_set_name: The test set of whole pages.
        read_pages: Returns the pages for large inputs.
        alto_paths: The ALTO files for large inputs.
    """

    name: str
    training_set: TrainingSet
    span: tuple[int, int]
    test_sets: dict[str, list[DatedText]]
    portion_set_name: str
    page_set_name: str
    read_pages: Callable[[], Iterable[str]]
    alto_paths: list[Path]

    @cached_property
    def pages(self) -> list[str]:
        """The pages, shuffled so that any prefix of an input is an unbiased sample."""
        pages = list(self.read_pages())
        random.Random(0).shuffle(pages)
        return pages

    @cached_property
    def portions(self) -> list[str]:
        """The pages, split into portions."""
        return [portion for page in self.pages for portion in split_into_portions(page) or [page]]

    def get_test_texts(self, name: str) -> list[str]:
        """Return the texts of the test set `name`."""
        return [record.text for record in self.test_sets[name]]


def load_shared_dataset(shared_directory: Path) -> Dataset:
    """Return the project's corpus and dev sets."""
    training_set = TrainingSet.from_shared_directory(shared_directory)
    message = f"no corpus in {shared_directory}: give --shared, --corpus or --quick"
    require_condition(training_set.table_paths, message)

    def read_pages() -> Iterable[str]:
        for record in read_corpus(training_set.table_paths):
            is_page = record.kind == "press" and len(record.text) >= MIN_PAGE_CHARACTERS
            if is_page and record.year >= training_set.span[0]:
                yield record.text

    return Dataset(
        "the project's corpus",
        training_set,
        DEV_SPAN,
        test_sets={name: load_dev_set(shared_directory, name) for name in DEV_SETS},
        portion_set_name="press-500",
        page_set_name="press-pages",
        read_pages=read_pages,
        alto_paths=_find_alto_files(shared_directory),
    )


def load_user_dataset(
    paths: list[Path], shared_directory: Path, scratch_directory: Path
) -> Dataset:
    """Split the corpus in `paths`, and write its training set to `scratch_directory`."""
    name, records = ", ".join(path.name for path in paths), list(read_corpus(paths))
    alto_paths = _find_alto_files(shared_directory) or SYNTHETIC_ALTO_PATHS
    return _split_by_group(name, records, alto_paths, scratch_directory, WORK_DIRECTORY)


def make_synthetic_dataset(scratch_directory: Path) -> Dataset:
    """Mix the lines of two examples in proportions that vary by year.

    It exercises the suite. Accuracy on it is meaningless.
    """
    old_lines, new_lines = (
        (EXAMPLES_DIRECTORY / f"synthetic-{name}.txt").read_text("utf-8").splitlines()
        for name in ("gazette", "evening-paper")
    )
    rng, years, records = random.Random(0), range(1820, 1940, 5), []
    for year in years:
        weights = [years.stop - year] * len(old_lines) + [year - years.start] * len(new_lines)
        for _ in range(2):
            text = "\n".join(rng.choices(old_lines + new_lines, weights, k=80))
            records.append(DatedText(text, year, f"issue of {year}"))
    return _split_by_group(
        "a synthetic corpus", records, SYNTHETIC_ALTO_PATHS, scratch_directory, scratch_directory
    )


def write_corpus(records: Iterable[DatedText], path: Path) -> Path:
    """Write `records` as Parquet to `path`, and return `path`."""
    pq.write_table(pa.Table.from_pylist(list(map(asdict, records))), path)
    return path


def _find_alto_files(shared_directory: Path) -> list[Path]:
    patterns = ("mets_bnf/*/ocr/*", "mets_europeana_ocr/*/alto/*", "mets_europeana_olr/*/ALTO/*")
    directory = shared_directory / "formats"
    return sorted(path for pattern in patterns for path in directory.glob(pattern))


def _split_by_group(
    name: str,
    records: list[DatedText],
    alto_paths: list[Path],
    scratch_directory: Path,
    cache_directory: Path,
) -> Dataset:
    """Hold out whole groups. A record with no group is a group by itself."""
    keys = [record.group or index for index, record in enumerate(records)]
    groups, rng = list(dict.fromkeys(keys)), random.Random(0)
    require_condition(
        len(groups) >= 3, f"{name} has {len(groups)} groups; a split needs at least 3"
    )
    test_groups = set(rng.sample(groups, max(1, round(len(groups) * TEST_FRACTION))))
    train_records, test_records = [], []
    for record, key in zip(records, keys, strict=True):
        (test_records if key in test_groups else train_records).append(record)
    test_portions = [
        replace(record, text=portion)
        for record in test_records
        for portion in split_into_portions(record.text) or [record.text]
    ]
    test_portions = rng.sample(test_portions, min(len(test_portions), MAX_TEST_PORTIONS))
    span = (min(record.year for record in records), max(record.year for record in records))
    table_path = write_corpus(train_records, scratch_directory / "train.parquet")
    return Dataset(
        name,
        TrainingSet([table_path], span, cache_directory=cache_directory),
        span,
        test_sets={"held-out portions": test_portions, "held-out texts": test_records},
        portion_set_name="held-out portions",
        page_set_name="held-out texts",
        read_pages=lambda: [record.text for record in records],
        alto_paths=alto_paths,
    )
