"""`date` and `extract` as commands: rows, outputs, exit codes and standard streams."""

import json
import os
import pty
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import synthetic_files as synthetic
from pipeline_support import SMALL_CONFIG, parse_csv, write_input
from synthetic_files import ROOT, TEXT, write_files

import diachro_fast
from diachro_fast import Dater

COMMAND = [sys.executable, "-m", "diachro_fast"]
COLUMNS = [
    *("id", "path", "status", "year", "low", "high", "confidence", "words", "message"),
    *("catalogue_date", "edtf", "year_probability", "day", "day_probability"),
]


def test_rows_equal_python_estimates(run_small):
    result = run_small("date --format jsonl", ROOT / "examples")
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    assert (result.returncode, [row["status"] for row in rows]) == (0, ["ok"] * 3)
    assert all(list(row) == COLUMNS and row["words"] >= 250 for row in rows)
    estimate = Dater.load().date(TEXT)
    assert [rows[-1][key] for key in COLUMNS[3:6]] == [estimate.year, estimate.low, estimate.high]
    assert "3 dated" in result.stderr


def test_rows_are_independent_of_thread_count(run_small, dump):
    for paths in ("dump", "dump/07.jsonl dump/08.tar.gz dump/09.empty"):
        serial, parallel = (run_small(f"date {paths} --threads {count}") for count in (1, 5))
        assert (serial.returncode, parallel.returncode, serial.stdout) == (1, 1, parallel.stdout)
        assert serial.stderr.splitlines()[1:] == parallel.stderr.splitlines()[1:]
    assert [row["status"] for row in parse_csv(serial.stdout)] == ["ok"] * 24 + ["empty"]


def test_rows_and_errors_are_independent_of_start_method(run_small, dump):
    config = replace(SMALL_CONFIG, start_method="spawn")
    assert run_small("date dump", config=config).stdout == run_small("date dump").stdout
    result = run_small("date dump --years 1:2 --output out.csv", config=config)
    assert (result.returncode, Path("out.csv").exists()) == (2, False)


def test_summary_counts_errors_and_skips(run_small, dump):
    summary = " ".join(run_small("date dump").stderr.split())
    assert "37 dated 1 not read: 1 empty 1 incomplete" in summary
    assert "2 skipped: 1 image, 1 manifest" in summary


@pytest.mark.parametrize("command", ["date", "extract"])
def test_skipped_lists_every_skip_with_its_reason(run_small, dump, command):
    write_files(
        dump,
        {".hidden": "x", "z.zip": synthetic.build_zip({"a.txt": TEXT, "=a.jpg": synthetic.JPEG})},
    )
    result = run_small(f"{command} dump --skipped dump/skips.csv")
    rows = parse_csv(listing := (dump / "skips.csv").read_text())
    assert {row["path"]: row["kind"] for row in rows} == {
        "dump/.hidden": "system",
        "dump/05/1.jpg": "image",
        "dump/05/m.xml": "manifest",
        "dump/z.zip/=a.jpg": "image",
    }
    assert all(row["reason"] for row in rows) and f"{len(rows)} skipped" in result.stderr
    assert run_small(f"{command} dump --skipped dump/skips.csv").returncode == 2
    repeated = run_small(f"{command} dump --skipped dump/skips.csv --overwrite --threads 1")
    assert (repeated.stdout, (dump / "skips.csv").read_text()) == (result.stdout, listing)


@pytest.mark.parametrize("command", ["date", "extract", "date --resume --output out.csv"])
@pytest.mark.parametrize("files", [{}, {".DS_Store": "x"}, {"scans/1.jpg": synthetic.JPEG}])
def test_input_without_documents_exits_1(run_small, tmp_path, command, files):
    (tmp_path / "mount").mkdir()
    write_files(tmp_path / "mount", files)
    write_files(tmp_path, {"full/a.txt": TEXT})
    for _ in range(2):
        result = run_small(f"{command} full mount")
        assert result.returncode == 1
        assert "mount holds no document" in result.stderr and "full holds" not in result.stderr


