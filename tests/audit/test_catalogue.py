import csv
import datetime
import gzip
import io
import random
import unicodedata
from pathlib import Path

import openpyxl
import pytest
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH

from diachro_fast.audit.catalogue import CatalogueError, CatalogueReader

ARK = "ark:/12148/bpt6k5485740n"


def read_records(name, key_column=None, date_column=None):
    reader = CatalogueReader(Path(name), key_column, date_column)
    return [(*record.keys, record.date) for record in reader]


def read_unmatched():
    with Path("audit.unmatched.csv").open(encoding="utf-8") as file:
        return [(row["place"], row["key"], row["reason"]) for row in csv.DictReader(file)]


@pytest.mark.parametrize(
    "data",
    [
        "id,date\nété,3 févr. 1855\n".encode(),
        "\ufeffID;Titre;Date d'édition\r\n;;\r\nété;x;3 févr. 1855".encode(),
        "Export\nDate;12/03/2024\n\nFichier;Année\n été ;3 févr. 1855\n".encode("cp1252"),
        "year\tpath\tcatalogue_date\n1900\tété\t3 févr. 1855\n".encode("utf-16"),
        "id,titre,date\nété,Le\0Temps,3 févr. 1855\n".encode(),
        gzip.compress('"id"|"dc:date"\r"été"|"3 févr. 1855"\r'.encode()),
    ],
)
def test_csv_dialects_and_encodings_give_the_same_record(write_file, data):
    assert read_records(write_file("catalogue", data)) == [("été", "3 févr. 1855")]


@pytest.mark.parametrize("epoch", [WINDOWS_EPOCH, MAC_EPOCH])
def test_workbook_date_cells_are_read_in_either_epoch(tmp_path, epoch):
    workbook = openpyxl.Workbook()
    workbook.epoch, workbook.active["A1"] = epoch, "Notes"
    workbook.create_sheet("Empty")
    sheet = workbook.create_sheet("Fonds")
    dates = [datetime.date(1925, 3, 3), datetime.date(1855, 1, 1), datetime.date(1899, 12, 1)]
    cells = [*dates, 1855, "[s.d.]"]
    for row in [[], [None, "Inventaire"], [None, "Cote", "Date"], []]:
        sheet.append(row)
    for index, cell in enumerate(cells):
        sheet.append([None, index, cell])
    workbook.save(path := tmp_path / "catalogue.xlsx")
    assert read_records(path) == [(str(index), str(cell)) for index, cell in enumerate(cells)]
    assert next(iter(CatalogueReader(path))).location == "Fonds, row 5"


def test_named_columns_override_the_default_names(write_file):
    name = write_file("c.csv", "id,Notice,date,Parution\n1,a,2020,1855\n")
    assert read_records(name, "notice", "Parution") == [("a", "1855")]


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [
        ("", "is empty"),
        ("id,titre\n1,a\n", "no column of dates.*'titre'.*--catalogue-date"),
        ("titre,date\na,1855\n", "no column of ids.*--catalogue-key"),
        ("id,date,Date\n1,1855,1856\n", "two columns"),
        (b"PAR1\0\1\2", "neither CSV nor"),
        (b"PK\3\4 and no more", "damaged"),
    ],
)
def test_unusable_catalogue_raises_with_the_cause(write_file, data, expected_message):
    with pytest.raises(CatalogueError, match=expected_message):
        read_records(write_file("c.csv", data))


def test_workbook_with_an_encrypted_member_is_rejected(write_file):
    workbook = openpyxl.Workbook()
    for row in [["id", "date"], [1, datetime.date(1855, 3, 3)]]:
        workbook.active.append(row)
    workbook.save(buffer := io.BytesIO())
    data = bytearray(buffer.getvalue())
    # Bit 0 of the flags, in the first entry of the central directory.
    data[data.index(b"PK\1\2") + 8] |= 1
    with pytest.raises(CatalogueError, match="encrypted"):
        read_records(write_file("c.xlsx", bytes(data)))


def test_fuzzed_catalogues_raise_only_catalogue_error(write_file, tmp_path):
    workbook = openpyxl.Workbook()
    for row in [["id", "date"], [1, datetime.date(1855, 3, 3)]]:
        workbook.active.append(row)
    workbook.save(tmp_path / "seed")
    seeds = [(tmp_path / "seed").read_bytes(), b'id;date\n"a;b";1855\nc;"3 mars\n1855"\nd;185.\n']
    rng, outcomes = random.Random(3), set()
    for _ in range(600):
        data = bytearray(rng.choice(seeds))
        for _ in range(rng.randint(1, 3)):
            data[rng.randrange(len(data))] = rng.choice(b'\0\n\r";,a\xe9\xff')
        try:
            outcomes.add("read" if read_records(write_file("fuzzed", bytes(data))) else "empty")
        except CatalogueError:
            outcomes.add("rejected")
    assert {"read", "rejected"} <= outcomes


