"""The backend of a Dask cluster: the client's side, then what runs on a Dask worker."""

import logging
import os
import pickle
import time
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from itertools import count
from pathlib import Path
from threading import Condition
from typing import Any, NamedTuple, Self

from diachro_fast.errors import ClusterError, DiachroError, ModelError
from diachro_fast.files import STANDARD_STREAM
from diachro_fast.pipeline.records import DEFAULT_CONFIG, Cursor, PipelineConfig, Step, Task
from diachro_fast.pipeline.scheduler import Backend, TaskUpdate, WorkerDeath
from diachro_fast.pipeline.worker import TaskRunner, WorkerSpec
from diachro_fast.runtime import VERSION, freeze_gc_after

_POLL_SECONDS = 2
_MAX_INPUT_PROBES = 8
_DIRECTORY_SIZE = -1


class ClientEnvironment(NamedTuple):
    """What every Dask worker must have in common with the client.

    Attributes:
        version: The version of this package.
        working_directory: The client's, if an input path is relative.
        input_probes: The absolute path and the size of the first inputs. A directory has size -1.
    """

    version: str
    working_directory: str | None
    input_probes: tuple[tuple[str, int], ...]

    @classmethod
    def from_paths(cls, paths: Sequence[str]) -> Self:
        """Describe this process, and its view of the input `paths`."""
        files = [Path(path) for path in paths if path != STANDARD_STREAM]
        working_directory = None if all(map(Path.is_absolute, files)) else str(Path.cwd())
        probed_paths = (str(path.absolute()) for path in files[:_MAX_INPUT_PROBES])
        probes = ((path, size) for path in probed_paths if (size := _stat_input(path)) is not None)
        return cls(VERSION, working_directory, tuple(probes))


class _Submission(NamedTuple):
    future: Any
    byte_count: int
    step_key: str


class DaskBackend(Backend):
    """Executes tasks on the cluster of the Dask scheduler at `address`.

    The constructor has every worker create the handler, so that a wrong set-up is rejected before
    any output is written.

    Raises:
        ClusterError: If Dask is not installed, the scheduler is unreachable or has no worker, or a
            worker does not match `environment`.
    """

    def __init__(
        self,
        spec: WorkerSpec,
        address: str,
        environment: ClientEnvironment,
        config: PipelineConfig = DEFAULT_CONFIG,
    ) -> None:
        super().__init__(spec, config)
        self.task_bytes = config.max_task_bytes
        self._environment = environment
        self._run_name, self._submission_ids = f"diachro-{uuid.uuid4().hex}", count()
        self._running: dict[int, _Submission] = {}
        self._sent_bytes = 0
        self._thread_count, self._thread_count_time = 0, -float("inf")
        with ExitStack() as stack:
            self._client = stack.enter_context(_connect_client(address, config))
            self._check_workers()
            self._exit_stack = stack.pop_all()

    def has_capacity(self) -> bool:
        """Return whether the tasks in flight are below the limits on their number and size."""
        max_task_count = self.config.dask_tasks_per_thread * self._count_threads()
        has_space = self._sent_bytes < self.config.dask_max_sent_bytes
        return has_space and len(self._running) < max_task_count

    def submit(self, task_id: int, task: Task) -> None:
        """Send `task` to the scheduler. A lower `task_id` has a higher priority."""
        self._running[task_id] = self._send_task(task, priority=-task_id)
        self._sent_bytes += self._running[task_id].byte_count

    def wait(self, task_id: int | None) -> list[TaskUpdate]:
        """Wait for the oldest task, which is the one that `task_id` names if it is set.

        Dask itself reruns the tasks of a dead worker, so a death is reported only when it gives up.

        Raises:
            ConnectionError: If the scheduler dies, or has no worker for too long.
        """
        from distributed import KilledWorker

        task_id = min(self._running)
        submission = self._running.pop(task_id)
        self._sent_bytes -= submission.byte_count
        try:
            payloads = self._get_result(submission.future)
        except KilledWorker:
            step = self._client.get_metadata(submission.step_key, None)
            death = WorkerDeath("the death of its Dask worker", step and pickle.loads(step), True)
            return [TaskUpdate(task_id, [], 0, False, death)]
        results = list(map(pickle.loads, payloads))
        return [TaskUpdate(task_id, results, sum(map(len, payloads)), False)]

    def close(self) -> None:
        """Disconnect, which cancels the tasks in flight."""
        self._exit_stack.close()

    def _check_workers(self) -> None:
        empty_task = Task(Cursor(), [], [])
        try:
            submissions = [
                self._send_task(empty_task, workers=[worker], allow_other_workers=True)
                for worker in self._client.nthreads()
            ]
            for submission in submissions:
                self._get_result(submission.future)
        except DiachroError:
            raise
        except Exception as error:
            raise _make_install_error(error) from error

    def _send_task(self, task: Task, **options: Any) -> _Submission:
        self._check_connection()
        key = (self._run_name, next(self._submission_ids))
        step_key = "{}-{}-step".format(*key)
        # Pickled here, because Dask would search every work item for futures.
        payload = pickle.dumps((self._environment, self.spec, self.config, task))
        version = self._environment.version
        future = self._client.submit(_run_payload, version, payload, step_key, key=key, **options)
        return _Submission(future, len(payload), step_key)

    def _get_result(self, future: Any) -> list[bytes]:
        last_worker_time = time.monotonic()
        while True:
            try:
                return future.result(timeout=_POLL_SECONDS)
            except ImportError as error:
                raise _make_install_error(error) from error
            except CancelledError as error:
                raise ConnectionError("the scheduler is gone") from error
            except TimeoutError:
                if future.status == "error":  # Raised by the task, not by the wait.
                    raise
            if self._count_threads():
                last_worker_time = time.monotonic()
            elif time.monotonic() - last_worker_time > self.config.dask_no_worker_timeout:
                raise ConnectionError("the cluster has no worker left")

    def _count_threads(self) -> int:
        """Return a recent count of the threads of the cluster, which workers join and leave."""
        if time.monotonic() - self._thread_count_time >= _POLL_SECONDS:
            self._check_connection()
            self._thread_count = sum(self._client.nthreads().values())
            self._thread_count_time = time.monotonic()
        return self._thread_count

    def _check_connection(self) -> None:
        if self._client.status != "running":
            raise ConnectionError("the scheduler is gone")


