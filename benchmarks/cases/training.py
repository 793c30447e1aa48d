"""`train`, against fastText's training."""

import random
import re
import shutil
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise

import numpy as np
from common import CLI_COMMAND
from harness.context import PRODUCT_NAME, Context
from harness.data import write_corpus
from harness.results import Result
from harness.timing import (
    SCRIPT_COMMAND,
    Measurement,
    require_condition,
    run_interleaved,
    time_command,
)
from harness.training_set import TrainingSet
from peer import FastText

from diachro_fast import Dater

SMALL_CORPUS_SIZE = 100
CALIBRATION_STEP = "Calibrating"


def measure_training(context: Context) -> Result:
    """Measure training on a small sample of the corpus, then on all of it."""
    result = Result(
        "training",
        "On one core, from the start of the process to the saved model. diachro-fast reads the "
        "tables; fastText is given its portions already tokenised. A step lasts until `train` "
        "prints the next one.",
    )
    records = context.dataset.training_set.load_records()
    sizes = {min(SMALL_CORPUS_SIZE, len(records))}
    if not context.is_quick:
        sizes.add(max(*sizes, round(len(records) * min(context.size_factor, 1))))
    # The small corpus is first, so only its time includes any compilation.
    for size in sorted(sizes):
        training_set = context.dataset.training_set
        if size < len(records):
            sample_path = context.scratch_directory / "sample.parquet"
            write_corpus(random.Random(0).sample(records, size), sample_path)
            training_set = replace(training_set, table_paths=[sample_path])
        _compare_training(result, context, training_set, f"{size:,} texts")
    return result


def _compare_training(
    result: Result, context: Context, training_set: TrainingSet, name: str
) -> None:
    directory = context.scratch_directory
    model_path, peer_model_path = directory / "model", directory / "peer.bin"
    training_set.write_peer_input(peer_input_path := directory / "train.txt")

    def train_product() -> Measurement:
        arguments = [*training_set.get_cli_arguments(), "--threads", 1, "--output", model_path]
        measurement = time_command([*CLI_COMMAND, "train", *arguments])
        Dater.load(model_path)
        shutil.rmtree(model_path)
        return measurement

    def train_fasttext() -> Measurement:
        arguments = [FastText.name, peer_input_path, peer_model_path]
        measurement = time_command([*SCRIPT_COMMAND, "train_peer", *arguments])
        require_condition(FastText(peer_model_path).model.labels, "fastText's model has no labels")
        return measurement

    runners = {PRODUCT_NAME: train_product, FastText.name: train_fasttext}
    timings = run_interleaved(context.training_round_count, runners)
    for system, series in timings.items():
        result.add(f"{name}: {system}", "s", series.seconds)
        result.add(f"{name}: {system}, peak memory", "GB", series.peak_megabytes / 1000)
    rounds = [_parse_step_durations(measurement) for measurement in timings[PRODUCT_NAME]]
    step_seconds = {step: np.array([steps[step] for steps in rounds]) for step in rounds[0]}
    for step, seconds in step_seconds.items():
        result.add(f"{name}: step “{step}”", "s", seconds)
    seconds, peer_seconds = timings[PRODUCT_NAME].seconds, timings[FastText.name].seconds
    # A corpus of too few groups is not calibrated.
    net_ratio = (seconds - step_seconds.get(CALIBRATION_STEP, 0)) / peer_seconds
    result.add(f"{name}: time over fastText's", "times", seconds / peer_seconds)
    result.add(f"{name}: time over fastText's, excluding calibration", "times", net_ratio)


def _parse_step_durations(measurement: Measurement) -> dict[str, float]:
    """Return seconds by step. Steps that differ only in a number or a parenthesis are merged."""
    starts = [(time, line) for time, line in measurement.stderr_lines if re.match(r" *\d+% ", line)]
    durations: dict[str, float] = defaultdict(float)
    for (start_time, line), (end_time, _) in pairwise([*starts, (measurement.seconds, "")]):
        durations[re.sub(r"^ *\d+% | \(.*\)|,? \d+( of \d+)?", "", line)] += end_time - start_time
    return durations
