"""`--resume` after a full disk, a kill, a change of input, or an edit of the output."""

import errno
import json
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import synthetic_files as synthetic
from pipeline_support import (
    SMALL_CONFIG,
    assert_only_failures,
    make_spec,
    parse_csv,
    raise_key_error,
    raise_os_error,
    run_resumable,
    write_input,
)
from synthetic_files import TEXT, write_files

from diachro_fast import Dater
from diachro_fast.__main__ import run_program
from diachro_fast.errors import OutputError
from diachro_fast.pipeline.resume import JournaledFileSink
from diachro_fast.pipeline.run import run_pipeline
from diachro_fast.pipeline.scheduler import InlineBackend
from diachro_fast.pipeline.sinks import OutputTarget, write_all
from diachro_fast.pipeline.worker import ModelSpec, WorkerSpec, create_date_handler
from diachro_fast.readers.document import ReadOptions

OUTPUT_NAMES = ["out.csv", "out.jsonl", "out.parquet"]


def read_rows(path):
    path = Path(path)
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    text = path.read_text()
    return parse_csv(text) if path.suffix == ".csv" else list(map(json.loads, text.splitlines()))


def wait_until(condition):
    while not condition():
        time.sleep(0.001)


@pytest.fixture
def assert_resumes(run_small):
    """Check that resuming into `name` gives the rows, skips and summary of an uninterrupted run."""

    def check_resume(paths, name):
        resumed = run_small(f"date {paths} -o {name} --resume --skipped skips.csv")
        fresh = run_small(f"date {paths} -o fresh-{name} --overwrite --skipped fresh-skips.csv")
        assert resumed.stderr.splitlines()[1:] == fresh.stderr.splitlines()[1:], resumed.stderr
        assert resumed.returncode == fresh.returncode
        assert read_rows(name) == read_rows(f"fresh-{name}")
        assert read_rows("skips.csv") == read_rows("fresh-skips.csv")

    return check_resume


