import csv
import io
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from synthetic_files import JPEG

from diachro_fast.audit.matching import CatalogueIndex
from diachro_fast.pipeline.records import PipelineConfig

AUDIT_COMMAND = [sys.executable, "-m", "diachro_fast", "audit", "--threads", "1"]
COLUMNS = (
    "id,path,status,year,low,high,confidence,words,message,catalogue_date,edtf,"
    "verdict,plausibility,catalogue_years,proposal,reason,"
    "year_probability,day,day_probability,catalogue_edtf,slip,manifest_date,agreement"
)


@pytest.fixture
def collection(write_file, gazette):
    """The arguments that audit a directory, with every kind of match, against a catalogue."""
    for name in ("right.txt", "wrong.txt", "unlisted.txt", "x/twin.txt", "y/twin.txt"):
        write_file(f"in/{name}", gazette)
    write_file("in/t.jsonl", [{"id": "row", "text": gazette}])
    write_file("in/scan.jpg", JPEG)
    write_file("c.csv", "id,date\nright,1820\nwrong,1940\ntwin,1820\nrow,1930\nabsent,1850\n")
    return ["in", "--catalogue", "c.csv"]


def read_tree(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_rows_are_sorted_by_plausibility_then_verdict(write_file, run_audit, gazette):
    dates = ["1450", "03/03/55", "[s.d.]", "18..", "1940", "1930-1968", "avant 1830"]
    table = [{"id": date, "text": gazette, "date": date} for date in dates]
    write_file("t.jsonl", [{"id": "short", "text": "Trois mots seuls", "date": "1855"}, *table])
    rows, stderr = run_audit("t.jsonl", "missing.txt", exit_code=1)
    assert ",".join(rows[0]) == COLUMNS
    assert {row["catalogue_years"] for row in rows[:3]} == {"1450", "1940", "1930/1968"}
    assert all(row["plausibility"] < 0.1 and row["proposal"] for row in rows[:3])
    assert [(row["id"], row["verdict"], row["catalogue_years"]) for row in rows[3:]] == [
        ("18..", "plausible", "1800/1899"),
        ("avant 1830", "plausible", "../1830"),
        ("[s.d.]", "undated", None),
        ("03/03/55", "unread_date", None),
        ("short", "no_estimate", "1855"),
        ("missing.txt", "no_estimate", None),
    ]
    assert rows[5]["proposal"] == f"[entre {rows[5]['low']} et {rows[5]['high']}]"
    assert "two digits" in rows[6]["reason"]
    assert "2 plausible" in stderr


def test_years_option_makes_no_date_plausible_for_a_text_outside_them(
    write_file, run_audit, gazette
):
    dates = ["1900", "1925", "1950", "1820"]
    write_file("t.jsonl", [{"id": date, "text": gazette, "date": date} for date in dates])
    rows, _ = run_audit("t.jsonl", "--years", "1900:1950", "--html", "page.html")
    *within, outside = rows
    assert (outside["id"], outside["verdict"], outside["proposal"]) == ("1820", "beyond_span", None)
    assert all(row["verdict"] in ("doubtful", "implausible") for row in within)
    assert all(row["proposal"].startswith(("[18", "[entre 18")) for row in within)
    assert all("outside 1900-1950" in row["reason"] for row in rows)


def test_date_outside_years_option_is_flagged_for_a_text_within_them(
    write_file, run_audit, gazette
):
    write_file("t.jsonl", [{"text": gazette, "date": "1920"}])
    [row], _ = run_audit("t.jsonl", "--years", "1800:1880")
    assert row["verdict"] in ("doubtful", "implausible") and row["proposal"]


def test_manifest_date_is_the_third_party(write_file, run_audit, gazette):
    dates = {"a": "1820", "b": "1920", "c": "1920", "d": "1820", "e": None}
    write_file("t.jsonl", [{"id": key, "text": gazette, "date": dates[key]} for key in dates])
    write_file("c.csv", "id,date\na,1920\nb,1820\nc,1920\nd,1820\ne,1820\n")
    rows, stderr = run_audit("t.jsonl", "--catalogue", "c.csv", "--html", "page.html")
    assert {row["id"]: row["manifest_date"] for row in rows} == dates
    assert {row["id"]: row["agreement"] for row in rows} == {
        "a": "text and manifest",
        "b": "text and catalogue",
        "c": "catalogue and manifest",
        "d": "all",
        "e": None,
    }
    assert "1 text and manifest" in stderr
    assert "Manifests that differ" in Path("page.html").read_text("utf-8")


def test_rows_do_not_depend_on_workers_input_or_format(write_file, run_audit, run_command, gazette):
    rng = random.Random(5)
    table = [{"id": index, "text": gazette[rng.randrange(900) :]} for index in range(900)]
    write_file("t.jsonl", table)
    lines = (f"{index},{rng.randrange(1780, 1956)}\n" for index in range(930))
    write_file("c.csv", "id,date\n" + "".join(lines))
    rows, _ = run_audit("t.jsonl", "--catalogue", "c.csv")
    plausibilities = [row["plausibility"] for row in rows]
    assert len(rows) == 900 and plausibilities == sorted(plausibilities)

    run_audit("t.jsonl", "--catalogue", "c.csv", "-o", "a.parquet")
    assert pq.read_table("a.parquet").to_pylist() == rows
    stdin = Path("t.jsonl").read_bytes()
    result = run_command("audit - --threads 2 --catalogue c.csv", stdin=stdin)
    piped = [(row["id"], row["verdict"]) for row in csv.DictReader(io.StringIO(result.stdout))]
    assert result.returncode == 0 and piped == [(row["id"], row["verdict"]) for row in rows]
    assert result.stderr.count("it matches no document") == 30


def test_spawned_workers_give_the_same_rows(collection, run_audit):
    expected_rows, _ = run_audit(*collection)
    rows, _ = run_audit(*collection, config=PipelineConfig(start_method="spawn"))
    assert rows == expected_rows


def test_dask_workers_do_not_open_the_index(collection, run_audit, tmp_path, monkeypatch):
    from distributed import LocalCluster

    arguments = [*collection, "--html", "page.html", "--skipped", "skipped.csv"]
    run_audit(*arguments)
    expected_files = read_tree(tmp_path)
    find_matches, threads = CatalogueIndex.find_matches, set()

    def record_thread(index, documents):
        threads.add(threading.current_thread())
        return find_matches(index, documents)

    monkeypatch.setattr(CatalogueIndex, "find_matches", record_thread)
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with LocalCluster(n_workers=1, threads_per_worker=2, processes=False, **options) as cluster:
        rows, _ = run_audit(*arguments, "--scheduler", cluster.scheduler_address)
    assert threads == {threading.current_thread()}
    assert [row["verdict"] for row in rows].count("implausible") == 2
    assert read_tree(tmp_path) == expected_files


def test_skipped_option_lists_files_without_rows(collection, run_audit):
    rows, _ = run_audit(*collection, "--skipped", "skipped.csv")
    [skip] = csv.DictReader(io.StringIO(Path("skipped.csv").read_text("utf-8")))
    assert (Path(skip["path"]), skip["kind"], len(rows)) == (Path("in/scan.jpg"), "image", 6)


def test_outputs_in_input_directory_are_not_read(collection, run_command):
    outputs = "-o in/rows.csv --html in/page.html --skipped in/skipped.csv --overwrite"
    assert run_command(f"audit {outputs}", *collection).returncode == 0
    expected_files = read_tree(Path("in"))
    assert run_command(f"audit {outputs}", *collection).returncode == 0
    assert read_tree(Path("in")) == expected_files
    assert len(Path("in/rows.csv").read_text("utf-8").splitlines()) == 1 + 6


def test_table_format_starts_with_the_verdict(write_file, run_command, gazette):
    write_file("t.jsonl", [{"id": "a\x1b[2J", "text": gazette, "date": "1940"}])
    assert run_command("audit t.jsonl -o table.txt").returncode == 0
    header, line = Path("table.txt").read_text("utf-8").splitlines()
    assert header.startswith("verdict") and line.startswith("implausible")
    assert r"a\x1b[2J" in line and "years earlier; proposed: [entre" in line


@pytest.mark.parametrize("option", ["--output", "--html", "--unmatched", "--skipped"])
@pytest.mark.parametrize("path", ["c.csv", "in/right.txt", "in/t.jsonl", "model/manifest.json"])
def test_output_never_replaces_an_input(
    collection, write_file, run_command, tmp_path, option, path
):
    write_file("model/manifest.json", "{}")
    expected_files = read_tree(tmp_path)
    result = run_command("audit --model model --format csv --overwrite", *collection, option, path)
    assert result.returncode == 2 and f"files to read: choose another {option}" in result.stderr
    assert read_tree(tmp_path) == expected_files


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ("-o a.csv --html a.csv", "a file of their own"),
        ("-o a.csv --unmatched ./a.csv", "a file of their own"),
        ("-o a.csv --skipped a.unmatched.csv", "a file of their own"),
        ("--html a --skipped a", "a file of their own"),
        ("--unmatched -", "a file of their own"),
        ("-o a.csv --catalogue none.csv", "no such file"),
    ],
)
def test_rejected_command_writes_nothing(
    collection, run_command, tmp_path, options, expected_message
):
    expected_files = read_tree(tmp_path)
    result = run_command("audit --overwrite", *collection, *options.split())
    assert result.returncode == 2 and expected_message in result.stderr
    assert read_tree(tmp_path) == expected_files


