"""The plan of a run: which files are split, which parts belong to a shard, and the tasks.

The work items are the same for any number of workers, so a run can be resumed with another.
"""

import os
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from hashlib import blake2b
from itertools import chain, islice
from typing import NamedTuple

from diachro_fast.pipeline.records import DEFAULT_CONFIG, Cursor, PipelineConfig, Task
from diachro_fast.readers.dispatch import ItemKind, WorkItem, walk_inputs
from diachro_fast.readers.document import ReadOptions, Skipped
from diachro_fast.readers.streams import IMAGE_SUFFIXES, normalize_file_name

# The fixed cost of opening a file, as a number of bytes of text.
_FILE_OVERHEAD_BYTES = 4000
# OCR XML is mostly coordinates, which take far less time than text.
_XML_BYTES_PER_TEXT_BYTE = 4
# A task grows past `task_bytes` once it would be this small a part of the input planned so far.
_LONG_RUN_TASK_COUNT = 50
_LOOKAHEAD_ITEM_COUNT = 64
# Assumed rather than measured, so that splitting does not depend on the number of workers.
_NOMINAL_WORKER_COUNT = 8
_CONTAINER_SUFFIXES = (
    *(".parquet", ".pq", ".csv", ".tsv", ".jsonl", ".ndjson", ".json"),
    *(".zip", ".tar", ".tgz", ".tbz2", ".txz", ".tzst"),
)
_NON_CONTAINER_SUFFIXES = (".pdf", *IMAGE_SUFFIXES)

type _IndexedItem = tuple[WorkItem, int]
"""A work item, and the index of the input path that it came from."""


class Shard(NamedTuple):
    """Part `number` of `total`, counted from 1, of a run."""

    number: int
    total: int

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"


