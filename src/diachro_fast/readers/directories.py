"""Directories on disk and in archives, behind one interface."""

import errno
import heapq
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import PurePath
from typing import NamedTuple, Protocol

from diachro_fast.errors import ReadError, ReadStatus
from diachro_fast.readers import mets
from diachro_fast.readers.archives import Member
from diachro_fast.readers.detect import Format, classify_name
from diachro_fast.readers.document import (
    Document,
    LazySlice,
    ReadOptions,
    Skipped,
    make_error_document,
)
from diachro_fast.readers.limits import Limits, make_depth_error
from diachro_fast.readers.streams import IMAGE_SUFFIXES, Entry, OpenStream, prefetch_file

_PAGE_SUFFIXES = (".txt", ".xml")
_MAX_UNSIZED_BYTES = 250_000

type Part = Document | Skipped | Entry | EntryGroup | LazySlice
"""What a walk or a container yields: a result, or something that expands to further parts."""


class PartReader(Protocol):
    """Reads parts in any format. It is passed in, since containers nest in each other."""

    options: ReadOptions

    def read(self, part: Part) -> Iterator[Document | Skipped]:
        """Yield all the results of `part`. An error is a Document."""

    def list_parts(self, part: Entry | EntryGroup | LazySlice) -> Iterable[Part]:
        """Return the parts directly inside `part`."""

    def parse_stream(self, stream: OpenStream, file_format: Format) -> Iterator[Part]:
        """Yield the parts directly inside `stream`, which is in `file_format`."""


class EntryGroup(NamedTuple):
    """Files that one process reads together.

    Attributes:
        path: The path of the delivery, or else of the first file.
        size: Their total size in bytes, which may be an estimate.
        list_entries: Yields each file's entry, or its result if it is skipped or inaccessible.
        assemble: Yields the parts that the files make together. None for independent disk files.
        is_slice: Whether the files are unrelated neighbors, and not a delivery.
        file_count: The number of independent disk files, or 1.
    """

    path: str
    size: int
    list_entries: Callable[[], Iterable[Part]]
    assemble: Callable[[PartReader], Iterable[Part]] | None = None
    is_slice: bool = False
    file_count: int = 1


@dataclass(slots=True)
class WalkState:
    """The state that the directories of one walk on disk share.

    Attributes:
        limits: The limits on depth, and the block sizes.
        outputs: The device and inode of each file that the run writes, which the walk omits.
        visited: The real paths of the directories named, and of those reached through links.
    """

    limits: Limits
    outputs: frozenset[tuple[int, int]] = frozenset()
    visited: set[str] = field(default_factory=set)


