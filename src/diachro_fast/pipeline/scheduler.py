"""The scheduler, which owns result order, back-pressure and retries, and its local backends.

Workers are processes because opening and decoding files holds the GIL, and so that a crash loses
one document. `ProcessPoolExecutor` does not fit: it fails every pending task when one worker dies,
and its tasks cannot stream results.
"""

import gc
import mmap
import multiprocessing
import pickle
import signal
import traceback
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple, Self

from diachro_fast.errors import DiachroError
from diachro_fast.pipeline.records import (
    DEFAULT_CONFIG,
    BatchResult,
    Cursor,
    PipelineConfig,
    Step,
    Task,
)
from diachro_fast.pipeline.worker import TaskRunner, WorkerSpec
from diachro_fast.runtime import defer_interrupts, initialize_child_process, select_start_method

# A task may hold text, which shared memory copies once and a pipe three times. Only the pages that
# are written take memory.
_SHARED_BUFFER_BYTES = 32_000_000


class WorkerDeath(NamedTuple):
    """The death of a worker during a task.

    Attributes:
        cause: What stopped it, worded to follow "was stopped by".
        step: The last step that it reported, if any.
        is_repeated: Whether the backend has already seen this task kill several workers.
    """

    cause: str
    step: Step | None
    is_repeated: bool = False


class TaskUpdate(NamedTuple):
    """What happened to a submitted task.

    Attributes:
        task_id: The id under which it was submitted.
        results: Its next results, in order.
        byte_count: Their serialized size, for back-pressure.
        is_running: If false, the scheduler submits again whatever part is unfinished.
        death: Set if its worker died.
    """

    task_id: int
    results: list[BatchResult]
    byte_count: int
    is_running: bool
    death: WorkerDeath | None = None