@pytest.fixture
def get_rejection(run_small):
    """Return the message of a `--resume` that must exit 2 and leave its output unchanged."""

    def try_resume(arguments, name="out.csv"):
        original = Path(name).read_bytes()
        result = run_small(f"date {arguments} --output {name} --resume")
        assert (result.returncode, Path(name).read_bytes()) == (2, original), result.stderr
        return result.stderr

    return try_resume


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_resumes_after_full_disk_at_any_write(dump, tmp_path, name):
    def run(output, write=write_all):
        target = OutputTarget(output, None, [], overwrite=False, resume=True)
        create_handler = partial(create_date_handler, model, target.writer.encode)
        backend = InlineBackend(WorkerSpec(create_handler, ReadOptions()), SMALL_CONFIG)
        with JournaledFileSink(target, {}, write) as sink:
            return run_pipeline([str(dump)], backend, sink).counts

    def write_until_full(call_indices, failing_index, file, data):
        if next(call_indices) == failing_index:
            write_all(file, data[: len(data) // 2])
            raise OSError(errno.ENOSPC, "No space left on device")
        write_all(file, data)

    model = ModelSpec.from_directory(None)
    expected_counts = run(tmp_path / name)
    for failing_index in count():
        output = tmp_path / f"{failing_index}{name}"
        with suppress(OSError, OutputError):
            run(output, partial(write_until_full, count(), failing_index))
            break
        assert run(output) == expected_counts, failing_index
        assert read_rows(output) == read_rows(tmp_path / name), failing_index
    assert 20 < failing_index < 99


def test_write_error_exits_1_and_suggests_resume(dump, tmp_path, assert_resumes):
    command = [sys.executable, "-m", "diachro_fast", "date", "dump", "--output", "out.csv"]
    limited_command = ["sh", "-c", 'ulimit -f 2; "$@"', "sh", *command]
    result = subprocess.run(limited_command, capture_output=True, text=True)
    assert (result.returncode, "again with --resume" in result.stderr) == (1, True), result.stderr
    assert_resumes("dump", "out.csv")


def test_finished_work_is_not_repeated(tmp_path):
    path, output = write_input(tmp_path, "files", 20), tmp_path / "out.jsonl"
    run_resumable([path], output)
    complete = output.read_bytes()
    output.write_bytes(complete[: len(complete) // 2])
    run_resumable([path], output, make_spec(on_open=("000.txt",), fault=raise_key_error))
    assert output.read_bytes() == complete


def test_skips_of_finished_work_are_listed(run_small, dump, assert_resumes):
    write_files(
        dump,
        {".hidden": "x", "z.zip": synthetic.build_zip({"a.txt": TEXT, "a.jpg": synthetic.JPEG})},
    )
    run_small("date dump --output out.csv")
    os.truncate("out.csv", Path("out.csv").stat().st_size * 2 // 3)
    for _ in range(2):
        assert_resumes("dump", "out.csv")
    assert len(read_rows("skips.csv")) == 4


def test_different_settings_are_rejected(run_small, dump, get_rejection):
    run_small("date dump --output out.csv")
    for option in ("--years 1801:1900", "--unit page", "--text-column t", "--format jsonl"):
        assert option.split()[0] in get_rejection(f"dump {option}")
    assert "paths" in get_rejection("dump dump/00.txt")
    journal = Path(".out.csv.resume")
    journal.write_text(journal.read_text().replace(Dater.load().fingerprint, "another"))
    assert "model" in get_rejection("dump")
    journal.write_text(journal.read_text().replace(",edtf", ""))
    assert "other columns" in get_rejection("dump")


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
@pytest.mark.parametrize("release", [{}, {"release": "9.9"}], ids=["unversioned", "versioned"])
def test_journal_of_another_release_is_rejected(run_small, dump, get_rejection, name, release):
    run_small(f"date dump --output {name}")
    journal = Path(f".{name}.resume")
    settings = json.loads(journal.read_text().splitlines()[0])
    del settings["release"]
    lines = json.dumps(settings | release) + '\n[90, 1, [1, 2, 0, ""], []]\n"finished"\n'
    journal.write_text(lines)
    assert "another release" in get_rejection("dump", name)
    assert journal.read_text() == lines


def append_text(path, text):
    with Path(path).open("a") as file:
        file.write(text)


def overwrite_with_same_size(path):
    status = path.stat()
    path.write_bytes(b"x" * status.st_size)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns + 10**9))


INPUT_CHANGES = {
    "renamed": lambda dump: (dump / "00.txt").rename(dump / "00.old"),
    "removed": lambda dump: (dump / "11.txt").unlink(),
    "inserted": lambda dump: write_files(dump, {"01b.txt": TEXT}),
    "same size": lambda dump: overwrite_with_same_size(dump / "02.txt"),
    "last file": lambda dump: overwrite_with_same_size(dump / "11.txt"),
    "page of a delivery": lambda dump: overwrite_with_same_size(dump / "05/1.xml"),
    "row of a table": lambda dump: append_text(dump / "07.jsonl", '{"text": "mot"}\n'),
    "unmounted": lambda dump: (dump.rename(dump.with_name("moved")), dump.mkdir()),
}


@pytest.mark.parametrize("change", INPUT_CHANGES)
@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_changed_input_is_rejected(run_small, dump, get_rejection, change, name):
    run_small(f"date dump --output {name}")
    INPUT_CHANGES[change](dump)
    assert "renamed or changed" in get_rejection("dump", name)
    assert not Path(f".{name}.rows").exists()


@pytest.mark.parametrize("name", OUTPUT_NAMES)
def test_input_added_after_finished_run_is_dated(run_small, tmp_path, assert_resumes, name):
    directory = write_input(tmp_path, "files", 40)
    run_small(f"date files --output {name}")
    write_files(directory, {"040.txt": TEXT, "z.jsonl": synthetic.build_jsonl({"text": TEXT})})
    assert_resumes("files", name)
    append_text(directory / "z.jsonl", json.dumps({"text": TEXT}) + "\n")
    assert_resumes("files", name)
    assert len(read_rows(name)) == 43
    assert [path.name for path in tmp_path.glob(f".{name}*")] == [f".{name}.resume"]


OUTPUT_EDITS = {
    "cell": lambda lines: [*lines[:3], lines[3].replace("ok", "OK"), *lines[4:]],
    "last cell": lambda lines: [*lines[:-1], lines[-1].replace("ok", "OK")],
    "appended row": lambda lines: [*lines, lines[1]],
    "inserted row": lambda lines: [*lines[:5], lines[1], *lines[5:]],
    "deleted row": lambda lines: [*lines[:5], *lines[6:]],
    "row appended to partial output": lambda lines: [*lines[:9], "x\n"],
    "replaced": lambda lines: ["precious"],
}


@pytest.mark.parametrize("edit", OUTPUT_EDITS)
@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_edited_output_is_rejected(run_small, dump, get_rejection, edit, name):
    run_small(f"date dump --output {name}")
    lines = Path(name).read_text().splitlines(keepends=True)
    Path(name).write_text("".join(OUTPUT_EDITS[edit](lines)))
    assert "was changed" in get_rejection("dump", name)


def test_edited_parquet_is_rejected(run_small, dump, get_rejection):
    run_small("date dump --output out.parquet")
    pq.write_table(pa.Table.from_pylist(read_rows("out.parquet")[1:]), "out.parquet")
    assert "was changed" in get_rejection("dump", "out.parquet")


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_missing_input_is_retried(run_small, dump, tmp_path, assert_resumes, name):
    paths = "dump/00.txt late.txt late dump"
    for files in ({}, {}, {"late.txt": TEXT}, {"late/a.txt": TEXT, "late/b.txt": TEXT}):
        write_files(tmp_path, files)
        assert_resumes(paths, name)
    assert "missing" not in [row["status"] for row in read_rows(name)]


@pytest.mark.parametrize("kind", ["files", "a.zip", "t.jsonl"])
def test_crashed_row_is_retried(tmp_path, kind):
    paths, output = [write_input(tmp_path, kind, 20)], tmp_path / "out.jsonl"
    run_resumable(paths, tmp_path / "fresh.jsonl")
    expected = read_rows(tmp_path / "fresh.jsonl")
    # Later work is not repeated while the crash persists, so the second crash does not occur.
    for fatal_names in (("007.txt",), ("007.txt", "019.txt")):
        run_resumable(paths, output, make_spec(on_handle=fatal_names))
        assert_only_failures(read_rows(output), expected, {7: "crashed"})
    run_resumable(paths, output)
    assert read_rows(output) == expected


@pytest.mark.parametrize(
    ("error_number", "status"), [(errno.ENOENT, "missing"), (errno.EIO, "unreadable")]
)
def test_transient_read_error_is_retried(tmp_path, error_number, status):
    paths, output = [write_input(tmp_path, "files", 20)], tmp_path / "out.jsonl"
    spec = make_spec(on_open=("001.txt",), fault=partial(raise_os_error, error_number))
    run_resumable(paths, output, spec)
    failed_rows = read_rows(output)
    run_resumable(paths, output)
    assert_only_failures(failed_rows, read_rows(output), {1: status})


def test_resumes_within_archive_after_fatal_member(tmp_path):
    paths, output = [write_input(tmp_path, "a.zip", 20)], tmp_path / "out.jsonl"
    config = replace(SMALL_CONFIG, max_unsplit_bytes=10**9)
    run_resumable(paths, output, make_spec(on_open=("007.txt",)), config)
    complete = output.read_bytes()
    assert complete.count(b'"crashed"') == 1
    output.write_bytes(complete[: len(complete) * 2 // 3])
    run_resumable(paths, output, make_spec(on_open=("007.txt",)), config)
    assert output.read_bytes() == complete


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
def test_signal_stops_workers_and_run_resumes(run_command, tmp_path, signal_number):
    table, output = write_input(tmp_path, "t.jsonl", 20_000), tmp_path / "out.jsonl"
    command_line = f"date {table} --threads 2 --output out.jsonl"
    process = subprocess.Popen(
        [sys.executable, "-m", "diachro_fast", *command_line.split()],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_until(lambda: process.poll() is not None or (output.exists() and output.stat().st_size))
    process.send_signal(signal.SIGSTOP)
    concurrent = run_command(f"{command_line} --resume")
    process.send_signal(signal_number)
    process.send_signal(signal.SIGCONT)
    # It returns only once every worker has closed standard error.
    _, errors = process.communicate(timeout=60)
    assert "another run" in concurrent.stderr
    assert process.returncode == (130 if signal_number == signal.SIGINT else -signal_number)
    assert b"Traceback" not in errors
    assert run_command(f"{command_line} --resume").returncode == 0
    assert output.read_text() == run_command(f"date {table} --format jsonl").stdout


def run_and_kill(arguments, journal, rng):
    """Run a command in a child, and kill it or its workers at random points of its progress.

    Returns how many parents and how many workers were killed.
    """

    def get_progress():
        return journal.stat().st_size if journal.exists() else 0

    config = replace(SMALL_CONFIG, task_bytes=20_000)
    # Forked, so that it need not load the model. Its workers use the start method under test.
    process = multiprocessing.get_context("fork").Process(
        target=run_program, args=(arguments, config)
    )
    process.start()
    parent, worker_count = psutil.Process(process.pid), 0
    for is_parent in [False] * rng.randint(0, 2) + [True]:
        goal = get_progress() + rng.randrange(2000)
        wait_until(lambda goal=goal: get_progress() >= goal or not process.is_alive())
        time.sleep(rng.random() / 200)
        with suppress(psutil.NoSuchProcess):
            if is_parent:
                parent.kill()
            elif children := parent.children():
                rng.choice(children).kill()
                worker_count += 1
    process.join()
    return int(process.exitcode == -signal.SIGKILL), worker_count


@pytest.mark.parametrize(
    ("seed", "kind"), list(enumerate(["files", "a.zip", "a.tar.gz", "t.jsonl", "t.parquet"]))
)
def test_resumes_after_random_kills(tmp_path, assert_resumes, seed, kind):
    rng, name = random.Random(seed), OUTPUT_NAMES[seed % len(OUTPUT_NAMES)]
    write_input(tmp_path, kind, 600)
    ModelSpec.from_directory(None).load()
    arguments = ["date", kind, "--output", name, "--resume", "--threads", str(rng.randint(1, 2))]
    kill_counts = [run_and_kill(arguments, tmp_path / f".{name}.resume", rng) for _ in range(3)]
    assert any(parent_count for parent_count, _ in kill_counts)
    assert_resumes(kind, name)
    assert len(read_rows(name)) == 600
