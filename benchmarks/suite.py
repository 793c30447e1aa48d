"""Measure speed, peak memory and accuracy against the peers. Measuring requires Linux.

    python benchmarks/suite.py [CASE...] [--scratch /dev/shm]
    python benchmarks/suite.py --corpus mine.csv [--embedded]
    python benchmarks/suite.py --quick

The runs of the compared systems are interleaved, and a ratio is computed for each round. A case is
merged into the JSON file when it ends, so cases can be run separately. A peer is trained at its
first use on a corpus, which takes minutes, and is cached in benchmarks/work/.
"""

import argparse
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

from cases import CASES
from common import CLI_COMMAND, WORK_DIRECTORY, create_parser
from harness.context import Context
from harness.data import load_shared_dataset, load_user_dataset, make_synthetic_dataset
from harness.plot import plot_accuracy_against_speed
from harness.results import Record, load_results, print_result, save_result
from harness.timing import CORES, require_condition, require_linux, time_command
from threadpoolctl import threadpool_limits

from diachro_fast import DiachroError

QUICK_SIZE_FACTOR = 0.001
DEFAULT_ROUNDS = 3


def parse_arguments() -> argparse.Namespace:
    """Return the validated options, with the cases to run and the output paths filled in."""
    parser = create_parser(__doc__)
    add, add_source = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("cases", nargs="*", metavar="CASE", help=f"default: all of {', '.join(CASES)}")
    add("--skip", nargs="+", default=[], choices=CASES, metavar="CASE", help="omit these cases")
    add_source("--quick", action="store_true", help="test the suite on a small synthetic corpus")
    add_source("--corpus", type=Path, action="append", metavar="PATH", help="your own dated texts")
    add("--embedded", action="store_true", help="with --corpus: use the embedded model")
    add("--rounds", type=int, metavar="N", help=f"default: {DEFAULT_ROUNDS}, and 1 for train")
    add("--size", type=float, metavar="FACTOR", help="scales every large input; default: 1")
    add("--scratch", type=Path, metavar="DIR", help="for generated input: 5 GB at full size")
    add("--json", type=Path, metavar="FILE", help="default: in benchmarks/work/")
    add("--plot", type=Path, metavar="FILE", help="default: beside the JSON file")
    add("--report", action="store_true", help="only print and plot the results in the JSON file")
    options = parser.parse_args()
    if unknown_cases := [name for name in options.cases if name not in CASES]:
        parser.error(f"no case {unknown_cases[0]}: choose from {', '.join(CASES)}")
    if any(value is not None and value <= 0 for value in (options.rounds, options.size)):
        parser.error("--rounds and --size must be above 0")
    if options.scratch and not options.scratch.is_dir():
        parser.error(f"--scratch: {options.scratch} is not a directory")
    if options.embedded and options.model:
        parser.error("give --embedded or --model, not both")
    if options.quick and not options.cases:
        options.skip.append("first-run")  # it recompiles every kernel
    options.cases = [name for name in options.cases or CASES if name not in options.skip]
    file_stem = "suite-quick" if options.quick else "suite-own" if options.corpus else "suite"
    options.json = options.json or WORK_DIRECTORY / f"{file_stem}.json"
    options.plot = options.plot or options.json.with_suffix(".png")
    return options


def create_context(options: argparse.Namespace, scratch_directory: Path) -> tuple[Context, Record]:
    """Load the data, and train a model if required. Return the context and its description."""
    if options.quick:
        dataset = make_synthetic_dataset(scratch_directory)
    elif options.corpus:
        dataset = load_user_dataset(options.corpus, options.shared, scratch_directory)
    else:
        dataset = load_shared_dataset(options.shared)
    model_path = options.model and options.model.resolve()
    model_name = model_path.name if model_path else "embedded"
    if options.corpus and not (model_path or options.embedded):
        model_path, model_name = scratch_directory / "model", "trained on the peers' training set"
        print("Training diachro-fast", file=sys.stderr)
        arguments = dataset.training_set.get_cli_arguments()
        time_command([*CLI_COMMAND, "train", *arguments, "--output", model_path], len(CORES))
    context = Context(
        dataset,
        model_path,
        round_count=options.rounds or (1 if options.quick else DEFAULT_ROUNDS),
        training_round_count=options.rounds or 1,
        size_factor=options.size or (QUICK_SIZE_FACTOR if options.quick else 1),
        is_quick=options.quick,
        scratch_directory=scratch_directory,
    )
    return context, {"data": dataset.name, "model": model_name, "size": context.size_factor}


def run_cases(options: argparse.Namespace) -> None:
    """Run each of `options.cases`, then save and print its result."""
    require_linux()
    if len(CORES) < 2:
        print("With one core, the results for threads and Dask are not valid", file=sys.stderr)
    os.sched_setaffinity(0, CORES[:1])
    # SIGTERM must remove the generated input, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(dir=options.scratch) as scratch_root, threadpool_limits(1):
        context, conditions = create_context(options, Path(scratch_root).resolve())
        for case in options.cases:
            start_time = time.monotonic()
            with tempfile.TemporaryDirectory(dir=scratch_root) as case_directory:
                context.scratch_directory = Path(case_directory).resolve()
                result = CASES[case](context)
            print_result(case, save_result(options.json, case, result, conditions))
            print(f"{case} took {time.monotonic() - start_time:.0f} s", file=sys.stderr)


def main() -> None:
    options = parse_arguments()
    # Loading first rejects an invalid results file before any case is run.
    records = load_results(options.json)
    if options.report:
        require_condition(records, f"no results in {options.json}")
        for case, record in records.items():
            print_result(case, record)
    else:
        run_cases(options)
        records = load_results(options.json)
    print(f"\nResults: {options.json}")
    if "accuracy" in records:
        plot_accuracy_against_speed(records["accuracy"]["points"], options.plot)
        print(f"Accuracy against speed: {options.plot}")


if __name__ == "__main__":
    try:
        main()
    except DiachroError as error:
        sys.exit(f"suite: {error}")
    except KeyboardInterrupt:
        sys.exit("suite: interrupted; the completed cases are saved")
