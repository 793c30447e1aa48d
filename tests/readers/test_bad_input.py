import gzip
import os
import random
import zlib
from compression import zstd

import pytest
import synthetic_files as synthetic
from synthetic_files import (
    FORMATS,
    TEXT,
    read_bytes,
    read_documents,
    summarize_documents,
    write_files,
)

from diachro_fast.readers.limits import Limits

NESTED_ENTITIES = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
BAD_FILES = [
    ("empty", b""),
    ("empty", b"\xef\xbb\xbf \r\n"),
    ("empty", gzip.compress(b"")),
    ("empty", synthetic.build_zip({})),
    ("binary", random.Random(0).randbytes(3000)),
    ("binary", bytes(3000)),
    ("image_only", synthetic.JPEG),
    ("image_only", synthetic.build_pdf("")),
    ("image_only", synthetic.build_zip({"1.jpg": synthetic.JPEG})),
    ("image_only", synthetic.build_tar({"1.jpg": synthetic.JPEG})),
    (
        "image_only",
        synthetic.build_zip({"1.jpg": synthetic.JPEG, "1.xml": "<mix/>", "scan.log": "done"}),
    ),
    ("header_only", FORMATS["gallica"]("")),
    ("header_only", FORMATS["textebrut"]("")),
    ("header_only", synthetic.build_tei("")),
    ("header_only", synthetic.build_html("")),
    ("header_only", "id,text,year\n"),
    (
        "error_page",
        synthetic.build_html(f"<p>{TEXT}</p>", title="Gallica | Vérification de sécurité"),
    ),
    ("error_page", "<html><body><h1>404 Not Found</h1><hr>nginx</body></html>"),
    (
        "error_page",
        synthetic.build_html("<h1>Vérification de sécurité</h1><p>Patientez</p>", title="Gallica"),
    ),
    ("error_page", "503 Service Unavailable\n"),
    ("error_page", '{"error": "quota"}'),
    ("error_page", "<?xml version='1.0'?><Error><Code>AccessDenied</Code></Error>"),
    ("unsupported", "<?xml version='1.0'?><unknown>texte</unknown>"),
    ("unsupported", synthetic.build_zip({"[Content_Types].xml": "<Types/>"})),
    (
        "unsupported",
        f'<!DOCTYPE TEI [<!ENTITY e0 "ha">{NESTED_ENTITIES}]>{synthetic.build_tei("&e9;")}',
    ),
    ("damaged", synthetic.build_tei("<p>a & b</p>")),
    ("damaged", "HTTP/1.1 200 OK\n\n" + synthetic.build_alto(TEXT)),
    ("damaged", synthetic.build_alto(TEXT)[400:]),
    ("damaged", "// exported\n" + FORMATS["json"](TEXT)),
    ("too_large", synthetic.build_tei("<p>" * 300 + "</p>" * 300)),
    ("too_large", synthetic.build_html("<div>" * 300 + "</div>" * 300)),
    ("too_large", '{"text": ' + "[" * 100_000 + "\n"),
]


@pytest.mark.parametrize(("status", "data"), BAD_FILES, ids=[status for status, _ in BAD_FILES])
def test_bad_file_gets_one_row_with_status_and_message(tmp_path, status, data):
    [document] = read_bytes(tmp_path, data)
    assert document.error_status == status
    assert document.message


@pytest.mark.parametrize("name", sorted(set(FORMATS) - {"plain", "gallica", "tar", "tesseract"}))
@pytest.mark.parametrize("fraction", [0.4, 0.7])
def test_truncated_file_gets_one_row(tmp_path, name, fraction):
    data = synthetic.to_bytes(FORMATS[name](TEXT))
    assert summarize_documents(read_bytes(tmp_path, data[: int(fraction * len(data))])) == [
        "truncated"
    ]


@pytest.mark.parametrize("library", [gzip, zstd])
def test_truncated_compressed_file_gets_one_row(tmp_path, library):
    assert summarize_documents(read_bytes(tmp_path, library.compress(TEXT.encode())[:-20])) == [
        "truncated"
    ]


def test_no_external_entity_is_loaded(tmp_path):
    secret = write_files(tmp_path, {"secret": "SECRET"}) / "secret"
    doctype = f'<!DOCTYPE x [<!ENTITY x SYSTEM "{secret.as_uri()}">]>'
    for body in (
        synthetic.build_tei("&x;"),
        "<alto><String CONTENT='&x;'/></alto>",
        synthetic.build_deft("@"),
    ):
        [document] = read_bytes(tmp_path, doctype + body.replace("@", "&x;"))
        assert (document.error_status, document.text) == ("unsupported", "")


