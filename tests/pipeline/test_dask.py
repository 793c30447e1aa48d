"""A real Dask scheduler and workers, on loopback, in another working directory."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import synthetic_files as synthetic
from distributed import Client
from pipeline_support import (
    SMALL_CONFIG,
    ListSink,
    assert_only_failures,
    make_spec,
    run_spec,
    write_input,
)
from synthetic_files import TEXT, write_files

from diachro_fast.errors import ClusterError
from diachro_fast.pipeline.dask import ClientEnvironment, DaskBackend
from diachro_fast.pipeline.worker import ModelSpec, WorkerSpec, create_date_handler
from diachro_fast.readers.document import ReadOptions

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextmanager
def start_dask(directory, *arguments, allowed_failures=3):
    command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK]
    environment = os.environ | {
        "DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": str(allowed_failures),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    with subprocess.Popen(
        command, cwd=directory, env=environment, stderr=subprocess.DEVNULL
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def start_scheduler(directory, **options):
    path = directory / "scheduler.json"
    arguments = ["scheduler", "--port", "0", "--scheduler-file", path]
    with start_dask(directory, *arguments, **options) as process:
        while not (path.exists() and path.read_text().endswith("}")):
            assert process.poll() is None
            time.sleep(0.02)
        yield json.loads(path.read_text())["address"], process


def start_worker(directory, address, thread_count=1):
    options = ["--no-nanny", "--nthreads", str(thread_count), "--local-directory", directory]
    return start_dask(directory, "worker", address, *options)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The address, a client and the two worker processes of a cluster."""
    directory = tmp_path_factory.mktemp("cluster")
    with ExitStack() as stack:
        address, _ = stack.enter_context(start_scheduler(directory))
        workers = [stack.enter_context(start_worker(directory, address, count)) for count in (1, 2)]
        client = stack.enter_context(Client(address, set_as_default=False))
        client.wait_for_workers(2, timeout=60)
        yield address, client, workers


def test_output_equals_local_run_and_resumes(run_small, dump, cluster):
    address, client, _ = cluster
    write_files(
        dump,
        {
            "t.parquet": synthetic.build_parquet({"text": [TEXT] * 9}),
            "z.zip": synthetic.build_zip({"a": TEXT}),
        },
    )
    working_directories = client.run(os.getcwd)
    for command_line in (
        "date dump absent",
        f"date {dump} --unit page --years 1850:1900",
        "date dump --shard 2/3",
        "extract dump",
    ):
        local, remote = run_small(command_line), run_small(command_line, "--scheduler", address)
        assert (remote.returncode, remote.stdout) == (local.returncode, local.stdout)
        local_lines, remote_lines = (
            [line for line in result.stderr.splitlines() if " documents in " not in line]
            for result in (local, remote)
        )
        assert remote_lines == local_lines
    assert client.run(os.getcwd) == working_directories
    run_small("date dump --output out.csv")
    complete = Path("out.csv").read_text()
    Path("out.csv").write_text(complete[: len(complete) // 2])
    run_small(f"date dump --output out.csv --resume --scheduler {address}")
    assert Path("out.csv").read_text() == complete


def test_large_task_returns_in_parts(tmp_path, cluster):
    paths = [write_input(tmp_path, "t.jsonl", 20)]
    config = replace(SMALL_CONFIG, max_unsplit_bytes=10**9, max_buffered_bytes=1)
    remote = run_spec(paths, make_spec(), address=cluster[0], config=config)
    assert remote.rows == run_spec(paths, make_spec()).rows and remote.batch_count > 5


def test_mismatched_worker_is_rejected_before_any_output(run_small, dump, cluster):
    address, environment = cluster[0], ClientEnvironment.from_paths(["dump"])
    other_model = partial(create_date_handler, ModelSpec(None, None, "another"), list)
    arguments_by_cause = {
        "same release": (make_spec(), environment._replace(version="0.0.0")),
        "another model": (WorkerSpec(other_model, ReadOptions()), environment),
        "does not see": (make_spec(), environment._replace(input_probes=((f"{dump}-2", -1),))),
    }
    for cause, (spec, client_environment) in arguments_by_cause.items():
        with pytest.raises(ClusterError, match=cause):
            DaskBackend(spec, address, client_environment)
    for option, cause in {"--years 1:2": "do not meet", "--model dump": "no model in"}.items():
        result = run_small(f"date dump -o out.csv {option} --scheduler {address}")
        assert (result.returncode, cause in result.stderr) == (2, True), result.stderr
    assert not Path("out.csv").exists()


def test_killed_worker_loses_no_row(tmp_path, cluster):
    address, client, workers = cluster
    paths = [write_input(tmp_path, "files", 300)]
    remote = run_spec(paths, make_spec(), ListSink(workers[1].kill), address=address)
    assert remote.rows == run_spec(paths, make_spec()).rows
    assert len(client.nthreads()) == 1


def test_cluster_failures(run_small, tmp_path):
    paths = [write_input(tmp_path, "t.jsonl", 60)]
    with start_scheduler(tmp_path, allowed_failures=0) as (address, process), ExitStack() as stack:
        config = replace(SMALL_CONFIG, dask_first_worker_timeout=0.1)
        result = run_small(f"date t.jsonl --scheduler {address}", config=config)
        assert (result.returncode, "has no worker" in result.stderr) == (2, True)

        for _ in range(3):
            stack.enter_context(start_worker(tmp_path, address))
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(3, timeout=60)
        config = replace(SMALL_CONFIG, max_unsplit_bytes=10**9)
        remote = run_spec(paths, make_spec(on_handle=("007.txt",)), address=address, config=config)
        assert_only_failures(remote.rows, run_spec(paths, make_spec()).rows, {7: "crashed"})

        paths = [write_input(tmp_path, "files", 300)]
        config = replace(SMALL_CONFIG, dask_connect_timeout=1, dask_tasks_per_thread=1)
        with pytest.raises(ConnectionError, match="scheduler is gone"):
            run_spec(paths, make_spec(), ListSink(process.kill), address=address, config=config)


def test_unreachable_scheduler_or_missing_dask_is_reported(run_small, dump, monkeypatch):
    config = replace(SMALL_CONFIG, dask_connect_timeout=0.2)
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unlistening_socket.getsockname()[1]}"
        for scheme in ("", "nonsense://"):
            result = run_small(f"date dump --scheduler {scheme}{address}", config=config)
            assert (result.returncode, "cannot reach" in result.stderr) == (2, True)
        monkeypatch.setitem(sys.modules, "distributed", None)
        assert ".[dask]" in run_small(f"date dump --scheduler {address}").stderr