class Backend(ABC):
    """Where tasks are executed. As a context manager, it closes itself.

    Attributes:
        spec: What its workers do.
        config: The limits of the run.
        task_bytes: The input size of a task that suits this backend.
        plans_ahead: Whether the parent plans the next task while others run, so that no worker
            waits for the walk. With one local worker it does not, so that the run uses one core.
    """

    plans_ahead = True

    def __init__(self, spec: WorkerSpec, config: PipelineConfig) -> None:
        self.spec, self.config, self.task_bytes = spec, config, config.task_bytes

    @abstractmethod
    def has_capacity(self) -> bool:
        """Return whether a new task may be submitted."""

    @abstractmethod
    def submit(self, task_id: int, task: Task) -> None:
        """Start `task`. A task that has just stopped may be submitted whatever the capacity."""

    @abstractmethod
    def wait(self, task_id: int | None) -> list[TaskUpdate]:
        """Block until there is news of `task_id`, or of any task if it is None. May return []."""

    @abstractmethod
    def close(self) -> None:
        """Abandon the running tasks, and release the workers."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


class InlineBackend(Backend):
    """Executes tasks in the calling thread. It starts no process, so it survives no crash."""

    plans_ahead = False

    def __init__(self, spec: WorkerSpec, config: PipelineConfig = DEFAULT_CONFIG) -> None:
        super().__init__(spec, config)
        self._runner = TaskRunner(spec, config)
        self._running: tuple[int, Task, Iterator[BatchResult]] | None = None

    def has_capacity(self) -> bool:
        """Return whether no task is running."""
        return self._running is None

    def submit(self, task_id: int, task: Task) -> None:
        """Store `task`, which only `wait` advances."""
        self._running = task_id, task, self._runner.run_task(task, lambda _step: None)

    def wait(self, task_id: int | None) -> list[TaskUpdate]:
        """Execute the running task up to its next result."""
        assert self._running is not None
        task_id, task, results = self._running
        result = next(results)
        if result.end == task.end:
            self._running = None
        return [TaskUpdate(task_id, [result], 0, self._running is not None)]

    def close(self) -> None:
        """Abandon the running task."""
        self._running = None


@dataclass(slots=True)
class _PendingTask:
    """A task whose results have not all been yielded."""

    remainder: Task
    is_finished: bool = False
    updates: deque[TaskUpdate] = field(default_factory=deque)
    last_death_step: Step | None = None
    death_count: int = 0

    def record_death(self, death: WorkerDeath, max_worker_deaths: int) -> None:
        """Isolate the task. A step is fatal if it kills twice, as one death may be external."""
        fatal_steps = self.remainder.fatal_steps or {}
        self.death_count += 1
        is_repeated = death.is_repeated or death.step == self.last_death_step
        if death.step and is_repeated and death.step not in fatal_steps:
            fatal_steps = fatal_steps | {death.step: death.cause}
            self.death_count = 0
        if self.death_count >= max_worker_deaths:
            raise ChildProcessError(
                f"{self.death_count} workers in a row were stopped by {death.cause}"
            )
        self.last_death_step = death.step or self.last_death_step
        self.remainder = self.remainder._replace(fatal_steps=fatal_steps)


def run_tasks(backend: Backend, tasks: Iterable[Task]) -> Generator[BatchResult]:
    """Execute `tasks` on `backend`, and yield their results in order.

    A worker's death costs only the document that caused it: see `Task.fatal_steps`.

    Raises:
        ChildProcessError: If workers keep dying, and no document is the cause.
    """
    config, tasks, task_ids = backend.config, iter(tasks), count()
    pending: dict[int, _PendingTask] = {}
    oldest_id = buffered_bytes = 0
    next_task = None
    while True:
        if next_task is None and (backend.plans_ahead or not pending):
            next_task = next(tasks, None)
        if next_task is None and not pending:
            return
        has_buffer_space = buffered_bytes < config.max_buffered_bytes
        can_submit = has_buffer_space and len(pending) < config.max_buffered_tasks
        # Submitting comes before yielding, so that no worker waits while a result is written.
        if next_task and (not pending or (can_submit and backend.has_capacity())):
            task_id = next(task_ids)
            pending[task_id] = _PendingTask(next_task)
            backend.submit(task_id, next_task)
            next_task = None
        elif (oldest := pending[oldest_id]).updates:
            update = oldest.updates.popleft()
            buffered_bytes -= update.byte_count
            yield from update.results
            if oldest.is_finished and not oldest.updates:
                del pending[oldest_id]
                oldest_id += 1
        else:
            for update in backend.wait(None if has_buffer_space else oldest_id):
                buffered_bytes += update.byte_count
                _apply_update(backend, pending[update.task_id], update)


def _apply_update(backend: Backend, task: _PendingTask, update: TaskUpdate) -> None:
    if update.results:
        task.updates.append(update)
        end = update.results[-1].end
        task.is_finished = end == task.remainder.end
        task.remainder = task.remainder.get_remainder(end)
        task.death_count = 0
    if update.death:
        task.record_death(update.death, backend.config.max_worker_deaths)
    if not (task.is_finished or update.is_running):
        backend.submit(update.task_id, task.remainder)


class ProcessBackend(Backend):
    """Executes tasks in up to `worker_count` child processes, which are started on demand.

    Under `fork` the handler is created once, here, and the workers share its model and kernels.
    Otherwise each worker creates its own. Either way, the constructor raises any error of
    `spec.create_handler`.
    """

    def __init__(
        self, spec: WorkerSpec, worker_count: int, config: PipelineConfig = DEFAULT_CONFIG
    ) -> None:
        super().__init__(spec, config)
        self._worker_count, self.plans_ahead = worker_count, worker_count > 1
        self._start_method = config.start_method or select_start_method()
        self._workers: list[_Worker] = []
        self._runner = TaskRunner(spec, config) if self._start_method == "fork" else None
        if self._runner is None:
            # This also lets one worker fill the kernel cache before the others read it.
            try:
                list(run_tasks(self, [Task(Cursor(), [], [])]))
            except BaseException:
                self.close()
                raise

    def has_capacity(self) -> bool:
        """Return whether fewer than `worker_count` tasks are running."""
        return sum(worker.task_id is not None for worker in self._workers) < self._worker_count

    def submit(self, task_id: int, task: Task) -> None:
        """Send `task` to an idle or a new worker. Sending to a busy one could deadlock."""
        idle_workers = (worker for worker in self._workers if worker.task_id is None)
        (next(idle_workers, None) or self._start_worker()).send_task(task_id, task)

    def wait(self, task_id: int | None) -> list[TaskUpdate]:
        """Receive one message from each busy worker that has one, or only for `task_id`."""
        workers: dict[Any, _Worker] = {
            worker.connection: worker
            for worker in self._workers
            if worker.task_id is not None and task_id in (None, worker.task_id)
        }
        updates = []
        for connection in wait(workers):
            updates.append(update := workers[connection].receive_update())
            if update.death:
                self._workers.remove(workers[connection])
        return updates

    def close(self) -> None:
        """Kill every worker."""
        while self._workers:
            self._workers.pop().stop_process()

    def _start_worker(self) -> _Worker:
        connection, child_connection = multiprocessing.Pipe()
        shared_buffer = None
        if self._runner:
            shared_buffer = mmap.mmap(-1, _SHARED_BUFFER_BYTES)
            gc.freeze()  # Otherwise the collector would write to, and so copy, every shared page.
        context: Any = multiprocessing.get_context(self._start_method)
        # Not a daemon, which could not start the child process that reads a PDF.
        process = context.Process(
            target=_serve_tasks,
            args=(child_connection, shared_buffer, self._runner, self.spec, self.config),
        )
        with child_connection, defer_interrupts():
            process.start()
            self._workers.append(_Worker(process, connection, shared_buffer))
        return self._workers[-1]


class _Worker:
    """The parent's handle on one worker process."""

    def __init__(
        self,
        process: multiprocessing.Process,
        connection: Connection,
        shared_buffer: mmap.mmap | None,
    ) -> None:
        self._process, self.connection, self._shared_buffer = process, connection, shared_buffer
        self.task_id: int | None = None
        self._task_end = Cursor()
        self._last_step: Step | None = None

    def send_task(self, task_id: int, task: Task) -> None:
        self.task_id, self._task_end, self._last_step = task_id, task.end, None
        message = None if self._write_shared_buffer(task) else task
        try:
            self.connection.send(message)
        except OSError:
            self._process.kill()  # The next `receive_update` reports its death.

    def receive_update(self) -> TaskUpdate:
        task_id = self.task_id
        assert task_id is not None
        try:
            payload = self.connection.recv_bytes()
        except EOFError, OSError:
            return TaskUpdate(
                task_id, [], 0, False, WorkerDeath(self.stop_process(), self._last_step)
            )
        message = pickle.loads(payload)
        if isinstance(message, Exception):
            raise message
        if isinstance(message, Step):
            self._last_step = message
            return TaskUpdate(task_id, [], 0, True)
        self._last_step = None
        if message.end == self._task_end:
            self.task_id = None
        return TaskUpdate(task_id, [message], len(payload), self.task_id is not None)

    def stop_process(self) -> str:
        """Kill the process, release its resources, and return what stopped it."""
        self._process.kill()
        self._process.join()
        exit_code = self._process.exitcode or 0
        self._process.close()
        self.connection.close()
        if self._shared_buffer is not None:
            self._shared_buffer.close()
        if -exit_code in signal.valid_signals():
            return f"a signal ({signal.strsignal(-exit_code)})"
        return "an error"

    def _write_shared_buffer(self, task: Task) -> bool:
        """Pickle `task` into the shared buffer, and return whether it fits."""
        if self._shared_buffer is None:
            return False
        self._shared_buffer.seek(0)
        try:
            pickle.dump(task, self._shared_buffer, pickle.HIGHEST_PROTOCOL)
        except ValueError:
            return False
        return True


def _serve_tasks(
    connection: Connection,
    shared_buffer: mmap.mmap,
    runner: TaskRunner | None,
    spec: WorkerSpec,
    config: PipelineConfig,
) -> None:
    """Execute tasks in a worker process until the parent kills it."""
    initialize_child_process()
    try:
        while True:
            task = connection.recv() or pickle.loads(shared_buffer)
            # Created after the first task is received, so that sending it does not block for long.
            runner = runner or TaskRunner(spec, config)
            for result in runner.run_task(task, connection.send):
                connection.send(result)
    except Exception as error:
        is_expected = isinstance(error, DiachroError | OSError)
        # An arbitrary exception may not survive pickling, and its traceback would not.
        message = error if is_expected else RuntimeError(f"in a worker:\n{traceback.format_exc()}")
        with suppress(OSError):  # The parent is gone.
            connection.send(message)