def test_text_size_limit(tmp_path):
    limits = Limits(max_text_bytes=100_000)
    large_text = b"mot " * 30_000
    for data in (large_text, gzip.compress(large_text), zstd.compress(large_text)):
        assert summarize_documents(read_bytes(tmp_path, data, limits=limits)) == ["too_large"]
    lines = synthetic.build_jsonl({"text": "un"}, {"text": large_text.decode()}, {"text": "deux"})
    assert summarize_documents(read_bytes(tmp_path, lines, limits=limits)) == [
        "un",
        "too_large",
        "deux",
    ]


def test_nesting_depth_limit(tmp_path):
    data = b"mot"
    for _ in range(Limits().max_nesting_depth + 1):
        data = synthetic.build_zip({"inner": data})
    assert summarize_documents(read_bytes(tmp_path, data)) == ["too_large"]


def test_archive_bomb_stops_at_the_budget(tmp_path):
    limits = Limits(free_expansion_bytes=1_000_000)
    inner_zip = synthetic.build_zip({str(number): b"a " * 100_000 for number in range(20)})
    members = {str(number): inner_zip for number in range(20)}
    for bomb in (synthetic.build_zip(members), synthetic.build_tar(members, "gz")):
        results = read_bytes(tmp_path, bomb, limits=limits)
        budget = limits.free_expansion_bytes + limits.max_expansion_ratio * len(bomb)
        assert sum(document.size for document in results) <= budget
        assert results[-1].error_status == "too_large"


@pytest.mark.parametrize(
    "data",
    [
        synthetic.build_tei("<p>a</p>" * 2000),
        synthetic.build_html("<p>a</p>" * 2000),
        synthetic.build_jsonl({"text": "un", "other": [{}] * 2000}),
        "id,text\n" + "a," * 2000 + "\n",
    ],
    ids=["xml", "html", "json", "csv"],
)
def test_node_count_limit(tmp_path, data):
    assert summarize_documents(read_bytes(tmp_path, data, limits=Limits(max_node_count=1000))) == [
        "too_large"
    ]


def test_parquet_bomb_stops_at_the_budget(tmp_path):
    limits = Limits(free_expansion_bytes=1_000_000)
    long_rows = synthetic.build_parquet({"text": ["mot " * 1000] * 900})
    *rows, last_row = read_bytes(tmp_path, long_rows, limits=limits)
    assert (0 < len(rows) < 900, last_row.error_status) == (True, "too_large")
    short_rows = synthetic.build_parquet({"text": ["a"] * 5000})
    assert summarize_documents(read_bytes(tmp_path, short_rows, limits=limits)) == ["too_large"]


def test_pdf_bomb_stops_at_the_memory_limit(tmp_path):
    bomb = synthetic.build_pdf("x", stream=zlib.compress(b" " * 200_000_000, 1))
    limits = Limits(max_pdf_memory_bytes=30_000_000)
    assert summarize_documents(read_bytes(tmp_path, bomb, limits=limits)) == ["too_large"]


def test_inaccessible_paths_get_a_row(tmp_path, monkeypatch):
    write_files(tmp_path, {"a/1.txt": "un", "b.txt": "deux", "c.txt": "trois"})

    def deny_access(function):
        def call_unless_denied(path, *arguments):
            if str(path).endswith(("/a", "/b.txt")):
                raise PermissionError(13, "Permission denied")
            return function(path, *arguments)

        return call_unless_denied

    # chmod would have no effect on the superuser.
    with monkeypatch.context() as patch:
        patch.setattr(os, "open", deny_access(os.open))
        patch.setattr(os, "scandir", deny_access(os.scandir))
        results = read_documents(tmp_path, tmp_path / "absent")
    assert summarize_documents(results) == ["unreadable", "unreadable", "trois", "missing"]
    assert "Permission denied" in results[0].message


@pytest.mark.parametrize("compression", ["", "gz"])
def test_programming_error_is_logged_and_costs_one_row(tmp_path, caplog, compression):
    def fail_on_second_member(path):
        if path.endswith("/b.txt"):
            raise IndexError("simulated bug")

    data = synthetic.build_tar({"a.txt": "un", "b.txt": "deux", "c.txt": "trois"}, compression)
    results = read_bytes(tmp_path, data, on_open=fail_on_second_member)
    assert summarize_documents(results) == ["un", "internal_error", "trois"]
    assert "internal error" in results[1].message
    assert "damaged" not in results[1].message
    assert "Traceback" in caplog.text
    assert "IndexError: simulated bug" in caplog.text