@dataclass(slots=True)
class DiskDirectory:
    """A directory on disk, listed once and on demand.

    Attributes:
        path: Its path, as the user wrote it.
        state: The state of the walk.
        depth: The number of directories between it and the one named.
        is_linked: Whether it was reached through a link.
        roots: Inside a delivery, the real paths that no link may lead out of.
    """

    path: str
    state: WalkState
    depth: int = 0
    is_linked: bool = False
    roots: tuple[str, ...] = ()
    _name_blocks: list[str] | None = None
    _has_regular_pages: bool = True  # every name with a page suffix is a regular input file

    def find_manifests(self) -> list[Entry]:
        """Return the manifests directly inside, or raise OSError or ReadError if unlistable."""
        if not any(map(mets.has_manifest_name, self._list_name_blocks())):
            return []
        children = map(self._make_child, filter(self._may_be_manifest, self._iter_names()))
        return [
            child
            for child in children
            if isinstance(child, Entry) and mets.is_manifest(child, self.state.limits)
        ]

    def iter_children(self, sample_sizes: bool = False) -> Iterator[Part | Directory]:
        """Yield the children in sorted order.

        With `sample_sizes`, only a sample of a long series of small pages is stat'ed, and the
        others are yielded in groups. Stat calls are most of a walk, which is not parallel.
        """
        if sample_sizes:
            return self._iter_sampled_children()
        return filter(None, map(self._make_child, self._iter_names()))

    def as_delivery(self, manifests: list[Entry]) -> DiskDirectory:
        """Return this directory as the delivery of `manifests`, which no link may leave."""
        # A tree of links to a delivery may lead anywhere in the manifest's real directory.
        manifest_directory = os.path.dirname(os.path.realpath(manifests[0].path))
        roots = (os.path.realpath(self.path), manifest_directory)
        return replace(self, roots=roots, state=replace(self.state, visited=set()))

    def _iter_sampled_children(self) -> Iterator[Part | Directory]:
        interval = self.state.limits.size_sample_interval
        prefix = f"{self.path.removesuffix('/')}/"
        paths: list[str] = []
        series_length = sample_size = 0
        for name in self._iter_names():
            is_page = name.endswith(_PAGE_SUFFIXES) and not classify_name(name)
            is_unsized = is_page and series_length > interval and series_length % interval != 0
            path, originals = prefix + name, []
            if paths and path.startswith(paths[-1]):
                # The walk compares a file with its compressed copy, and needs both entries.
                originals, is_unsized = [_stat_and_prefetch(paths.pop())], False
            if paths and (not is_unsized or sample_size * len(paths) > _MAX_UNSIZED_BYTES):
                yield _group_unsized_files(paths, sample_size)
                paths = []
            if is_unsized:
                paths.append(path)
                series_length += 1
                continue
            yield from originals
            if child := self._make_child(name):
                yield child
            if is_page and self._has_regular_pages:
                sample_size = child.size if isinstance(child, Entry) else 0
                series_length = series_length + 1 if sample_size <= _MAX_UNSIZED_BYTES else 0
        if paths:
            yield _group_unsized_files(paths, sample_size)

    def _may_be_manifest(self, name: str) -> bool:
        if self._has_regular_pages and name.endswith(".xml"):
            return not mets.has_other_root(Entry(f"{self.path}/{name}", 0))
        return mets.has_manifest_name(name)

    def _list_name_blocks(self) -> list[str]:
        """Return sorted blocks of names, each one string: a million strings would take 80 MB."""
        if self._name_blocks is None:
            limits = self.state.limits
            if self.depth > limits.max_directory_depth:
                raise make_depth_error("folders", limits.max_directory_depth)
            blocks = []
            with os.scandir(self.path) as listing:
                names = self._scan_names(listing)
                while block := sorted(islice(names, limits.name_block_size)):
                    blocks.append("\0".join(block))
            self._name_blocks = blocks
        return self._name_blocks

    def _scan_names(self, listing: Iterator[os.DirEntry[str]]) -> Iterator[str]:
        """Yield the names in `listing`, and set `_has_regular_pages` without a stat call each."""
        output_inodes = {inode for _, inode in self.state.outputs}
        is_first_page = True
        for item in listing:
            if self._has_regular_pages and item.name.endswith(_PAGE_SUFFIXES):
                self._has_regular_pages = (
                    item.inode() not in output_inodes
                    and item.is_file(follow_symlinks=False)
                    and (not is_first_page or _has_real_inode(item))
                )
                is_first_page = False
            yield item.name

    def _iter_names(self) -> Iterator[str]:
        blocks = self._list_name_blocks()
        if len(blocks) == 1:
            return iter(blocks[0].split("\0"))
        return heapq.merge(
            *((match[0] for match in re.finditer("[^\0]+", block)) for block in blocks)
        )

    def _make_child(self, name: str) -> Entry | Document | Skipped | DiskDirectory | None:
        """Return None for an output of the run."""
        path = f"{self.path.removesuffix('/')}/{name}"
        try:
            status = os.lstat(path)
            if self.state.outputs and (status.st_dev, status.st_ino) in self.state.outputs:
                return None
            is_directory = stat.S_ISDIR(status.st_mode)
            if skip_kind := classify_name(name, is_directory):
                return Skipped(path, skip_kind)
            is_link = os.path.isjunction(path) if is_directory else stat.S_ISLNK(status.st_mode)
            if is_link:
                status = os.stat(path)
                if self.roots and (rejection := self._check_link(path, status)):
                    return rejection
        except OSError as error:
            is_loop = error.errno == errno.ELOOP
            return Skipped(path, "link") if is_loop else make_error_document(path, error)
        if stat.S_ISREG(status.st_mode):
            return Entry(path, status.st_size, mtime_ns=status.st_mtime_ns)
        if not stat.S_ISDIR(status.st_mode):
            return Skipped(path, "system")
        is_linked = is_link or self.is_linked
        if is_linked and not self._mark_visited(os.path.realpath(path), is_link):
            return Skipped(path, "link")
        return DiskDirectory(path, self.state, self.depth + 1, is_linked, self.roots)

    def _mark_visited(self, target: str, is_link: bool) -> bool:
        """Return whether no other route of the walk leads to the directory `target`."""
        visited = self.state.visited
        if not is_link:
            return target not in visited
        is_loop = _is_within(os.path.realpath(self.path), target)
        if is_loop or not visited.isdisjoint([target, *map(str, PurePath(target).parents)]):
            return False
        visited.add(target)
        return True

    def _check_link(self, path: str, status: os.stat_result) -> Document | Skipped | None:
        """Return the result for a link in a delivery, or None if it may be followed."""
        target = os.path.realpath(path)
        is_inside = any(_is_within(target, root) for root in self.roots)
        if stat.S_ISDIR(status.st_mode) and (is_inside or _is_within(self.roots[0], target)):
            return Skipped(path, "link")
        if is_inside:
            return None
        if path.lower().endswith(IMAGE_SUFFIXES):
            return Skipped(path, "image")
        message = "this link leads outside its delivery and is not followed: name it to read it"
        return Document(path, error_status=ReadStatus.UNREADABLE, message=message)