def test_databases_are_closed_before_their_directory_is_removed(collection, run_audit, monkeypatch):
    connect, rmtree, connections, removed_paths = sqlite3.connect, shutil.rmtree, [], []

    def record_connection(path):
        connections.append(connect(path))
        return connections[-1]

    def check_and_remove(path, **options):
        for connection in connections:
            with pytest.raises(sqlite3.ProgrammingError, match="closed"):
                connection.cursor()
        removed_paths.append(Path(path))
        rmtree(path, **options)

    monkeypatch.setattr(sqlite3, "connect", record_connection)
    monkeypatch.setattr(shutil, "rmtree", check_and_remove)
    run_audit(*collection, "--html", "page.html")
    assert connections and {path.parent for path in removed_paths} == {Path(tempfile.gettempdir())}


@pytest.mark.skipif(os.name != "posix", reason="Windows cannot deliver SIGTERM")
def test_sigterm_leaves_no_temporary_file(collection, tmp_path):
    (temporary_directory := tmp_path / "tmp").mkdir()
    expected_files = read_tree(tmp_path)
    command = [*AUDIT_COMMAND, *collection, "-", "-o", "rows.csv", "--html", "page.html"]
    environment = os.environ | {"TMPDIR": str(temporary_directory)}
    # The run cannot end while its standard input is open.
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment) as process:
        while not any(temporary_directory.glob("*/rows.sqlite")):
            assert process.poll() is None
            time.sleep(0.01)
        process.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM
    assert read_tree(tmp_path) == expected_files and not any(temporary_directory.iterdir())


