import csv
import json
from pathlib import Path

import pytest


@pytest.fixture
def text_path(tmp_path, gazette):
    (path := tmp_path / "page.txt").write_text(gazette, "utf-8")
    return path


@pytest.fixture
def table_path(tmp_path, gazette, evening_paper):
    rows = [("id", "text"), ("old", gazette), ("new", evening_paper), ("new", gazette)]
    with (path := tmp_path / "table.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def test_terminal_output_has_estimate_plot_and_evidence(run_command, text_path, dater, gazette):
    result, estimate = run_command("explain", text_path), dater.date(gazette)
    assert result.returncode == 0
    assert f"{estimate.year}, 90% range {estimate.low}-{estimate.high}" in result.stdout
    assert "█" in result.stdout and " 1820 " in result.stdout and "\x1b" not in result.stdout
    assert "enfans: a spelling dropped by 1891" in result.stdout


def test_json_equals_python_explanation(run_command, text_path, dater, gazette):
    data = json.loads(run_command("explain --json", text_path).stdout)
    metadata = {"id": str(text_path), "path": str(text_path), "catalogue_date": None}
    assert data == metadata | dater.explain(gazette).as_dict()


@pytest.mark.parametrize("years", ["1820:1820", "1820:1821", "1500:1820"])
def test_years_option_restricts_the_estimate(run_command, text_path, years):
    data = json.loads(run_command(f"explain --years {years} --json --html a", text_path).stdout)
    assert data["years"][-1] == int(years[5:]) and len(data["score"]) == len(data["years"])
    stdout = run_command(f"explain --years {years}", text_path).stdout
    assert f"\n{data['year']}, 90% range" in stdout


def test_text_is_read_from_standard_input(run_command, gazette):
    result = run_command("explain - --json", stdin=gazette.encode())
    assert json.loads(result.stdout)["text"] == gazette


def test_id_option_selects_one_document(run_command, table_path):
    result = run_command("explain", table_path)
    assert result.returncode == 2 and "--id" in result.stderr and "old" in result.stderr
    assert json.loads(run_command("explain --id old --json", table_path).stdout)["year"] < 1850
    assert "no document called" in run_command("explain --id other", table_path).stderr
    result = run_command("explain --id new", table_path)
    location = result.stderr.split("such as ")[1].split(",")[0]
    assert result.returncode == 2
    assert "Hitler" in run_command("explain", table_path, "--id", location).stdout


def test_declined_and_missing_files_report_the_reason(run_command, tmp_path):
    (tmp_path / "short.txt").write_text("Trop court.", "utf-8")
    result = run_command("explain short.txt")
    assert result.returncode == 0
    assert "Not dated (too_short)" in result.stdout and "only 2 words" in result.stdout
    for options in ("", "--id any"):
        result = run_command(f"explain absent.txt {options}")
        assert result.returncode == 1 and "no such file" in result.stderr


def test_file_name_is_escaped_on_a_terminal(run_command, tmp_path, gazette):
    (path := tmp_path / "[bold]\x1b[2J:smile:.txt").write_text(gazette, "utf-8")
    stdout = run_command("explain", path).stdout
    assert "[bold]\\x1b[2J:smile:.txt" in stdout and "\x1b" not in stdout


@pytest.mark.parametrize("command", ["explain", "evaluate"])
def test_page_replaces_a_file_only_with_overwrite(run_command, gazette, command):
    Path("t.jsonl").write_text(json.dumps({"text": gazette, "year": 1820}), "utf-8")
    (page := Path("page.html")).write_text("unrelated", "utf-8")
    assert "--overwrite" in run_command(f"{command} t.jsonl --html page.html").stderr
    assert "no folder" in run_command(f"{command} t.jsonl --html absent/a.html").stderr
    assert page.read_text("utf-8") == "unrelated"
    old_inode = page.stat().st_ino
    assert run_command(f"{command} t.jsonl --html page.html --overwrite").returncode == 0
    assert page.read_text("utf-8").startswith("<!DOCTYPE html>")
    assert page.stat().st_ino != old_inode, "the page must be renamed over the old file"
    assert sorted(map(str, Path().iterdir())) == ["page.html", "t.jsonl"]


@pytest.mark.parametrize("command", ["explain", "evaluate"])
@pytest.mark.parametrize(
    ("input_path", "page_path"),
    [("in/a.html", "in/a.html"), ("in", "in/a.html"), ("in", "model/manifest.json")],
)
def test_page_never_replaces_an_input(run_command, tmp_path, command, input_path, page_path):
    for path in (tmp_path / "in" / "a.html", tmp_path / "model" / "manifest.json"):
        path.parent.mkdir()
        path.write_text("input", "utf-8")
    result = run_command(f"{command} {input_path} --model model --html {page_path} --overwrite")
    assert result.returncode == 2 and "files to read" in result.stderr
    assert Path(page_path).read_text("utf-8") == "input"
