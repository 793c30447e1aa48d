"""The day in each command's output, for a synthetic issue with a masthead."""

import csv
import datetime
import io
import json
from pathlib import Path

import pytest

DAY = "1937-03-12"
MASTHEAD = "Vendredi 12 mars 1937"


@pytest.fixture
def issue(run_command, evening_paper):
    """The text of issue.txt, in the working directory."""
    text = (
        f"LE SOIR\n{MASTHEAD}\n\nParis, 11 mars. — La Chambre a siégé hier jeudi.\n{evening_paper}"
        f"\fLE SOIR, {MASTHEAD}\n\nLondres, 11 mars. — Le cabinet se réunira demain samedi.\n"
    )
    Path("issue.txt").write_text(text, "utf-8")
    return text


@pytest.fixture
def disputed_issue(issue):
    """The arguments for an issue whose catalogue swaps the day and the month of its file name."""
    Path("issue.txt").rename(name := f"soir-{DAY}.txt")
    Path("c.csv").write_text(f"file,date\n{name},1937-12-03\n", "utf-8")
    return [name, "--catalogue", "c.csv"]


def test_date_writes_the_day_and_both_probabilities(run_command, issue, dater):
    [row] = csv.DictReader(io.StringIO(run_command("date --threads 1 issue.txt").stdout))
    assert row["day"] == DAY == dater.date(issue).day
    assert 0.5 < float(row["day_probability"]) <= float(row["year_probability"]) <= 1


def test_explanation_locates_the_dates_that_decided(dater, issue):
    explanation = dater.explain(issue)
    assert {(date.kind, date.page) for date in explanation.dates[:2]} <= {
        ("masthead", 1),
        ("masthead", 2),
    }
    for date in explanation.dates:
        assert explanation.text[date.start : date.stop].split() == date.quote.split()
        context = f"{date.before}{date.quote}{date.after}".strip("… ")
        assert context in " ".join(issue.split("\f")[date.page - 1].split())
    best_day, *other_days = explanation.as_dict()["likely_days"]
    assert best_day["day"] == DAY and len(other_days) == 9
    assert best_day["probability"] == pytest.approx(explanation.estimate.day_probability, abs=1e-4)


def test_terminal_explanation_has_calendar_dates_and_verdict(run_command, disputed_issue):
    stdout = run_command("explain", *disputed_issue).stdout
    for expected in (f"Day: {DAY}", "March 1937", "Friday 12 March 1937", MASTHEAD, "[12]"):
        assert expected in stdout
    assert "Catalogue: 1937-12-03" in stdout and f"Manifest: {DAY}" in stdout
    assert f"day and month swapped: {DAY} fits" in stdout


def test_explain_and_audit_give_the_same_verdict(run_command, disputed_issue):
    data = json.loads(run_command("explain --json", *disputed_issue).stdout)
    row = json.loads(run_command("audit --threads 1 --format jsonl", *disputed_issue).stdout)
    assert (row["slip"], row["agreement"]) == ("day and month swapped", "text and manifest")
    assert DAY in row["proposal"]
    for key in ("catalogue_date", "manifest_date", "verdict", "reason", "proposal", "day"):
        assert data[key] == row[key]


@pytest.mark.parametrize("width", [1200, 340])
def test_page_marks_the_stated_days_in_its_calendar(
    run_command, open_page, disputed_issue, issue, markup, width
):
    Path(disputed_issue[0]).write_text(issue.replace("1937\n", f"1937 {markup}\n"), "utf-8")
    assert run_command("explain --html page.html", *disputed_issue).returncode == 0
    page = open_page(Path("page.html"), width)
    assert DAY in page.inner_text("#day") and MASTHEAD in page.inner_text("#dates")
    assert "<img" in page.inner_text("#dates") and "swapped" in page.inner_text("#verdict")
    assert page.get_attribute("td.manifest", "title").startswith("Friday 12 March 1937")
    assert page.get_attribute("td.catalogue", "title").startswith("Friday 3 December 1937")
    column = page.eval_on_selector("td.manifest", "cell => cell.cellIndex")
    assert column == datetime.date.fromisoformat(DAY).weekday()


@pytest.mark.parametrize("width", [1200, 340])
def test_audit_page_shows_three_dates_and_the_masthead(
    run_command, open_page, disputed_issue, width
):
    assert run_command("audit --threads 1 --html page.html", *disputed_issue).returncode == 0
    suspects = open_page(Path("page.html"), width).inner_text("#suspects tbody")
    for expected in ("1937-12-03", f"manifest: {DAY}", MASTHEAD, "9 months earlier", "swapped"):
        assert expected in suspects


def test_audit_finds_a_date_that_is_slightly_off(run_command, issue):
    dates = [DAY, "1937-03", "1937", "1937-03-21", "1937-07", "1938-03-12", "1936", "2037-03-12"]
    rows = (json.dumps({"id": date, "date": date, "text": issue}) for date in dates)
    Path("t.jsonl").write_text("\n".join(rows), "utf-8")
    lines = run_command("audit --threads 1 --format jsonl t.jsonl").stdout.splitlines()
    suspect_ids = {row["id"] for row in map(json.loads, lines) if row["proposal"]}
    assert suspect_ids == set(dates[3:])
