"""Work items: splitting, pickling, sampled sizes and fingerprints."""

import gzip
import os
import pickle
import random
from itertools import chain

import pytest
import synthetic_files as synthetic
from synthetic_files import build_alto, build_mets, read_documents, summarize_documents, write_files

from diachro_fast.errors import ReadError, ReadStatus
from diachro_fast.readers.dispatch import ItemKind, walk_inputs
from diachro_fast.readers.document import Document, ReadOptions
from diachro_fast.readers.limits import Limits
from diachro_fast.readers.tables import count_lines, iter_line_blocks, split_lines

TEXTS = [f"{number} {synthetic.TEXT}" for number in range(40)]
MEMBERS = {f"{number:02}.txt": text for number, text in enumerate(TEXTS)}
CONTAINERS = {
    "zip": synthetic.build_zip(MEMBERS),
    "tar": synthetic.build_tar(MEMBERS),
    "jsonl": synthetic.build_jsonl(*({"text": text} for text in TEXTS)),
    "parquet": synthetic.build_parquet({"text": TEXTS}, row_group_size=10),
}
OPTIONS = ReadOptions(
    limits=Limits(member_batch_bytes=20_000, line_block_bytes=20_000, size_sample_interval=4)
)


def list_items(path, sample_sizes=False):
    return list(chain.from_iterable(walk_inputs([str(path)], OPTIONS, sample_sizes=sample_sizes)))


def read_items(items, options=OPTIONS):
    copies = (pickle.loads(pickle.dumps(item)) for item in items)
    return [result for item in copies for result in item.prefetch_files().read(options)]


@pytest.mark.parametrize("seed", range(5))
def test_line_blocks_match_splitlines(seed):
    limits, rng = Limits(line_block_bytes=20, max_text_bytes=30), random.Random(seed)
    for _ in range(300):
        data = b"".join(rng.choices([b"\n", b"\r", b"\r\n", b"ab", b"c" * 17], k=30))
        cuts = sorted(rng.choices(range(len(data) + 1), k=len(data) // 8))
        chunks = (data[start:stop] for start, stop in zip([0, *cuts], [*cuts, None], strict=True))
        lines = []
        for start, block in iter_line_blocks(filter(None, chunks), limits):
            block_lines = list(split_lines(block, limits))
            if block is not None:
                assert data[start : start + len(block)] == block
                assert count_lines(block) == len(block_lines)
            lines += block_lines
        assert lines == [line if len(line) < 30 else None for line in data.splitlines(True)]


@pytest.mark.parametrize("kind", CONTAINERS)
def test_slices_of_a_file_on_disk_are_pickled_without_their_text(tmp_path, kind):
    path = write_files(tmp_path, {"all": CONTAINERS[kind]}) / "all"
    [container] = list_items(path)
    items = list(container.split(OPTIONS))
    assert any(item.kind is ItemKind.SLICE for item in items)
    assert not any(synthetic.TEXT[:30].encode() in pickle.dumps(item) for item in items)
    assert {item.get_fingerprint() for item in items} == {container.get_fingerprint()}
    results = read_items(items)
    assert [document.text for document in results] == TEXTS
    assert results == read_documents(path)

    path.unlink()
    assert read_items(items[-1:])[-1].error_status == ReadStatus.MISSING


def test_slices_of_a_streamed_archive_give_the_rows_of_the_whole(tmp_path):
    files = MEMBERS | {"rows.jsonl": CONTAINERS["jsonl"], "inner.zip": CONTAINERS["zip"]}
    path = write_files(tmp_path, {"all": synthetic.build_tar(files, "gz")}) / "all"
    [container] = list_items(path)
    results = read_items(container.split(OPTIONS))
    assert [document.text for document in results] == TEXTS * 3
    assert results == read_documents(path)


def test_single_document_is_not_split(tmp_path):
    [item] = list_items(write_files(tmp_path, {"page.txt": "un"}))
    [part] = item.split(OPTIONS)
    assert part is item


def test_select_records_keeps_the_selected_indices(tmp_path):
    [item] = list_items(write_files(tmp_path, {"all": CONTAINERS["jsonl"]}))
    results = read_items([item.select_records({1, 7}.__contains__)])
    assert [document.text for document in results] == [TEXTS[1], TEXTS[7]]


def test_sampled_sizes_give_fewer_items_and_the_same_results(tmp_path):
    copies = {f"{name}.gz": gzip.compress(MEMBERS[name].encode()) for name in ("10.txt", "23.txt")}
    write_files(tmp_path, MEMBERS | copies)
    items, sampled_items = list_items(tmp_path), list_items(tmp_path, sample_sizes=True)
    assert len(sampled_items) < len(items) == sum(item.file_count for item in sampled_items)
    results = read_items(sampled_items)
    assert results == read_items(items)
    assert [result.text for result in results if isinstance(result, Document)] == TEXTS


@pytest.mark.parametrize("name", ["00.txt", "10.txt", "issue/p.xml", "issue/mets.xml"])
def test_fingerprint_changes_with_the_mtime_of_any_file(tmp_path, name):
    write_files(
        tmp_path, MEMBERS | {"issue/p.xml": build_alto("un"), "issue/mets.xml": build_mets("p.xml")}
    )
    items = list_items(tmp_path, sample_sizes=True)
    fingerprints = [item.get_fingerprint() for item in items]
    assert [item.prefetch_files().get_fingerprint() for item in items] == fingerprints
    os.utime(tmp_path / name, (1, 1))
    new_fingerprints = [item.get_fingerprint() for item in list_items(tmp_path, sample_sizes=True)]
    assert sum(old != new for old, new in zip(fingerprints, new_fingerprints, strict=True)) == 1


@pytest.mark.parametrize("compression", ["", "gz"])
def test_error_from_on_open_costs_only_that_member(tmp_path, compression):
    def reject_one_member(path):
        if path.endswith("/30.xml"):
            raise ReadError(ReadStatus.CRASHED, "it crashed")

    members = {f"{number:02}.xml": build_alto(f"n{number}") for number in range(40)}
    [container] = list_items(
        write_files(tmp_path, {"all": synthetic.build_tar(members, compression)})
    )
    results = read_items([container], ReadOptions(limits=OPTIONS.limits, on_open=reject_one_member))
    assert summarize_documents(results) == [
        "crashed" if number == 30 else f"n{number}" for number in range(40)
    ]
    assert results[30].path.endswith("/all/30.xml")