@pytest.mark.parametrize(
    ("path", "key"),
    [
        ("in/a/été.txt", "in/a/été.txt"),
        ("in/a/été.txt", "{directory}/in/a/été.txt"),
        ("in/a/été.txt", "file://{directory}/in/a/%C3%A9t%C3%A9.txt"),
        ("in/a/été.txt", ".\\a\\été.txt"),
        ("in/a/été.txt", "D:\\scans\\a\\été.txt"),
        ("in/a/été.txt", unicodedata.normalize("NFD", "ÉTÉ.TXT")),
        (unicodedata.normalize("NFD", "in/été.ocr.txt"), "été"),
        ("in/l'\udce9t\udce9.txt", "l’été.txt"),
        ("in/0220169.txt", "220169.0"),
        ("in/bpt6k5485740n.txt", ARK),
        ("in/bpt6k5485740n.txt", "bpt6k5485740n"),
        ("in/bpt6k5485740n.txt", "bpt6k5485740n.txt"),
        ("in/bpt6k5485740n.txt", f"https://gallica.bnf.fr/{ARK}/f3.item.r=loi?lang=FR"),
        ("in/bpt6k5485740n_p0015.txt", f"https://gallica.bnf.fr/{ARK}.texteBrut"),
    ],
)
def test_key_variant_matches_its_file(write_file, run_audit, gazette, tmp_path, path, key):
    write_file(path, gazette)
    write_file("in/other.txt", gazette)
    catalogue = write_file("in/c.csv", f"id,date\n{key.format(directory=tmp_path)},1820\n")
    rows, _ = run_audit("in", "--catalogue", catalogue)
    assert [(row["verdict"], row["reason"]) for row in rows] == [
        ("plausible", None),
        ("undated", "not in the catalogue"),
    ]
    assert read_unmatched() == []


def test_table_is_joined_by_id_and_catalogue_overrides_its_date(write_file, run_audit, gazette):
    table = write_file("7.jsonl", [{"id": key, "text": gazette, "date": "1818"} for key in "aA7bc"])
    catalogue = write_file("c.csv", "id,date\na,1820\nA,1821\n007,1822\nb,[s.d.]\n")
    rows, _ = run_audit(table, "--catalogue", catalogue)
    expected_dates = {"a": "1820", "A": "1821", "7": "1822", "b": "[s.d.]", "c": "1818"}
    assert {row["id"]: row["catalogue_date"] for row in rows} == expected_dates


def test_ambiguous_and_unmatched_records_are_reported(write_file, run_audit, gazette):
    for name in ("x/p.txt", "y/p.txt", "z/p.txt", "twice.txt", "same.txt", "same.ocr"):
        write_file(f"in/{name}", gazette)
    lines = ["p.txt,1820", "z/p.txt,1821", "twice,1820", "twice,1920", "same,1820", "same,[1820]"]
    lines += ["=lost(),1855", ",1855", "a,b,c", "gone,"]
    catalogue = write_file("c.csv", "\n".join(["id,date", *lines, ""]))
    rows, stderr = run_audit("in", "--catalogue", catalogue, exit_code=1)
    assert {row["path"].removeprefix("in/"): row["verdict"] for row in rows} == {
        **dict.fromkeys(["z/p.txt", "same.txt", "same.ocr"], "plausible"),
        **dict.fromkeys(["x/p.txt", "y/p.txt", "twice.txt"], "ambiguous"),
    }
    assert 'row 4 has "1820"; row 5 has "1920"' in rows[3]["reason"]
    assert read_unmatched() == [
        ("row 8", "'=lost()", "it matches no document"),
        ("row 9", "", "it has no id"),
        ("row 10", "", "line 10 is not a valid row: it has 3 cells where the header has 2"),
        ("row 11", "gone", "it matches no document"),
    ]
    assert "4 of its 10 rows matched nothing: see" in stderr


def test_page_falls_back_to_the_record_of_its_document(write_file, run_audit, gazette):
    write_file("in/book.txt", f"{gazette}\f{gazette}")
    catalogue = write_file("c.csv", "path,date\nbook.txt,1820\nin/book.txt#page=2,1821\n")
    rows, _ = run_audit("in", "--unit", "page", "--catalogue", catalogue)
    assert {row["id"][-1]: row["catalogue_date"] for row in rows} == {"1": "1820", "2": "1821"}
