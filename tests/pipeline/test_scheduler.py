"""Order, back-pressure, and what a worker's death or an exception costs."""

import json
import os
import random
from collections import Counter
from dataclasses import replace
from functools import partial

import pytest
import synthetic_files as synthetic
from pipeline_support import (
    INPUT_KINDS,
    SMALL_CONFIG,
    ListSink,
    assert_only_failures,
    kill_child,
    kill_process,
    kill_process_once,
    make_spec,
    raise_key_error,
    run_resumable,
    run_spec,
    write_input,
)
from synthetic_files import TEXT, write_files

from diachro_fast.pipeline.plan import Plan
from diachro_fast.pipeline.records import BatchOutput, BatchResult, Cursor, Task
from diachro_fast.pipeline.run import run_pipeline
from diachro_fast.pipeline.scheduler import Backend, InlineBackend, TaskUpdate, run_tasks
from diachro_fast.pipeline.worker import WorkerSpec
from diachro_fast.readers.document import ReadOptions

UNSPLIT_CONFIG = replace(SMALL_CONFIG, max_unsplit_bytes=10**9)


def read_inline(path, spec=None):
    """Return the rows of `path`, without any worker process."""
    with InlineBackend(spec or make_spec(), SMALL_CONFIG) as backend:
        run_pipeline([str(path)], backend, sink := ListSink())
    return sink.rows


class ShuffledBackend(Backend):
    """Finishes its tasks in random order, the oldest seldom, each with one result of 10 bytes."""

    def __init__(self, config, seed):
        super().__init__(None, config)
        self.rng, self.running, self.finished_count = random.Random(seed), {}, 0

    def has_capacity(self):
        return len(self.running) < 4

    def submit(self, task_id, task):
        self.running[task_id] = task

    def wait(self, task_id):
        if task_id is None:
            task_id = min(self.running) if self.rng.random() < 0.02 else max(self.running)
        result = BatchResult(BatchOutput(task_id, Counter()), self.running.pop(task_id).end)
        self.finished_count += 1
        return [TaskUpdate(task_id, [result], 10, False)]

    def close(self):
        pass


@pytest.mark.parametrize("limit", [{"max_buffered_bytes": 50}, {"max_buffered_tasks": 6}])
@pytest.mark.parametrize("seed", range(3))
def test_results_are_ordered_and_buffer_is_bounded(limit, seed):
    backend = ShuffledBackend(replace(SMALL_CONFIG, **limit), seed)
    tasks = (Task(Cursor(index), [None], [0]) for index in range(300))
    buffered_counts = []
    for index, result in enumerate(run_tasks(backend, tasks)):
        assert result.output.data == index
        buffered_counts.append(backend.finished_count - index)
    assert (len(buffered_counts), max(buffered_counts)) == (300, 6)


@pytest.mark.parametrize("config", [SMALL_CONFIG, UNSPLIT_CONFIG], ids=["split", "unsplit"])
@pytest.mark.parametrize("kind", INPUT_KINDS)
def test_death_in_handler_costs_only_its_document(tmp_path, kind, config):
    path = write_input(tmp_path, kind, 20)
    rows = run_spec([path], make_spec(on_handle=("007.txt", "019.txt")), config=config).rows
    assert_only_failures(rows, read_inline(path), {7: "crashed", 19: "crashed"})
    assert "stopped by a signal" in rows[7]["message"]


@pytest.mark.parametrize("config", [SMALL_CONFIG, UNSPLIT_CONFIG], ids=["split", "unsplit"])
@pytest.mark.parametrize("kind", ["files", "a.zip", "a.tar", "a.tar.gz"])
def test_death_in_reader_costs_only_its_file(tmp_path, kind, config):
    path = write_input(tmp_path, kind, 20)
    expected = read_inline(path)
    # The parent of this test opens members too, when it splits an archive.
    spec = make_spec(on_open=("010.txt", "011.txt"), fault=partial(kill_child, os.getpid()))
    rows = run_spec([path], spec, config=config).rows
    assert_only_failures(rows, expected, {10: "crashed", 11: "crashed"})


@pytest.mark.parametrize("config", [SMALL_CONFIG, UNSPLIT_CONFIG], ids=["split", "unsplit"])
def test_death_in_json_parser_costs_only_its_line(tmp_path, config):
    path = write_input(tmp_path, "t.jsonl", 20)
    expected = read_inline(path)
    rows = run_spec([path], make_spec(on_open=("#8",)), config=config).rows
    assert (rows[7]["id"], rows[7]["status"]) == (f"{path}#8", "crashed")
    assert rows[:7] + rows[8:] == expected[:7] + expected[8:]


