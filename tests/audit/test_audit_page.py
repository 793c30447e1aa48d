from pathlib import Path

import pytest

from diachro_fast.reports.audit import MAX_LISTED_ROWS


def read_suspect_column(page, column_number):
    cells = page.locator(f"#suspects tbody td:nth-child({column_number})")
    return [text.strip() for text in cells.all_inner_texts()]


@pytest.mark.parametrize("width", [1200, 360])
def test_markup_is_escaped(write_file, run_audit, gazette, markup, open_page, width):
    write_file(f"{markup}/{markup}.txt", f"{markup} {gazette}")
    table = [{"id": f"{markup}{index}", "text": gazette} for index in range(3)]
    write_file(f"{markup}/t.jsonl", [*table, {"id": "x" * 300, "text": markup}])
    lines = [
        f"{markup}.txt\t1940",
        f"{markup}0\t1930",
        f"{markup}1\t{markup}",
        f"{markup}9\t{markup}",
    ]
    catalogue = write_file(f"{markup}.tsv", "\n".join(["id\tdate", *lines, ""]))
    run_audit(markup, "--catalogue", catalogue, "--html", "page.html")
    page = open_page(Path("page.html"), width)
    assert page.locator("h1").inner_text() == markup
    for section in ("suspects", "undated", "unread_date", "unmatched"):
        assert markup in page.locator(f"#{section} .name-cell").first.inner_text()
    assert page.locator("figure svg:visible").count() == 1


def test_suspects_are_capped_explained_and_sortable(
    write_file, run_audit, dater, gazette, open_page
):
    table = [
        {"id": f"n{index}", "text": gazette, "date": str(1900 + index % 50)}
        for index in range(1200)
    ]
    rows, _ = run_audit(write_file("t.jsonl", table), "--html", "page.html")
    page = open_page(Path("page.html"))
    assert f"The first {MAX_LISTED_ROWS} of 1,200" in page.locator("#suspects .note").inner_text()
    listed_ids = [cell.split()[0] for cell in read_suspect_column(page, 1)]
    assert listed_ids == [row["id"] for row in rows[:MAX_LISTED_ROWS]]
    assert all(read_suspect_column(page, 6))
    quotes = {item.quote for item in dater.explain(gazette).evidence}
    assert quotes & set(page.locator("#suspects i").all_inner_texts())

    dates = read_suspect_column(page, 2)
    for is_descending in (False, True):
        page.get_by_role("button", name="Catalogue").click()
        assert read_suspect_column(page, 2) == sorted(dates, reverse=is_descending)


def test_page_says_when_no_date_was_compared(write_file, run_audit, open_page):
    run_audit(write_file("empty.txt", ""), "--html", "page.html", exit_code=1)
    assert "No date could be compared" in open_page(Path("page.html")).inner_text("#suspects")
