"""The cases of suite.py, by name, in the order in which they run."""

from collections.abc import Callable
from functools import partial

from harness.context import Context
from harness.inputs import CONTAINER_WRITERS
from harness.results import Result

from cases import bulk, calls, cluster, commands, scale, training

CASES: dict[str, Callable[[Context], Result]] = {
    "accuracy": calls.measure_accuracy,
    "calls": calls.measure_calls,
    "commands": commands.measure_commands,
    "start": commands.measure_startup,
    "first-run": commands.measure_first_run,
    "text": bulk.measure_text_files,
    "small-files": bulk.measure_small_files,
    "alto": bulk.measure_alto_files,
    **{name: partial(bulk.measure_container, format_name=name) for name in CONTAINER_WRITERS},
    "dask": cluster.measure_dask,
    "scale": scale.measure_memory_scaling,
    "train": training.measure_training,
}
