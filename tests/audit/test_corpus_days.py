"""The days of a corpus, from its `date` column or from a catalogue."""

import datetime
import json
from pathlib import Path

import pytest

from diachro_fast.audit.catalogue import CatalogueError
from diachro_fast.cli.options import open_catalogue
from diachro_fast.readers.corpus import read_corpus


def read_dates(path, catalogue=None):
    with open_catalogue(catalogue and Path(catalogue), None, None) as index:
        records = read_corpus([Path(path)], index and index.join_documents)
        return [(record.year, record.day and record.day.isoformat()) for record in records]


def test_day_comes_from_the_date_column_if_it_is_certain(write_file):
    dates = ["1901-11-03", "3 nov. 1901", "1901-11", "03/11/1901", "1902-01-01", "31.02.1901", "x"]
    path = write_file("t.jsonl", [{"text": "mot", "year": 1901, "date": date} for date in dates])
    assert read_dates(path) == [(1901, "1901-11-03")] * 2 + [(1901, None)] * 5


def test_catalogue_is_joined_by_id_and_shows_its_day_order(write_file):
    rows = [{"id": key, "text": "mot", "year": 1901, "date": "1901-01-09"} for key in "abc"]
    catalogue = write_file("c.csv", "id,date\nb,25/03/1901\na,1901\na,03/11/1901\nz,1900\n")
    with pytest.raises(CatalogueError, match="a: the catalogue disagrees with itself"):
        read_dates(write_file("t.jsonl", rows), write_file("d.csv", "id,date\na,1901\na,1902\n"))
    days = [day for _, day in read_dates("t.jsonl", catalogue)]
    assert days == ["1901-11-03", "1901-03-25", "1901-01-09"]


def test_catalogue_gives_a_file_its_year(write_file):
    write_file("in/x/a.txt", "mot")
    catalogue = write_file("c.csv", "file,date\na.txt,3 mars 1855\n")
    assert read_dates("in", catalogue) == [(1855, "1855-03-03")]
    write_file("in/y/a.txt", "mot")
    with pytest.raises(CatalogueError, match="also fits another document"):
        read_dates("in", catalogue)


def test_evaluate_reports_days_only_if_the_corpus_has_them(write_file, run_command, dater, gazette):
    estimate = dater.date(gazette)
    day = datetime.date.fromisoformat(estimate.day or f"{estimate.year}-06-01")
    other_day = day.replace(day=day.day % 28 + 1)
    write_file("t.jsonl", [{"id": key, "text": gazette, "year": day.year} for key in "abc"])
    write_file("c.csv", f"id,date\na,{day}\nb,{other_day}\n")
    assert "Exact day" not in run_command("evaluate t.jsonl").stdout
    assert "Exact day" in run_command("evaluate t.jsonl --catalogue c.csv").stdout
    metrics = json.loads(run_command("evaluate t.jsonl --catalogue c.csv --json").stdout)
    assert (metrics["documents_with_day"], metrics["exact_day"]) == (2, 0.5 * bool(estimate.day))
