"""Archives and compressions: valid ones are read whole, and damage is reported."""

import bz2
import gzip
import io
import lzma
import random
import tarfile
import zipfile
from compression import zstd
from functools import partial

import pytest
import synthetic_files as synthetic
from synthetic_files import read_bytes, summarize_documents

from diachro_fast.readers.limits import Limits
from diachro_fast.readers.streams import CorruptDataError, decompress_file

FILES = {"a.txt": "un", "b.txt": "deux", "c.txt": "trois"}
COMPRESSORS = {
    "gzip": partial(gzip.compress, mtime=0),
    "bz2": bz2.compress,
    "lzma": lzma.compress,
    "zstd": partial(zstd.compress, options={zstd.CompressionParameter.checksum_flag: 1}),
}
ZIP_METHODS = {
    "stored": zipfile.ZIP_STORED,
    "deflate": zipfile.ZIP_DEFLATED,
    "bz2": zipfile.ZIP_BZIP2,
    "lzma": zipfile.ZIP_LZMA,
    "zstd": zipfile.ZIP_ZSTANDARD,
}


class UnseekableBuffer(io.BytesIO):
    def seek(self, *arguments):
        raise OSError("unseekable")


def make_piped_zip(files, method):
    """Return a zip as written to a pipe, where each member's size follows its data."""
    buffer = UnseekableBuffer()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def make_multistream_table(files, codec):
    lines = [synthetic.build_jsonl({"text": text}).encode() for text in files.values()]
    return b"".join(map(COMPRESSORS[codec], [b"".join(lines[:3]), b"".join(lines[3:])]))


def make_compressed_tar(files, codec):
    return COMPRESSORS[codec](synthetic.build_tar(files))