class Plan:
    """The work items of a run, in order, and a cursor into them.

    Args:
        paths: The input files and directories, or "-" for standard input.
        options: How they are read.
        config: The sizes of tasks and of splits.
        excluded_files: The device and inode of each output, which the walk omits.
        shard: The part of the input to plan, or None for all of it.
        on_skip: Called for each file that the walk or a split finds not to be a document. These
            are not work items, since system files come and go between a run and its resumption.

    Attributes:
        cursor: Where the next task starts.
        begun_file_count: How many files and deliveries have been planned.
        shared_input_indices: The inputs that have work for another shard.
    """

    def __init__(
        self,
        paths: Sequence[str],
        options: ReadOptions,
        config: PipelineConfig = DEFAULT_CONFIG,
        *,
        excluded_files: frozenset[tuple[int, int]] = frozenset(),
        shard: Shard | None = None,
        on_skip: Callable[[Skipped], object] = lambda _skip: None,
    ) -> None:
        self._options, self._config, self._on_skip = options, config, on_skip
        # A shard needs every size, which decides how many shards share a file.
        self._walk = partial(walk_inputs, paths, options, excluded_files, sample_sizes=not shard)
        self._partitioner = shard and _Partitioner(shard, paths, self._walk_all, config)
        self._items = self._generate_items()
        self._peeked_items: list[_IndexedItem] = []
        self.cursor = Cursor()
        self.begun_file_count = 0
        self.shared_input_indices: set[int] = set()

    def count_files(self) -> Iterator[int]:
        """Yield the terms of the final `begun_file_count`, from a separate walk."""
        for item in self._walk_all():
            if not self._partitioner or self._partitioner.is_assigned(item):
                yield item.file_count

    def peek_task(self, end: Cursor) -> Task:
        """Return the task from `cursor` to the end of the item that holds the record before `end`.

        It has fewer items if the input ends first. The cursor does not move.
        """
        item_count = end.item_index + (end.record_index > 0) - self.cursor.item_index
        self._peeked_items += islice(self._items, max(item_count - len(self._peeked_items), 0))
        return self._make_task(self._peeked_items[:item_count])

    def advance_cursor(self, end: Cursor) -> None:
        """Move the cursor to `end`, which was passed to `peek_task`."""
        del self._peeked_items[: end.item_index - self.cursor.item_index]
        self.cursor = end

    def generate_tasks(self, task_bytes: int) -> Iterator[Task]:
        """Yield the tasks from `cursor` on. Their input size grows to about `task_bytes`."""
        items: list[_IndexedItem] = []
        size, planned_size, target_size = 0, 0, self._config.first_task_bytes
        for indexed_item in chain(self._peeked_items, self._items):
            items.append(indexed_item)
            if (size := size + _estimate_cost(indexed_item[0])) < target_size:
                continue
            task = self._make_task(items)
            yield task
            planned_size += size
            self.cursor, items, size = task.end, [], 0
            long_run_size = min(planned_size // _LONG_RUN_TASK_COUNT, self._config.max_task_bytes)
            target_size = min(target_size + target_size // 4, max(task_bytes, long_run_size))
        if items:
            yield self._make_task(items)

    def _make_task(self, items: list[_IndexedItem]) -> Task:
        return Task(self.cursor, [item for item, _ in items], [index for _, index in items])

    def _walk_all(self) -> Iterator[WorkItem]:
        return (item for item in chain.from_iterable(self._walk()) if isinstance(item, WorkItem))

    def _walk_shard(self) -> Iterator[_IndexedItem]:
        partitioner = self._partitioner
        for input_index, items in enumerate(self._walk()):
            for item in items:
                is_assigned = not partitioner or partitioner.is_assigned(item)
                if isinstance(item, Skipped):
                    if is_assigned:
                        self._on_skip(item)
                    continue
                if partitioner and (not is_assigned or partitioner.count_shards(item) > 1):
                    self.shared_input_indices.add(input_index)
                if is_assigned:
                    yield item, input_index

    def _generate_items(self) -> Iterator[_IndexedItem]:
        partitioner = self._partitioner
        for (item, input_index), following_size in _pair_with_following_size(self._walk_shard()):
            self.begun_file_count += item.file_count
            if partitioner and partitioner.count_shards(item) > 1:
                parts = partitioner.select_parts(item, self._split_item(item), self._options)
            elif self._should_split(item, following_size):
                parts = self._split_item(item)
            else:
                yield item, input_index
                continue
            for part in parts:
                if isinstance(part, Skipped):
                    self._on_skip(part)
                else:
                    yield part, input_index

    def _should_split(self, item: WorkItem, other_bytes: int) -> bool:
        """Splitting is serial work, so a file stays whole if `other_bytes` keeps workers busy."""
        if item.kind is not ItemKind.FILE:
            return item.kind is ItemKind.STREAM
        return item.size > max(self._config.max_unsplit_bytes, other_bytes // _NOMINAL_WORKER_COUNT)

    def _split_item(self, item: WorkItem) -> Iterator[WorkItem | Skipped]:
        """Yield the parts of `item`, and those of any member that is a large fraction of it."""
        for part in item.split(self._options):
            if isinstance(part, Skipped) or part is item or not self._should_split(part, item.size):
                yield part
            else:
                yield from part.split(self._options)


def _estimate_cost(item: WorkItem) -> int:
    """Return the time that `item` takes, as a number of bytes of plain text."""
    is_xml = item.kind is ItemKind.FILE and item.path.endswith(".xml")
    size = item.size // _XML_BYTES_PER_TEXT_BYTE if is_xml else item.size
    return size + _FILE_OVERHEAD_BYTES * max(item.file_count, 1)


def _pair_with_following_size(items: Iterator[_IndexedItem]) -> Iterator[tuple[_IndexedItem, int]]:
    """Yield each item with the total size of the next `_LOOKAHEAD_ITEM_COUNT - 1`."""
    window = deque(islice(items, _LOOKAHEAD_ITEM_COUNT))
    size = sum(item.size for item, _ in window)
    while window:
        indexed_item = window.popleft()
        size -= indexed_item[0].size
        yield indexed_item, size
        if (following := next(items, None)) is not None:
            window.append(following)
            size += following[0].size


class _Assignment(NamedTuple):
    """The rank of this shard for one item. The `shard_count` lowest ranks share the item."""

    key: str
    rank: int
    shard_count: int

    def owns_part(self, *indices: int) -> bool:
        # By hash, not round-robin: in an archive, texts and images may alternate.
        return _hash_key(f"{self.key}{indices}") % self.shard_count == self.rank


class _Partitioner:
    """Selects the work of one shard, which each machine computes alone from the same input.

    A file or a delivery belongs to shard `hash(relative_path) % total`. A container (a table or an
    archive) is shared by several shards, each of which may have to read through it: by all if it
    is a large fraction of the input, and by fewer as the containers become more numerous.
    """

    def __init__(
        self,
        shard: Shard,
        paths: Sequence[str],
        walk_all: Callable[[], Iterator[WorkItem]],
        config: PipelineConfig,
    ) -> None:
        self._shard, self._walk_all, self._config = shard, walk_all, config
        self._labels = _label_inputs(paths)

    def is_assigned(self, item: WorkItem | Skipped) -> bool:
        assignment = self._compute_assignment(item)
        return assignment.rank < assignment.shard_count

    def count_shards(self, item: WorkItem | Skipped) -> int:
        if isinstance(item, Skipped) or not self._is_container(item):
            return 1
        if not item.size:  # A pipe.
            return self._shard.total
        return min(-(-item.size // self._partition_size), self._shard.total)

    def select_parts(
        self, container: WorkItem, parts: Iterator[WorkItem | Skipped], options: ReadOptions
    ) -> Iterator[WorkItem | Skipped]:
        """Yield what this shard owns of `parts`, the split of a shared `container`."""
        assignment, sliced_bytes, whole_slice_count = self._compute_assignment(container), 0, 0
        for part_index, part in enumerate(parts):
            if isinstance(part, Skipped) or not (
                part.kind is ItemKind.SLICE or (part is not container and self._is_container(part))
            ):
                if assignment.owns_part(part_index):
                    yield part
            elif (sliced_bytes := sliced_bytes + part.size) <= self._config.row_partitioned_bytes:
                yield part.select_records(partial(assignment.owns_part, part_index))
            else:
                # Round-robin, since there may be few: a slice can be a whole row group.
                whole_slice_count += 1
                if whole_slice_count % assignment.shard_count == assignment.rank:
                    yield part

    def _compute_assignment(self, item: WorkItem | Skipped) -> _Assignment:
        root = item.path
        while root and root not in self._labels:
            root = root.rpartition("/")[0]
        key = self._labels.get(root, "") + item.path[len(root) :]
        rank = (self._shard.number - 1 - _hash_key(key)) % self._shard.total
        return _Assignment(key, rank, self.count_shards(item))

    def _is_container(self, item: WorkItem) -> bool:
        if item.kind is not ItemKind.FILE:
            return item.kind is ItemKind.STREAM
        if item.size > self._config.max_unshared_bytes:
            return not normalize_file_name(item.path).endswith(_NON_CONTAINER_SUFFIXES)
        return normalize_file_name(item.path).endswith(_CONTAINER_SUFFIXES)

    @cached_property
    def _partition_size(self) -> int:
        """The number of bytes of a container for which one more shard shares it."""
        size = sum(item.size for item in self._walk_all() if self._is_container(item))
        if size < self._config.shared_by_all_bytes:
            return 1
        # Rounded up to a power of two, so that it seldom changes when containers are added.
        partition_count = self._config.partitions_per_shard * self._shard.total
        return max((1 << size.bit_length()) // partition_count, 1)


def _label_inputs(paths: Sequence[str]) -> dict[str, str]:
    """Return a label for each input path that does not depend on where the input is mounted."""
    labels: dict[str, str] = {}
    name_counts: Counter[str] = Counter()
    for path in paths:
        name = "" if os.path.isdir(path) else os.path.basename(path)  # noqa: PTH112, PTH119
        name_counts[name] += 1
        labels.setdefault(path.rstrip("/" + os.sep), f"{name_counts[name]}:{name}")
    return labels


def _hash_key(key: str) -> int:
    return int.from_bytes(blake2b(key.encode(errors="surrogatepass"), digest_size=8).digest())