def test_exit_codes(run_small, tmp_path):
    garbled = TEXT.encode("ascii", "replace")
    write_files(tmp_path, {"blank.xml": synthetic.build_alto(""), "text": TEXT, "garbled": garbled})
    expected = {
        "blank.xml": 0,
        "text --years 1:1850": 0,
        "garbled": 1,
        "absent text": 1,
        "text --years 1:2": 2,
        "text --threads 0": 2,
        "text --model absent": 2,
        "text --output out.xls": 2,
        "text --output absent/out.csv": 2,
        "text --resume": 2,
        "text --format parquet": 2,
        "text --output text --overwrite": 2,
        "text --skipped text --overwrite": 2,
        "text --skipped garbled --output out.csv --resume": 2,
        "text --skipped out.csv --output out.csv": 2,
        "text --skipped -": 2,
        "- --output out.csv --resume": 2,
    }
    assert {line: run_small(f"date {line}").returncode for line in expected} == expected
    assert (tmp_path / "text").read_text() == TEXT


def test_output_formats_hold_the_same_rows(run_small, dump):
    for suffix in ("csv", "JSONL", "parquet"):
        run_small(f"date dump --output out.{suffix}")
    rows = [json.loads(line) for line in Path("out.JSONL").read_text().splitlines()]
    assert pq.read_table("out.parquet").to_pylist() == rows
    text_rows = [{key: "" if row[key] is None else str(row[key]) for key in row} for row in rows]
    assert parse_csv(Path("out.csv").read_text()) == text_rows


def test_formulas_and_control_characters_are_escaped(run_small, tmp_path):
    ids = ["=1+1", "+1", "-1+1", "@SUM(1)", " =1", "\t=1", "a;=1", "a\r=1", "\x1b[2J[b]", "a,b"]
    write_files(
        tmp_path, {"t": synthetic.build_jsonl(*({"id": id, "text": "", "date": id} for id in ids))}
    )
    rows = parse_csv(run_small("date t").stdout)
    expected = ["'=1+1", "'+1", "'-1+1", "'@SUM(1)", "'=1", "'=1", "a;'=1", "a\\r=1", "\\x1b[2J[b]"]
    assert [row["id"] for row in rows] == [row["catalogue_date"] for row in rows]
    assert [row["id"] for row in rows] == [*expected, "a,b"]
    table = run_small("date t --format table").stdout
    assert "\\x1b[2J[b]" in table
    assert all(line.isprintable() for line in table.split("\n"))


def test_undecodable_file_name_is_escaped(run_small, tmp_path):
    write_files(tmp_path, {os.fsdecode(b"d/\xe9t\xe9.txt"): TEXT})
    assert json.loads(run_small("date d --format jsonl").stdout)["path"] == "d/\\xe9t\\xe9.txt"
    assert parse_csv(run_small("date d").stdout)[0]["path"] == "d/\\xe9t\\xe9.txt"


def test_output_needs_overwrite_and_is_never_read(run_small, dump):
    expected = run_small("date dump").stdout
    output = write_files(dump, {"out.csv": "precious"}) / "out.csv"
    for option in ("", "--resume"):
        assert run_small(f"date dump --output {output} {option}").returncode == 2
        assert output.read_text() == "precious"
    run_small(f"date dump --output {output} --overwrite")
    assert output.read_text() == expected


@pytest.mark.parametrize("option", ["--output", "--skipped"])
def test_output_never_replaces_an_input(run_small, dump, option):
    table = synthetic.build_delimited([["id", "unknown column"], ["a", TEXT]])
    write_files(
        dump,
        {
            "t.csv": table,
            "t.parquet": synthetic.build_parquet({"text": [TEXT]}),
            "scan": synthetic.JPEG,
        },
    )
    Path("link.txt").symlink_to("dump/01.txt")
    names = ("00.txt", "07.jsonl", "t.csv", "t.parquet", "scan", "../link.txt")
    for name in (f"dump/{name}" for name in names):
        original = Path(name).read_bytes()
        result = run_small(f"date dump {option} {name} --overwrite")
        assert (result.returncode, "one of the files to read" in result.stderr) == (2, True)
        assert Path(name).read_bytes() == original


def test_output_never_replaces_page_of_named_manifest(run_small, dump):
    result = run_small("date dump/05/m.xml --output dump/05/1.xml --format csv --overwrite")
    assert (result.returncode, "one of the files to read" in result.stderr) == (2, True)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "txt"])
def test_earlier_output_below_input_is_replaceable(run_small, dump, suffix):
    run_small(f"date dump/00.txt --output out.{suffix}")
    Path(f"out.{suffix}").rename(dump / f"out.{suffix}")
    assert "38 documents" in run_small(f"date dump --output dump/out.{suffix} --overwrite").stderr


