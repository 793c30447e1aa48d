"""Small limits, injected faults and a runner for the pipeline's tests.

Workers unpickle the faults by name, so they are top-level functions of an importable module.
"""

import csv
import io
import json
import os
import signal
from functools import partial
from pathlib import Path

import synthetic_files as synthetic
from synthetic_files import TEXT

from diachro_fast.pipeline.records import PipelineConfig
from diachro_fast.pipeline.resume import JournaledFileSink
from diachro_fast.pipeline.run import open_backend, run_pipeline
from diachro_fast.pipeline.sinks import OutputTarget, Sink
from diachro_fast.pipeline.worker import WorkerSpec, create_extract_handler
from diachro_fast.pipeline.writers import OutputFormat
from diachro_fast.readers.document import ReadOptions
from diachro_fast.readers.limits import Limits

SMALL_CONFIG = PipelineConfig(first_task_bytes=10_000, max_unsplit_bytes=10_000, batch_bytes=5_000)
SMALL_LIMITS = Limits(line_block_bytes=5_000, member_batch_bytes=5_000, size_sample_interval=4)
INPUT_KINDS = ["files", "a.zip", "a.tar", "a.tar.gz", "t.jsonl", "t.parquet"]


def write_input(directory, kind, document_count):
    """Write one of `INPUT_KINDS`, whose document of index 7 has a name that ends in 007.txt."""
    texts = {f"{index:03}.txt": TEXT[index % 200 :] for index in range(document_count)}
    files = texts | {"003.jpg": synthetic.JPEG}
    files = dict(sorted(files.items()))
    if kind == "files":
        return synthetic.write_files(directory / kind, files)
    create_data = {
        "a.zip": lambda: synthetic.build_zip(files),
        "a.tar": lambda: synthetic.build_tar(files),
        "a.tar.gz": lambda: synthetic.build_tar(files, "gz"),
        "t.jsonl": lambda: synthetic.build_jsonl(
            *({"id": key, "text": texts[key]} for key in texts)
        ),
        "t.parquet": lambda: synthetic.build_parquet(
            {"id": list(texts), "text": list(texts.values())}
        ),
    }
    return synthetic.write_files(directory, {kind: create_data[kind]()}) / kind


def parse_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


def kill_process():
    os.kill(os.getpid(), signal.SIGKILL)


def kill_child(parent_pid):
    if os.getpid() != parent_pid:
        kill_process()


def kill_process_once(marker_path):
    if not Path(marker_path).exists():
        Path(marker_path).touch()
        kill_process()


def raise_key_error():
    raise KeyError("a programming error")


def raise_os_error(error_number):
    raise OSError(error_number, os.strerror(error_number))


def trigger_on_suffix(suffixes, fault, name):
    if name.endswith(suffixes):
        fault()


def create_faulty_handler(suffixes, fault):
    """Return the JSONL handler of `extract`, which calls `fault` for names with `suffixes`."""
    handler = create_extract_handler(as_jsonl=True)

    def handle_documents(documents):
        for document in documents:
            if not document.error_status:
                trigger_on_suffix(suffixes, fault, document.name)
        return handler(documents)

    return handle_documents


def make_spec(on_handle=(), on_open=(), fault=kill_process):
    """Return a spec that calls `fault` when it handles or opens a name with one of the suffixes."""
    hook = partial(trigger_on_suffix, on_open, fault) if on_open else None
    options = ReadOptions(limits=SMALL_LIMITS, on_open=hook)
    return WorkerSpec(partial(create_faulty_handler, on_handle, fault), options)


class ListSink(Sink):
    """Collects JSON lines, and calls `on_third_batch` after the third batch."""

    def __init__(self, on_third_batch=None):
        super().__init__()
        self.rows, self.batch_count, self.on_third_batch = [], 0, on_third_batch

    def append(self, data):
        self.rows += map(json.loads, data.splitlines())
        self.batch_count += 1
        if self.batch_count == 3 and self.on_third_batch:
            self.on_third_batch()


def run_spec(paths, spec, sink=None, worker_count=2, address=None, config=SMALL_CONFIG):
    """Run `spec` into `sink`, by default a `ListSink`, and return the closed sink."""
    paths = list(map(str, paths))
    with (
        sink or ListSink() as sink,
        open_backend(spec, paths, worker_count, address, config) as backend,
    ):
        run_pipeline(paths, backend, sink)
    return sink


def run_resumable(paths, output, spec=None, config=SMALL_CONFIG, **sink_options):
    """Start or resume a run into the JSON Lines file `output`, and return the closed sink."""
    target = OutputTarget(output, OutputFormat.JSONL, [], overwrite=False, resume=True)
    sink = JournaledFileSink(target, {}, **sink_options)
    return run_spec(paths, spec or make_spec(), sink, config=config)


def assert_only_failures(rows, expected_rows, status_by_index):
    """Check that `rows` are `expected_rows`, except for failures that keep their id and path."""
    assert [(row["id"], row["path"]) for row in rows] == [
        (row["id"], row["path"]) for row in expected_rows
    ]
    differences = {
        index: row["status"] for index, row in enumerate(rows) if row != expected_rows[index]
    }
    assert differences == status_by_index, differences
