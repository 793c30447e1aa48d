"""`open_page` checks each page for requests, errors, injected elements and overflow."""

import json

import numpy as np
import pytest

from diachro_fast.evaluation import bin_by_confidence
from diachro_fast.reports.plots import Plot

parametrize_width = pytest.mark.parametrize("width", [1200, 340])


@pytest.fixture
def open_report(run_command, open_page, tmp_path, markup):
    """Return a function that runs a command on JSON rows, and opens the page that it writes."""

    def run_and_open(command, rows, width=1200):
        input_path = tmp_path / f"{markup}.jsonl"
        input_path.write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")
        assert run_command(f"{command} --html page.html", input_path).returncode == 0
        return open_page(tmp_path / "page.html", width)

    return run_and_open


@parametrize_width
def test_explanation_page_escapes_id_and_date(open_report, gazette, markup, width):
    page = open_report("explain", [{"id": markup, "text": gazette, "date": markup}], width)
    assert page.inner_text("h1") == markup and page.title().startswith(markup)
    assert markup in page.inner_text("#estimate")


@parametrize_width
def test_explanation_page_shows_the_text_verbatim(
    run_command, open_page, tmp_path, dater, gazette, markup, width
):
    # From a text file, since the reader of a table removes the markup in a cell.
    text = f"{markup} {gazette.replace('Roi', f'Jules {markup} Verne', 1)}</div></script><!--"
    (tmp_path / "a.txt").write_text(text, "utf-8")
    assert run_command("explain a.txt --html page.html").returncode == 0
    page = open_page(tmp_path / "page.html", width)
    assert page.text_content(".document-text") == text
    assert page.inner_text(".estimated-year dd") == str(dater.date(text).year)
    assert "enfans: a spelling dropped by 1891" in page.inner_text("#evidence")
    assert "enfans" in page.locator(".document-text mark.earlier").all_inner_texts()
    assert page.locator(".document-text mark.later").count() > 0
    assert page.locator("#estimate svg:visible").count() == 1
    assert page.locator("#scorers figure").count() == len(dater.explain(text).scorers)


def test_evidence_link_expands_a_collapsed_section(open_report, gazette, evening_paper):
    book = "\f".join([gazette] * 30 + [evening_paper] * 30)
    page = open_report("explain", [{"text": book, "date": "1825"}])
    sections = page.locator("#text details")
    assert page.locator("#sections svg:visible circle").count() == sections.count() == 30
    assert sections.last.inner_text().startswith("Pages 59–60")
    assert "".join(page.locator(".document-text").all_text_contents()) == book.replace("\f", "\n")
    assert "the catalogue's date" in page.inner_text("#estimate")
    links = page.locator("#evidence a").all()
    link = next(link for link in links if page.is_hidden(link.get_attribute("href")))
    link.click()
    assert page.inner_text("mark:target") == link.inner_text()
    assert page.is_visible("mark:target")


def test_page_of_declined_text_gives_the_reason(open_report, markup):
    page = open_report("explain", [{"text": "Trop\0court \x1b"}])
    assert markup in page.inner_text("h1") and "Only 2 words" in page.inner_text(".warning")
    assert page.locator("svg").count() == 0


@parametrize_width
def test_evaluation_page_has_plots_and_decades(open_report, gazette, evening_paper, markup, width):
    texts = {1820: gazette, 1936: evening_paper, 1900: gazette, 1850: "trop court"}
    rows = [{"text": text, "year": year} for year, text in texts.items()]
    page = open_report("evaluate", rows, width)
    assert markup in page.inner_text("h1") and "too_short 1" in page.inner_text(".warning")
    assert page.locator("svg:visible").count() == 4
    assert page.locator("#errors svg:visible circle").count() == 3
    decades = page.locator("#decades tbody th").all_inner_texts()
    assert decades == ["1820s", "1850s", "1900s", "1930s"]


def test_evaluation_page_has_no_plot_if_all_texts_are_declined(open_report):
    page = open_report("evaluate", [{"text": "trop court", "year": 1850}])
    assert page.locator("svg").count() == 0 and "0.000" in page.inner_text("#overall")


def test_confidence_bins_hold_count_mean_and_accuracy():
    confidences, errors = np.array([0.11, 0.19, 0.9, 1.0]), np.array([-6, -5, 0, 5])
    assert np.allclose(bin_by_confidence(confidences, errors), [(2, 0.15, 0.5), (2, 0.95, 1)])


def test_scatter_plot_has_a_bounded_marker_count():
    xs, ys = np.random.default_rng(0).uniform(1780, 1955, (2, 100_000))
    svg = Plot("points", (1780, 1955), (1780, 1955)).add_points(xs, ys).__html__()
    assert 1_000 < svg.count("<circle") <= 3_000