def test_extract_prints_prepared_text(run_small, tmp_path):
    garbled = "le prési-\ndent\x1b".encode().decode("latin-1")
    write_files(
        tmp_path,
        {
            "d/a": synthetic.FORMATS["gallica"](garbled),
            "d/b": b"",
            "d/c": synthetic.build_alto("fin"),
        },
    )
    result = run_small("extract d")
    assert (result.returncode, result.stdout) == (1, "le président\n\nfin\n\n")
    assert "d/b: the file is empty" in result.stderr
    row = json.loads(run_small("extract d/a --format jsonl").stdout)
    assert row["catalogue_date"] == synthetic.METADATA_YEAR


def test_extract_and_date_agree_on_blank_page(run_small, tmp_path):
    write_files(tmp_path, {"blank.xml": synthetic.build_alto("")})
    for command in ("date", "extract"):
        result = run_small(f"{command} blank.xml --format jsonl")
        row = json.loads(result.stdout)
        assert (row["status"], row["message"]) == ("empty", "the text has no words")
        assert result.returncode == 0


@pytest.mark.parametrize(
    "data", [TEXT.encode(), synthetic.build_zip({"a": TEXT})], ids=["text", "zip"]
)
def test_standard_input_is_read(run_small, data):
    assert [row["status"] for row in parse_csv(run_small("date -", stdin=data).stdout)] == ["ok"]


def test_closed_pipe_exits_141_without_message(tmp_path):
    table = write_input(tmp_path, "t.jsonl", 5000)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "date", table], **pipes) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
@pytest.mark.parametrize("redirection", [">/dev/full", ">&-", "2>/dev/full", "2>&-", "<&-"])
def test_full_or_closed_stream_gives_no_traceback(redirection):
    command = ["sh", "-c", f'"$@" {redirection}', "sh", *COMMAND, "extract", ROOT / "examples"]
    result = subprocess.run(command, capture_output=True, text=True)
    if redirection.startswith(">"):
        assert result.returncode == 1
        assert result.stderr.startswith("diachro-fast: ") and result.stderr.count("\n") == 1
    else:
        assert result.returncode == 0
        assert TEXT[:20] in result.stdout and "3 read" not in result.stdout


def test_sigterm_leaves_no_temporary_file(tmp_path):
    table = write_input(tmp_path, "t.jsonl", 1000)
    command = [*COMMAND, "extract", table, "--skipped", tmp_path / "skips.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        assert process.communicate(timeout=60)[1] == b""
    assert (process.returncode, list(tmp_path.iterdir())) == (128 + signal.SIGTERM, [table])


def test_terminal_shows_table_progress_and_summary():
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": "1"}
    command = [*COMMAND, "date", "examples"]
    subprocess.run(command, cwd=ROOT, env=environment, stdout=terminal, stderr=terminal)
    os.close(terminal)  # Reading past the end then fails instead of blocking.
    text = ""
    while "3 dated" not in text:
        text += os.read(screen, 10_000).decode(errors="replace")
    os.close(screen)
    assert all(part in text for part in ("90% range", "synthetic-gazette.txt", "100% 3 documents"))


def test_runs_without_posix_features(run_small, dump, tmp_path):
    # Every process of the run imports it, spawned workers included.
    site_customization = """
import os, signal, sys
sys.modules["fcntl"] = sys.modules["resource"] = None
del os.fork, os.pread, os.posix_fadvise, signal.SIGPIPE
"""
    site_directory = write_files(tmp_path / "site", {"sitecustomize.py": site_customization})
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(site_directory), *sys.path])}
    command = [*COMMAND, "date", "dump", "--output", "out.csv", "--resume"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 1 and "37 dated" in result.stderr, result.stderr
    assert Path("out.csv").read_text() == run_small("date dump").stdout


def test_runs_without_writable_cache_directory(tmp_path):
    # Files take the place of the cache directories, since permissions do not stop the superuser.
    package = tmp_path / "diachro_fast"
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(diachro_fast.__file__).parent, package, ignore=ignored)
    for module in list(package.rglob("__init__.py")):
        module.with_name("__pycache__").touch()
    environment = {"PYTHONPATH": str(tmp_path), "HOME": os.devnull}
    command = [*COMMAND, "date", ROOT / "examples"]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert [row["status"] for row in parse_csv(result.stdout)] == ["ok"] * 3, result.stderr