@contextmanager
def _connect_client(address: str, config: PipelineConfig) -> Iterator[Any]:
    """Yield a client of the scheduler at `address`, once that has a worker."""
    try:
        with freeze_gc_after():
            import dask
            from distributed import Client
    except ImportError as error:
        raise ClusterError('--scheduler needs Dask: in the clone, pip install ".[dask]"') from error
    # What Dask recovers from needs no message, and it raises what it cannot recover from.
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
        try:
            client = Client(address, timeout=config.dask_connect_timeout, set_as_default=False)  # type: ignore[no-untyped-call]
        except (OSError, ValueError, TypeError) as error:
            raise ClusterError(f"cannot reach a Dask scheduler at {address}: {error}") from error
        with client:
            try:
                client.wait_for_workers(1, timeout=config.dask_first_worker_timeout)
            except TimeoutError as error:
                raise ClusterError(
                    f"the scheduler at {address} has no worker: start some with "
                    f"`dask worker {address}`"
                ) from error
            yield client


def _make_install_error(cause: Exception) -> ClusterError:
    return ClusterError(
        f"the cluster cannot run diachro-fast ({cause}): install release {VERSION}, "
        "on the same Python, for the scheduler and every worker"
    )


def _run_payload(client_version: str, payload: bytes, step_key: str) -> list[bytes]:
    """Execute a pickled task on a Dask worker, and return its first results, pickled."""
    # Checked before unpickling, which assumes that both sides have the same classes.
    if client_version != VERSION:
        raise ClusterError(
            f"a worker has diachro-fast {VERSION}, and this is {client_version}: "
            "install the same release everywhere"
        )
    environment, spec, config, task = pickle.loads(payload)
    try:
        runner = TaskRunner(spec, config)
    except ModelError as error:
        raise ClusterError(f"on a worker: {error}") from error
    _check_inputs(environment.input_probes)
    payloads, byte_count = [], 0
    with _working_directory.use_directory(environment.working_directory):
        for result in runner.run_task(task, partial(_store_step, step_key)):
            payloads.append(pickle.dumps(result))
            # One item may be a whole archive, whose rows could exhaust the client's memory.
            if (byte_count := byte_count + len(payloads[-1])) > config.max_buffered_bytes:
                break
    return payloads


def _store_step(step_key: str, step: Step) -> None:
    """Store `step` on the scheduler, where it outlives this worker."""
    from distributed import get_client

    get_client().set_metadata(step_key, pickle.dumps(step))  # type: ignore[no-untyped-call]


def _stat_input(path: str) -> int | None:
    """Return the size of a regular file, `_DIRECTORY_SIZE`, or None for anything else."""
    if Path(path).is_file():
        return Path(path).stat().st_size
    return _DIRECTORY_SIZE if Path(path).is_dir() else None


@cache
def _check_inputs(input_probes: tuple[tuple[str, int], ...]) -> None:
    """Reject a worker that does not see the input, which would report every file as missing."""
    for path, size in input_probes:
        if _stat_input(path) != size:
            raise ClusterError(
                f"a worker does not see {path} as this machine does: the input must be at the "
                "same path on every machine"
            )


class _SharedWorkingDirectory:
    """The working directory of a worker process, which its threads share or wait for.

    Rows name files as the user did, so relative paths are opened unchanged.
    """

    def __init__(self) -> None:
        self._condition = Condition()
        self._reference_count = 0
        self._current = self._original = ""

    @contextmanager
    def use_directory(self, directory: str | None) -> Iterator[None]:
        """Work in `directory`, unless it is None. The last thread out restores the original."""
        if directory is None:
            yield
            return
        with self._condition:
            self._condition.wait_for(
                lambda: not self._reference_count or self._current == directory
            )
            if not self._reference_count:
                self._current, self._original = directory, str(Path.cwd())
                os.chdir(directory)
            self._reference_count += 1
        try:
            yield
        finally:
            with self._condition:
                self._reference_count -= 1
                if not self._reference_count:
                    self._condition.notify_all()
                    os.chdir(self._original)


_working_directory = _SharedWorkingDirectory()