def split_randomly(data, rng):
    cuts = sorted(rng.choices(range(len(data) + 1), k=len(data) // 8))
    chunks = (data[start:stop] for start, stop in zip([0, *cuts], [*cuts, None], strict=True))
    return filter(None, chunks)


CONTAINERS = {
    "tar": synthetic.build_tar,
    "piped zip": partial(make_piped_zip, method=zipfile.ZIP_DEFLATED),
    "zip in tar.gz": lambda files: make_compressed_tar(
        {"in.zip": synthetic.build_zip(files)}, "gzip"
    ),
    "zip in zip": lambda files: synthetic.build_zip(
        {"in.zip": synthetic.build_zip(files)}, zipfile.ZIP_STORED
    ),
    **{
        f"{name} zip": partial(synthetic.build_zip, compression=m)
        for name, m in ZIP_METHODS.items()
    },
    **{f"{codec} tar": partial(make_compressed_tar, codec=codec) for codec in COMPRESSORS},
    **{f"{codec} jsonl": partial(make_multistream_table, codec=codec) for codec in COMPRESSORS},
}


def damage_randomly(data, rng, is_plain_tar):
    """Return a description and a copy of `data` that is truncated, or has bytes changed."""
    damaged, offset = bytearray(data), rng.randrange(8, len(data))
    operation = rng.choice(["truncate", "flip", "zero", "overwrite"])
    length = rng.choice([1, 4, 40])
    if is_plain_tar and operation == "zero":
        offset, length = offset - offset % 512, 512
    elif is_plain_tar and operation != "truncate":
        # Tar has checksums of its headers only.
        headers = [index - 257 for index in range(257, len(data), 512) if data[index] == ord("u")]
        offset = rng.choice(headers) + rng.randrange(512 - length)
    length = min(length, len(data) - offset)
    if operation == "truncate":
        del damaged[offset:]
    elif operation == "flip":
        damaged[offset] ^= 1 << rng.randrange(8)
    else:
        damaged[offset : offset + length] = (bytes if operation == "zero" else rng.randbytes)(
            length
        )
    return f"{operation} {length} at {offset}", bytes(damaged)


@pytest.mark.parametrize("container", CONTAINERS)
def test_random_damage_gives_the_intact_rows_or_an_error_row(tmp_path, container):
    rng = random.Random(container)
    texts = [rng.randbytes(rng.randrange(100, 600)).hex(" ", 3) for _ in range(6)]
    data = CONTAINERS[container]({f"p{index}.txt": text for index, text in enumerate(texts)})
    assert summarize_documents(read_bytes(tmp_path, data)) == texts
    for _ in range(80):
        description, damaged = damage_randomly(data, rng, container == "tar")
        if container.endswith("jsonl") and damaged == data[: data.rfind(data[:4])]:
            continue  # a file cut between two streams is valid
        results = read_bytes(tmp_path, damaged)
        statuses = {document.error_status for document in results} - {None}
        assert "internal_error" not in statuses, description
        assert statuses or [document.text for document in results] == texts, description


@pytest.mark.parametrize("container", ["deflate zip", "tar", "gzip tar"])
def test_truncated_archive_keeps_its_first_rows_and_gets_one_more(tmp_path, container):
    rng = random.Random(0)
    texts = [rng.randbytes(600).hex() for _ in range(12)]
    data = CONTAINERS[container]({f"{index:02}.txt": text for index, text in enumerate(texts)})
    end = len(data.rstrip(b"\0")) - 1000
    for size in [*range(2048, end, 512), *(rng.randrange(2048, end) for _ in range(40))]:
        *rows, status = summarize_documents(read_bytes(tmp_path, data[:size]))
        assert (rows, status) == (texts[: len(rows)], "truncated"), size
        assert len(rows) >= len(texts) * size // len(data) - 2


@pytest.mark.parametrize(
    ("container", "name"),
    [("tar", "a.tar"), ("stored zip", "a.zip"), ("bz2 tar", "a.tar.bz2"), ("lzma tar", "a.tar.xz")],
)
def test_file_truncated_within_its_signature_is_reported(tmp_path, container, name):
    data = CONTAINERS[container](FILES)
    for size in range(1, 9):
        [document] = read_bytes(tmp_path, data[:size], name)
        assert document.error_status in ("truncated", "binary"), size


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("codec", COMPRESSORS)
def test_decompress_file_joins_streams_and_detects_truncation(codec, seed):
    rng = random.Random(seed)
    texts = [rng.randbytes(rng.randrange(99)) * rng.randrange(2000) for _ in range(3)]
    streams = list(map(COMPRESSORS[codec], texts))
    padding = bytes(4 * rng.randrange(3))
    data = (padding if codec in ("gzip", "lzma") else b"").join(streams) + padding
    assert b"".join(decompress_file(split_randomly(data, rng), codec)) == b"".join(texts)
    for end in range(1, len(streams[0]), 17):
        with pytest.raises(EOFError):
            list(decompress_file(iter([data[:end]]), codec))
    with pytest.raises(CorruptDataError, match=f"not {codec}" if codec == "gzip" else "damaged"):
        list(decompress_file(iter([data + b"trailing garbage of any length"]), codec))


@pytest.mark.parametrize("codec", COMPRESSORS)
def test_damaged_later_stream_is_reported(tmp_path, codec):
    first, second = (
        COMPRESSORS[codec](synthetic.build_jsonl({"text": t}).encode()) for t in ("premier", "b")
    )
    assert summarize_documents(read_bytes(tmp_path, first + b"?" + second[1:])) == [
        "premier",
        "damaged",
    ]


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_concatenated_tars_are_read_whole(tmp_path, compress):
    data = compress(synthetic.build_tar(FILES)) + compress(synthetic.build_tar({"d.txt": "quatre"}))
    assert summarize_documents(read_bytes(tmp_path, data)) == ["un", "deux", "trois", "quatre"]


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("filler", [bytes(512), bytes(1024), b"x" * 512], ids=len)
def test_damaged_tar_header_is_reported_and_costs_one_member(tmp_path, compress, filler):
    data = bytearray(synthetic.build_tar(FILES))
    data[1024 : 1024 + len(filler)] = filler
    assert summarize_documents(read_bytes(tmp_path, compress(data))) == ["un", "trois", "damaged"]


def test_tar_whose_end_was_never_written_is_reported(tmp_path):
    data = synthetic.build_tar({"a.txt": "un", "b.txt": "mot " * 9000})
    assert summarize_documents(read_bytes(tmp_path, data[:1024].ljust(len(data), b"\0"))) == [
        "un",
        "damaged",
    ]


def test_tar_with_a_large_record_size_is_valid(tmp_path):
    data = synthetic.build_tar(FILES).ljust(128 * 512, b"\0")
    assert summarize_documents(read_bytes(tmp_path, data)) == ["un", "deux", "trois"]


def test_sparse_tar_member(tmp_path):
    buffer, header = io.BytesIO(), tarfile.TarInfo("a.txt")
    header.size, header.pax_headers = 7, {"GNU.sparse.map": "0,3,4,4", "GNU.sparse.size": "8"}
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(header, io.BytesIO(b"un deux"))
    for data in (buffer.getvalue(), gzip.compress(buffer.getvalue())):
        assert [document.text for document in read_bytes(tmp_path, data)] == ["un \0deux"]


@pytest.mark.parametrize("method", ZIP_METHODS)
def test_every_zip_method_is_read_on_disk_and_nested(tmp_path, method):
    piped_zip = make_piped_zip(FILES, ZIP_METHODS[method])
    for data in (piped_zip, synthetic.build_zip({"in.zip": piped_zip}), gzip.compress(piped_zip)):
        assert summarize_documents(read_bytes(tmp_path, data)) == ["un", "deux", "trois"]


@pytest.mark.parametrize(("method", "expected"), [(9, "mot " * 3), (98, "unsupported")])
def test_deflate64_is_read_and_unknown_zip_method_is_unsupported(tmp_path, method, expected):
    # Without long matches, deflate data is valid Deflate64.
    data = bytearray(synthetic.build_zip({"a.txt": "mot " * 3}))
    data[8] = data[data.find(b"PK\x01\x02") + 10] = method
    assert summarize_documents(read_bytes(tmp_path, data)) == [expected.strip()]


def test_damaged_zip_member_costs_no_other(tmp_path):
    damaged_zip = synthetic.build_zip(FILES, zipfile.ZIP_STORED).replace(b"deux", b"doux")
    for data in (damaged_zip, synthetic.build_tar({"in.zip": damaged_zip}, "gz")):
        assert summarize_documents(read_bytes(tmp_path, data)) == ["un", "damaged", "trois"]


def test_zip_with_an_invalid_directory_is_streamed_and_reported(tmp_path):
    data = synthetic.build_zip(FILES)
    for damaged in (data[:-30], data + data):
        assert summarize_documents(read_bytes(tmp_path, damaged)) == [
            "un",
            "deux",
            "trois",
            "damaged",
        ]


def test_zip_with_too_many_members_is_streamed(tmp_path, monkeypatch):
    monkeypatch.setattr("zipfile.ZIP_FILECOUNT_LIMIT", 2)
    data = synthetic.build_zip(FILES)
    monkeypatch.delattr("zipfile.ZipFile")
    results = read_bytes(tmp_path, data, limits=Limits(max_zip_directory_count=2))
    assert summarize_documents(results) == ["un", "deux", "trois"]


def test_office_file_is_detected_by_its_manifest_and_not_by_a_directory_name(tmp_path):
    assert summarize_documents(read_bytes(tmp_path, synthetic.build_zip({"word/a.txt": "un"}))) == [
        "un"
    ]
    office_files = [
        {"word/document.xml": "<document/>", "[Content_Types].xml": "<Types/>"},
        {"mimetype": "application/epub+zip", "a.html": synthetic.build_html("un")},
    ]
    for files in office_files:
        assert summarize_documents(read_bytes(tmp_path, synthetic.build_zip(files))) == [
            "unsupported"
        ]
