"""The output formats, for rows with extra columns."""

import csv
import json
import random
from typing import NamedTuple

import pyarrow.parquet as pq
import pytest
from edtf import parse_edtf

from diachro_fast import Estimate
from diachro_fast.errors import OutputError
from diachro_fast.pipeline.records import Row
from diachro_fast.pipeline.sinks import OutputTarget

EXTRA_COLUMNS = {"remark": str | None, "odds": float | None, "gap": int}
WideRow = NamedTuple("WideRow", list((Row.__annotations__ | EXTRA_COLUMNS).items()))
DATED_ROW = Row(
    "a", "a", "ok", 1855, 1849, 1860, 0.5, 9, None, None, "[1849..1860]", 0.4, "1855-03-01", 0.3
)
ROWS = [WideRow(*DATED_ROW, "=1\x1b", 0.25, -3), WideRow(*Row("b", "b", "empty"), None, None, 0)]


def make_estimate(low, high):
    return Estimate("ok", low, low, high, 0.5, 1, None, range(0), None)


def test_edtf_parses_back_to_the_range():
    rng = random.Random(1)
    for _ in range(60):
        low = rng.choice([rng.randint(1, 2100), rng.randint(1800, 1950)])
        high = low + rng.choice([0, 1, rng.randint(2, 150)])
        parsed = parse_edtf(make_estimate(low, high).edtf)
        assert (parsed.lower_strict().tm_year, parsed.upper_strict().tm_year) == (low, high)
        assert type(parsed).__name__ == ("Date" if low == high else "OneOfASet")
    assert make_estimate(None, None).edtf is None


def write_rows(path, overwrite=False):
    target = OutputTarget(path, None, [], WideRow, overwrite=overwrite)
    with target.open() as sink:
        for rows in (ROWS[:1], [], ROWS[1:]):
            sink.append(target.writer.encode(rows))
        sink.commit()
    return path


def test_extra_columns_reach_every_format(tmp_path):
    records = [row._asdict() for row in ROWS]
    assert pq.read_table(write_rows(tmp_path / "o.parquet")).to_pylist() == records
    assert list(map(json.loads, write_rows(tmp_path / "o.jsonl").open())) == records
    header, first_row, _ = csv.reader(write_rows(tmp_path / "o.csv").open())
    assert header == list(WideRow._fields)
    assert first_row[-6:] == ["0.4", "1855-03-01", "0.3", "'=1\\x1b", "0.25", "-3"]
    header, first_row, _ = map(str.split, write_rows(tmp_path / "o.txt").open())
    assert (header[0], *header[-4:]) == ("remark", "edtf", "P(year)", "day", "P(day)")
    assert (first_row[0], *first_row[-4:]) == (
        "=1\\x1b",
        "[1849..1860]",
        "40%",
        "1855-03-01",
        "30%",
    )
    assert len(list(tmp_path.iterdir())) == 4


def test_file_is_replaced_only_with_overwrite_and_on_commit(tmp_path):
    path = tmp_path / "o.csv"
    path.write_text("precious")
    with pytest.raises(OutputError, match="exists: add --overwrite"):
        write_rows(path)
    with OutputTarget(path, None, [], WideRow, overwrite=True).open() as sink:
        sink.append(b"half")
    assert (path.read_text(), list(tmp_path.iterdir())) == ("precious", [path])
    assert write_rows(path, overwrite=True).read_text().startswith("id,")
