"""The state that every case receives, with methods that run a system and verify its output."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import pyarrow.csv
from common import CLI_COMMAND
from peer import PEERS, FastText

from diachro_fast import Dater
from harness.data import SMALL_FILE, Dataset
from harness.inputs import BulkInput, repeat_to_size
from harness.timing import (
    SCRIPT_COMMAND,
    Measurement,
    Series,
    require_condition,
    run_interleaved,
    time_command,
)

PRODUCT_NAME = "diachro-fast"
MIN_DATED_FRACTION = 0.8
"""Declining a text is faster than dating it, so a run that dates fewer is invalid."""


@dataclass
class Context:
    """The dataset, the model and the options of one run of the suite.

    Attributes:
        dataset: The texts to run on.
        model_path: The model to measure, or None for the embedded one.
        round_count: The number of times that a measurement is repeated.
        training_round_count: The same, for training.
        size_factor: Scales every large input.
        is_quick: Whether the run only tests the suite.
        scratch_directory: An empty directory, removed after the case.
    """

    dataset: Dataset
    model_path: Path | None
    round_count: int
    training_round_count: int
    size_factor: float
    is_quick: bool
    scratch_directory: Path
    _startup: Series | None = None
    _output_digests: dict[tuple[Path, int], str] = field(default_factory=dict)

    @cached_property
    def dater(self) -> Dater:
        """The model, restricted to the dataset's span."""
        return Dater.load(self.model_path, self.dataset.span)

    @cached_property
    def fasttext_path(self) -> Path:
        """The fastText model's file."""
        return self.dataset.training_set.ensure_peer_model(FastText)

    @cached_property
    def fasttext(self) -> FastText:
        """The fastText peer."""
        return FastText(self.fasttext_path)

    @property
    def short_round_count(self) -> int:
        """The number of rounds for work of under a second, which is noisier and cheap to repeat."""
        return self.round_count if self.is_quick else 3 * self.round_count

    @property
    def model_arguments(self) -> list[object]:
        """The command-line arguments that select the model."""
        return ["--model", self.model_path] if self.model_path else []

    def scale_count(self, count: int) -> int:
        """Return `count` times the size factor, and at least 1."""
        return max(1, round(count * self.size_factor))

    def make_page_input(self, name: str, megabytes: float) -> BulkInput:
        """Return an unwritten input `name`, of `megabytes` of pages times the size factor."""
        documents = [page.encode() for page in self.dataset.pages]
        documents = repeat_to_size(documents, megabytes * self.size_factor)
        return BulkInput(self.scratch_directory / name, documents)

    def warm_up(self) -> Series:
        """Compile the kernels, and return the start-up cost, which is measured only once."""
        if self._startup is None:
            if not self.is_quick:
                self.time_small_file()
            (self._startup,) = run_interleaved(
                self.round_count, {"": self.time_small_file}
            ).values()
        return self._startup

    def time_small_file(self, **environment: str) -> Measurement:
        """Measure `date` on one small file, with the additional variables in `environment`."""
        command = [*CLI_COMMAND, "date", SMALL_FILE, *self.model_arguments]
        measurement = time_command(command, 1, 0, **environment)
        has_one_row = measurement.stdout.count(b"\n") == 2
        require_condition(has_one_row, f"`date` gave no row for {SMALL_FILE.name}")
        return measurement

    def build_date_command(self, input_path: Path, *options: object) -> list[object]:
        """Return the command that dates `input_path` into the file that `verify_rows` reads."""
        output = ["--output", self.scratch_directory / "rows.csv", "--overwrite"]
        return [*CLI_COMMAND, "date", input_path, *output, *self.model_arguments, *options]

    def time_date_command(
        self, bulk_input: BulkInput, thread_count: int = 1, scheduler: str | None = None
    ) -> Measurement:
        """Measure `date` on `bulk_input`, on at most two cores, or on a Dask `scheduler`."""
        options = ("--scheduler", scheduler) if scheduler else ("--threads", thread_count)
        command = self.build_date_command(bulk_input.path, *options)
        # One page with lost accents is enough for exit code 1.
        measurement = time_command(command, min(thread_count, 2), max_exit_code=1)
        self.verify_rows(bulk_input.path, len(bulk_input))
        return measurement

    def verify_rows(self, input_path: Path, document_count: int) -> None:
        """Exit unless each document has a row, and the rows equal those of any earlier run."""
        output_path = self.scratch_directory / "rows.csv"
        statuses = pyarrow.csv.read_csv(output_path)["status"].to_pylist()
        message = f"{len(statuses):,} rows for {document_count:,} documents"
        require_condition(len(statuses) == document_count, message)
        require_dated_fraction(statuses.count("ok"), document_count)
        digest = hashlib.sha256(output_path.read_bytes()).hexdigest()
        first_digest = self._output_digests.setdefault((input_path, document_count), digest)
        message = f"two runs on {input_path.name} gave different rows"
        require_condition(digest == first_digest, message)
        output_path.unlink()

    def time_peer_script(self, reader: str, bulk_input: BulkInput, fraction: float) -> Measurement:
        """Measure `reader` with fastText on a `fraction` of the files, and extrapolate its loop."""
        sample = bulk_input.take_prefix(fraction)
        listing_path = self.scratch_directory / "listing.txt"
        paths = (str(bulk_input.path / name) for name, _ in sample.iter_members())
        listing_path.write_text("\n".join(paths))
        arguments = [reader, self.fasttext_path, listing_path, self.scratch_directory / "peer.csv"]
        measurement = time_command([*SCRIPT_COMMAND, "date_files", *arguments])
        loop = json.loads(measurement.stdout)
        require_dated_fraction(loop["dated_count"], len(sample))
        measurement.seconds += loop["seconds"] * (bulk_input.megabytes / sample.megabytes - 1)
        return measurement

    def measure_peak_megabytes(self, system: str, texts: list[str]) -> float:
        """Return the peak memory of a new process that loads `system` and dates `texts`."""
        model_path = self.model_path or ""
        if system in PEERS:
            model_path = self.dataset.training_set.ensure_peer_model(PEERS[system])
        texts_path = self.scratch_directory / "texts.json"
        texts_path.write_text(json.dumps(texts))
        measurement = time_command([*SCRIPT_COMMAND, "date_texts", system, model_path, texts_path])
        count = int(measurement.stdout)
        require_condition(count == len(texts), f"{system} dated {count:,} of {len(texts):,} texts")
        return measurement.peak_megabytes


def require_dated_fraction(dated_count: int, total_count: int) -> None:
    """Exit unless `dated_count` is at least `MIN_DATED_FRACTION` of `total_count`."""
    message = f"only {dated_count:,} of {total_count:,} texts were dated"
    require_condition(dated_count >= MIN_DATED_FRACTION * total_count, message)