def test_single_file_survives_death_of_single_worker(tmp_path):
    path = write_files(tmp_path, {"a.txt": TEXT}) / "a.txt"
    rows = run_spec([path], make_spec(on_handle=("a.txt",)), worker_count=1).rows
    assert_only_failures(rows, read_inline(path), {0: "crashed"})


@pytest.mark.parametrize("kind", ["files", "a.tar.gz", "t.jsonl"])
def test_transient_death_costs_nothing(tmp_path, kind):
    path, marker = write_input(tmp_path, kind, 20), tmp_path / "marker"
    spec = make_spec(on_handle=("009.txt",), fault=partial(kill_process_once, marker))
    assert run_spec([path], spec, config=UNSPLIT_CONFIG).rows == read_inline(path)
    assert marker.exists()


def create_always_fatal_handler():
    return lambda documents: kill_process()


def test_run_stops_if_every_worker_dies(tmp_path):
    path = write_files(tmp_path, {"a.txt": TEXT}) / "a.txt"
    spec = WorkerSpec(create_always_fatal_handler, ReadOptions())
    with pytest.raises(ChildProcessError, match="3 workers in a row"):
        run_spec([path], spec, config=replace(SMALL_CONFIG, max_worker_deaths=3))


def test_run_stops_if_spawned_workers_die_at_start_up(tmp_path):
    config = replace(SMALL_CONFIG, max_worker_deaths=2, start_method="spawn")
    with pytest.raises(ChildProcessError, match="2 workers in a row"):
        run_spec([tmp_path], WorkerSpec(kill_process, ReadOptions()), config=config)


def test_handler_exception_is_logged_as_internal_error(tmp_path, caplog):
    path = write_input(tmp_path, "t.jsonl", 20)
    spec = make_spec(on_handle=("007.txt",), fault=raise_key_error)
    rows = read_inline(path, spec)
    assert_only_failures(rows, read_inline(path), {7: "internal_error"})
    assert "internal error" in rows[7]["message"]
    assert caplog.text.count("Traceback") == 1 and "raise_key_error" in caplog.text
    assert run_spec([path], spec).rows == rows


def create_always_raising_handler():
    return lambda documents: raise_key_error()


def test_unrecoverable_exception_keeps_worker_traceback(tmp_path):
    with pytest.raises(RuntimeError, match="raise_key_error"):
        run_spec([tmp_path / "absent"], WorkerSpec(create_always_raising_handler, ReadOptions()))


@pytest.fixture
def sampled_directory(tmp_path):
    """A directory of which the walk calls `stat` on only a sample."""
    files = {f"{index:02}.txt": TEXT[index:] for index in range(30)}
    files |= {
        "10.jpg": synthetic.JPEG,
        "18.txt": synthetic.build_zip({"a": TEXT, "b": TEXT}),
        "bagit.txt": "1",
    }
    directory = write_files(tmp_path / "pages", files)
    assert max(Plan([str(directory)], make_spec().read_options).count_files()) > 1
    return directory


@pytest.mark.parametrize("oddity", ["none", "directory", "link", "output"])
def test_sampled_walk_gives_rows_of_plain_walk(sampled_directory, tmp_path, oddity):
    odd_path = sampled_directory / "21b.txt"
    if oddity == "directory":
        write_files(odd_path, {"inner.txt": TEXT})
    elif oddity == "link":
        odd_path.symlink_to(odd_path)
    expected = [(document.path, "ok") for document in synthetic.read_documents(sampled_directory)]
    output = odd_path if oddity == "output" else tmp_path / "out"
    run_resumable([sampled_directory], output)
    complete = output.read_text()
    rows = map(json.loads, complete.splitlines())
    assert [(row["path"], row["status"]) for row in rows] == expected
    output.write_text(complete[: len(complete) * 2 // 3])
    run_resumable([sampled_directory], output)
    assert output.read_text() == complete


def test_file_deleted_after_walk_gets_missing_row(sampled_directory):
    expected = read_inline(sampled_directory)
    sink = ListSink(on_third_batch=(sampled_directory / "27.txt").unlink)
    run_spec([sampled_directory], make_spec(on_open=("22.txt",)), sink, worker_count=1)
    assert_only_failures(sink.rows, expected, {23: "crashed", 28: "missing"})