@dataclass(slots=True)
class ArchiveDirectory:
    """A directory built from some of the members of an archive.

    Attributes:
        path: The archive's path, followed by the directory's path inside it.
        children: Its files and subdirectories, in the archive's order. A name may repeat.
        manifests: The manifests among `children`.
    """

    path: str
    children: list[Part | ArchiveDirectory] = field(default_factory=list)
    manifests: list[Entry] = field(default_factory=list)
    _subdirectories: dict[str, ArchiveDirectory] = field(default_factory=dict)

    def add(self, entry: Entry, is_manifest: bool = False) -> None:
        """Add `entry`, whose path starts with `path`, and the directories that lead to it."""
        directory = self
        for name in entry.path[len(self.path) + 1 :].split("/")[:-1]:
            if name not in directory._subdirectories:
                subdirectory = ArchiveDirectory(f"{directory.path}/{name}")
                directory._subdirectories[name] = subdirectory
                directory.children.append(subdirectory)
            directory = directory._subdirectories[name]
        directory.children.append(entry)
        if is_manifest:
            directory.manifests.append(entry)

    def find_manifests(self) -> list[Entry]:
        """Return the manifests directly inside."""
        return self.manifests

    def iter_children(self, sample_sizes: bool = False) -> Iterator[Part | Directory]:
        """Yield the children. Their sizes are known, so `sample_sizes` has no effect."""
        return iter(self.children)

    def as_delivery(self, manifests: list[Entry]) -> ArchiveDirectory:
        """Return this directory, since links in archives are never followed."""
        return self


Directory = DiskDirectory | ArchiveDirectory


class ArchiveContext(NamedTuple):
    """What the entries of an archive's members inherit from it.

    Attributes:
        path: The archive's path.
        member_depth: The nesting depth of its members.
        limits: The limits on its members.
        budget_ratio: For a listed archive, its budget for each compressed byte. Else 0.
    """

    path: str
    member_depth: int
    limits: Limits
    budget_ratio: float = 0

    def make_entry(self, member: Member) -> Entry | Skipped | Document:
        """Return the entry of `member`, or its result if it is not to be opened."""
        names = split_member_name(member.name) or ["_"]
        path, max_depth = "/".join([self.path, *names]), self.limits.max_directory_depth
        if len(names) > max_depth:
            return make_error_document(path, make_depth_error("folders", max_depth))
        if member.open is None:
            return Skipped(path, "link")
        for depth, name in enumerate(names, 1):
            if name != ".." and (skip_kind := classify_name(name, depth < len(names))):
                return Skipped(path, skip_kind)
        budget = int(self.budget_ratio * member.compressed_size) if self.budget_ratio else None
        return Entry(path, member.size, member.open, self.member_depth, budget_bytes=budget)


def split_member_name(name: str) -> list[str]:
    """Return the components of a member's `name`, whose separators may be backslashes."""
    return [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]


def iter_files(directory: Directory) -> Iterator[Entry]:
    """Yield the files at any depth under `directory`."""
    for child in directory.iter_children():
        if isinstance(child, Entry):
            yield child
        elif isinstance(child, Directory):
            with suppress(OSError, ReadError):  # the walk reports an unlistable directory
                yield from iter_files(child)


def _group_unsized_files(paths: list[str], sample_size: int) -> EntryGroup:
    list_entries = partial(map, _stat_and_prefetch, paths)
    size = sample_size * len(paths)
    return EntryGroup(paths[0], size, list_entries, is_slice=True, file_count=len(paths))


def _stat_and_prefetch(path: str) -> Entry | Document:
    try:
        status = prefetch_file(path) or os.stat(path)
    except OSError as error:
        return make_error_document(path, error)
    return Entry(path, status.st_size, mtime_ns=status.st_mtime_ns)


def _has_real_inode(item: os.DirEntry[str]) -> bool:
    """Some file systems report made-up inodes in a listing."""
    with suppress(OSError):
        return item.inode() == os.lstat(item.path).st_ino
    return False


def _is_within(path: str, directory: str) -> bool:
    """Both arguments are real paths."""
    return (path + os.sep).startswith(directory.removesuffix(os.sep) + os.sep)
