"""The walk of a directory: order, links, and the files that are skipped."""

import bz2
import gzip
import json
import os

import pytest
import synthetic_files as synthetic
from synthetic_files import (
    TEXT,
    build_alto,
    read_all,
    read_documents,
    summarize_documents,
    write_files,
)

from diachro_fast.readers.document import Skipped, Unit
from diachro_fast.readers.limits import Limits

SKIPPED_FILES = {
    "1_exif.json": ("sidecar", json.dumps({"ImageWidth": 900})),
    "1.json": ("sidecar", json.dumps([{"SourceFile": "1.tif", "MIMEType": "image/tiff"}] * 2)),
    "1.xml": ("sidecar", "<scan><resolution>400</resolution></scan>"),
    "batch.xml": ("sidecar", "<batch name='a'><issue>a/1.xml</issue></batch>"),
    "sizes.csv": ("sidecar", "file,width,height\n1.tif,900,1200\n"),
    "meta.yml": ("sidecar", "capture_date: 2013-11-01\nscanner_user: library\n"),
    "item_archive.torrent": ("sidecar", bytes(range(32)) * 9),
    "ocrd.log": ("log", "starting\nfinished\n"),
    "scan.log.1": ("log", "2020-01-02 10:00:00 début de la numérisation des pages du lot\n" * 3),
    "ocr_log.txt": ("log", "INFO page 1\nWARNING page 2\n"),
    "run.log": ("log", '{"level": "info", "msg": "done"}\n' * 2),
    "empty.log": ("log", ""),
    "manifest-sha256.txt": ("manifest", "0123  data/1.txt\n"),
}
DOCUMENT_NAMES = [
    *("manifest-communiste.txt", "journal.log", "log.txt", "catalog.txt", "metadata.txt"),
    *("checksums/a.txt", "fetch/a.txt", "recycler", "roman.ini"),
]


def list_skip_kinds(*paths, **options):
    return [result.kind for result in read_all(*paths, **options) if isinstance(result, Skipped)]


@pytest.fixture(params=["directory", "zip", "tar.gz"])
def write_input(request, tmp_path):
    """Return a function that writes files in each kind of container, and returns its path."""

    def write_container(files):
        if request.param == "directory":
            return write_files(tmp_path, files)
        data = (
            synthetic.build_zip(files)
            if request.param == "zip"
            else synthetic.build_tar(files, "gz")
        )
        return write_files(tmp_path, {"input": data}) / "input"

    return write_container


def test_walk_is_sorted_and_skips_system_files(tmp_path):
    texts = {"b/a.txt": "2", "c.txt": "4", "a.txt": "1", "b/z/a.txt": "3", "d": "5"}
    other_names = ["$RECYCLE.BIN/a.txt", "@eaDir/a.txt", ".DS_Store", "manifest-md5.txt"]
    write_files(tmp_path, {**texts, **dict.fromkeys(other_names, "non"), "scan": synthetic.JPEG})
    os.mkfifo(tmp_path / "pipe")
    assert summarize_documents(read_documents(tmp_path, limits=Limits(name_block_size=2))) == list(
        "12345"
    )
    assert sorted(list_skip_kinds(tmp_path)) == ["image", "manifest", *["system"] * 4]


def test_links_are_followed_once_and_loops_give_no_row(tmp_path):
    write_files(tmp_path, {"dump/a/1.txt": "un", "other/2.txt": "deux", "other/in/3.txt": "trois"})
    links = {"a/loop": "..", "b": "a", "c": "../other/in", "d": "../other", "e": "../other"}
    for name, target in {**links, "self": "self", "up": "..", "z": "gone"}.items():
        (tmp_path / "dump" / name).symlink_to(target)
    assert summarize_documents(read_documents(tmp_path / "dump")) == [
        "un",
        "trois",
        "deux",
        "missing",
    ]


@pytest.mark.parametrize("unit", [Unit.DOCUMENT, Unit.FOLDER])
def test_logs_and_sidecars_are_skipped_with_a_reason(write_input, unit):
    path = write_input({name: data for name, (_, data) in SKIPPED_FILES.items()} | {"1.txt": "un"})
    assert summarize_documents(read_documents(path, unit=unit)) == ["un"]
    skips = [result for result in read_all(path, unit=unit) if isinstance(result, Skipped)]
    kinds = {skip.path.rpartition("/")[2]: skip.kind for skip in skips if skip.reason}
    assert kinds == {name: kind for name, (kind, _) in SKIPPED_FILES.items()}


def test_named_sidecar_gets_a_row(tmp_path):
    write_files(tmp_path, {"1_exif.json": SKIPPED_FILES["1_exif.json"][1]})
    assert summarize_documents(read_documents(tmp_path / "1_exif.json")) == ["unsupported"]


def test_document_is_not_skipped_for_its_name(write_input):
    results = read_documents(write_input(dict.fromkeys(DOCUMENT_NAMES, TEXT)))
    assert [document.text for document in results] == [TEXT] * len(DOCUMENT_NAMES)


def test_unsupported_file_with_prose_is_an_error_and_not_a_sidecar(write_input):
    files = {
        "a_metadata.xml": f"<article width='9'>{synthetic.build_paragraphs(TEXT)}</article>",
        "b_exif.json": json.dumps({"width": 9, "paragraphe": TEXT}),
        "c.xml": "<unknown>texte</unknown>",
        "d.xml": f"<ocr>{''.join(f'<w width="9">{word}</w>' for word in TEXT.split())}</ocr>",
    }
    assert summarize_documents(read_documents(write_input(files))) == ["unsupported"] * 4


def test_compressed_file_is_a_copy_only_if_it_has_the_same_text(write_input):
    path = write_input(
        {
            "1.xml": build_alto("un"),
            "1.xml.bz2": bz2.compress(build_alto("un").encode()),
            "1.xml.gz": gzip.compress(build_alto("un").encode()),
            "2.txt": "deux",
            "2.txt.gz": gzip.compress(b"trois"),
        }
    )
    assert summarize_documents(read_documents(path)) == ["un", "deux", "trois"]
    assert list_skip_kinds(path) == ["copy", "copy"]