def test_closed_standard_output_still_writes_the_files(collection):
    read_end, write_end = os.pipe()
    os.close(read_end)
    command = [*AUDIT_COMMAND, *collection, "--html", "page.html", "--unmatched", "unmatched.csv"]
    with os.fdopen(write_end, "wb") as stdout:
        result = subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE)
    assert result.returncode != 0 and b"Traceback" not in result.stderr
    assert "wrong.txt" in Path("page.html").read_text("utf-8")
    assert "absent" in Path("unmatched.csv").read_text("utf-8")


@pytest.mark.parametrize("shift", [20, -20])
def test_shifted_dates_rank_first(shared, write_file, run_audit, shift):
    path = shared / "eval" / "press-pages.parquet"
    years = dict(
        zip(*pq.read_table(path, columns=["id", "year"]).to_pydict().values(), strict=True)
    )
    shifted_ids = set(list(years)[::10])
    lines = (f'"{key}",{year + shift * (key in shifted_ids)}\n' for key, year in years.items())
    rows, _ = run_audit(path, "--catalogue", write_file("c.csv", "id,date\n" + "".join(lines)))
    top_rows = rows[: len(shifted_ids)]
    assert sum(row["id"] in shifted_ids for row in top_rows) >= 0.85 * len(shifted_ids)
    other_verdicts = [row["verdict"] for row in rows if row["id"] not in shifted_ids]
    assert other_verdicts.count("plausible") >= 0.95 * len(other_verdicts)
