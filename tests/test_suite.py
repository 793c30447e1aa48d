"""The benchmark harness's logic. `suite.py --quick` exercises the rest."""

import importlib
import random
import sys
from pathlib import Path

import pytest

from diachro_fast.readers.corpus import DatedText

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="measuring requires Linux")


@pytest.fixture
def import_harness(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[1] / "benchmarks")
    return lambda name: importlib.import_module(f"harness.{name}")


@pytest.mark.parametrize("seed", range(5))
def test_corpus_is_partitioned_by_group(import_harness, tmp_path, seed):
    data, rng = import_harness("data"), random.Random(seed)
    groups = [None, *"abcdefghijkl"]
    records = [
        DatedText(f"mot {index}", rng.randint(1800, 1900), rng.choice(groups))
        for index in range(80)
    ]
    corpus_path = data.write_corpus(records, tmp_path / "corpus.parquet")
    dataset = data.load_user_dataset([corpus_path], tmp_path, tmp_path)
    train, test = dataset.training_set.load_records(), dataset.test_sets[dataset.page_set_name]
    assert train and test
    assert {record.group for record in train} & {record.group for record in test} <= {None}
    texts = sorted(record.text for record in train + test)
    assert texts == sorted(record.text for record in records)


@linux_only
def test_peak_memory_excludes_that_of_the_suite(import_harness):
    time_command, allocation = import_harness("timing").time_command, b"x" * 200_000_000
    small = time_command([sys.executable, "-c", "print(1)"])
    large = time_command([sys.executable, "-c", "allocation = b'x' * 100_000_000"])
    assert small.stdout == b"1\n"
    assert small.peak_megabytes < 100 < large.peak_megabytes < len(allocation) / 1e6


@linux_only
def test_traceback_fails_the_run_even_with_an_accepted_exit_code(import_harness):
    with pytest.raises(SystemExit, match="ZeroDivisionError"):
        import_harness("timing").time_command([sys.executable, "-c", "1 / 0"], max_exit_code=1)


def test_unsupported_platform_error_names_linux(import_harness):
    with pytest.raises(SystemExit, match=r"requires Linux.* darwin"):
        import_harness("timing").require_linux("darwin")
