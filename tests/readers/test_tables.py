"""CSV, TSV, JSON and Parquet tables."""

import datetime
import gzip
import json

import pyarrow as pa
import pytest
import synthetic_files as synthetic
from synthetic_files import read_bytes, summarize_documents, write_files

from diachro_fast.errors import CorpusError, ReadError, ReadStatus
from diachro_fast.readers.corpus import read_corpus

ROWS = [("id", "text", "year"), ("a", 'un, "dit-il";\nété', "1850"), ("b", "deux", "1851")]
EXPECTED = [("a", 'un, "dit-il";\nété', "1850"), ("b", "deux", "1851")]


def get_cells(results):
    return [(document.id, document.text, document.catalogue_date) for document in results]


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("preamble", ["", "\n\n", "Export du catalogue\n\n", "sep=;\n"])
def test_delimiter_preamble_and_empty_rows_do_not_change_the_result(tmp_path, delimiter, preamble):
    rows = [("ID ", "Texte", "Année"), ROWS[1], (), ("", "", ""), ROWS[2]]
    assert (
        get_cells(
            read_bytes(tmp_path, preamble + synthetic.build_delimited(rows, delimiter), "t.csv")
        )
        == EXPECTED
    )


def test_pleias_columns_need_no_option(tmp_path):
    columns = {"file_id": [7], "ocr": ["99"], "title": ["Gazette"], "complete_text": ["un"]}
    data = synthetic.build_parquet({**columns, "date": [datetime.datetime(1850, 1, 2)]})
    assert get_cells(read_bytes(tmp_path, data)) == [("7", "un", "1850-01-02")]


@pytest.mark.parametrize(
    "data",
    [
        synthetic.build_jsonl({"cote": "a", "page lue": "un"}),
        synthetic.build_delimited([("cote", "page lue"), ("a", "un")]),
        synthetic.build_parquet({"cote": ["a"], "page lue": ["un"]}),
    ],
)
def test_unknown_column_names_need_the_options(tmp_path, data):
    [rejection] = read_bytes(tmp_path, data, "t.csv")
    assert "--text-column" in rejection.message
    assert "page lue" in rejection.message
    results = read_bytes(tmp_path, data, "t.csv", text_column="page lue", id_column="cote")
    assert get_cells(results) == [("a", "un", None)]


@pytest.mark.parametrize("invalid_line", ["{oops", "[1]", '{"text": 3}', '{"text": "a"} b'])
@pytest.mark.parametrize("index", range(3))
def test_jsonl_continues_after_an_invalid_line(tmp_path, invalid_line, index):
    lines, expected = ['{"text": "un"}', '{"text": "deux"}'], ["un", "deux"]
    lines.insert(index, invalid_line)
    expected.insert(index, "damaged")
    assert summarize_documents(read_bytes(tmp_path, "\n".join(lines) + "\n")) == expected


@pytest.mark.parametrize("invalid_line", ["x", "x,y,z,w", 'x,"open,1850'])
def test_csv_continues_after_an_invalid_line(tmp_path, invalid_line):
    data = f"id,text,year\na,un,1850\n{invalid_line}\nb,deux,1851\n"
    assert summarize_documents(read_bytes(tmp_path, data)) == ["un", "damaged", "deux"]


def test_truncated_table_keeps_its_first_rows(tmp_path):
    texts = [f"ligne {number**3}" for number in range(3000)]
    lines = synthetic.build_jsonl(*({"text": text} for text in texts)).encode()
    for data in (lines[:-9], gzip.compress(lines)[:-3000], synthetic.build_deft(*texts)[:-3000]):
        *intact, status = summarize_documents(read_bytes(tmp_path, data))
        assert (intact, status) == (texts[: len(intact)], "truncated")
        assert len(intact) > 1000


def test_row_without_id_is_named_by_its_number(tmp_path):
    results = read_bytes(tmp_path, synthetic.build_jsonl({"text": "un"}, {"text": None}))
    assert [(document.name, document.text) for document in results] == [
        (f"{tmp_path}/file#1", "un"),
        (f"{tmp_path}/file#2", ""),
    ]


def test_corpus_needs_a_single_year_for_each_text(tmp_path):
    write_files(
        tmp_path, {"good": synthetic.build_jsonl({"text": "un", "year": 1850.0, "group": "g"})}
    )
    [text] = read_corpus([tmp_path / "good"])
    assert (text.text, text.year, text.group) == ("un", 1850, "g")
    write_files(tmp_path, {"bad": synthetic.build_jsonl({"text": "un", "year": "1850-1860"})})
    with pytest.raises(CorpusError, match=r"row 1.*not one year"):
        list(read_corpus([tmp_path / "bad"]))


@pytest.mark.parametrize("ending", ["", "\n"])
def test_stray_quotes_in_a_tsv_merge_no_rows(tmp_path, ending):
    texts = ['"un', "deux", 'trois"', '"quatre', 'cinq"']
    data = "id\ttext\n" + "\n".join(f"{index}\t{text}" for index, text in enumerate(texts))
    assert summarize_documents(read_bytes(tmp_path, data + ending)) == texts


def test_quoted_tsv_cell_may_hold_lines_and_tabs(tmp_path):
    text = "un\n\tdeux\ntrois\tquatre\ncinq"
    [document] = read_bytes(
        tmp_path, synthetic.build_delimited([("id", "text"), ("a", text)], "\t")
    )
    assert document.text == text


def test_table_without_suffix_or_text_column_is_rejected(tmp_path):
    assert summarize_documents(read_bytes(tmp_path, "cote,titre,page\na,Essai,un\n")) == [
        "unsupported"
    ]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("un<br/>deux<BR>trois", "un deux trois"),
        ('<p class="a">l&apos;<i>&eacute;</i>t&#233;</p><p>fini</p>', "l'été fini"),
        ("un <le mot lu> deux<br>a < b", "un <le mot lu> deux a < b"),
        ("&eacute;t&#xE9; &c; &notre; <i> a & b", "été &c; &notre; <i> a & b"),
        ("un <?a deux <!b trois<br><!-- note -->", "un <?a deux <!b trois"),
        (synthetic.build_html("<p>un</p>"), "un"),
        (synthetic.build_hocr("un deux"), "un deux"),
        (synthetic.build_tei("<l>un</l><l>deux</l>"), "un deux"),
        (synthetic.build_alto("un deux"), "un deux"),
    ],
)
def test_markup_in_a_cell_is_not_text(tmp_path, cell, expected):
    for data in (synthetic.build_jsonl({"text": cell}), synthetic.build_parquet({"text": [cell]})):
        assert summarize_documents(read_bytes(tmp_path, data)) == [expected]


def test_impresso_image_is_a_skip(tmp_path):
    records = [{"id": "J-i0001", "tp": "img"}, {"id": "J-i0002", "tp": "ar", "ft": "un"}]
    image, article = synthetic.read_all(
        write_files(tmp_path, {"file": synthetic.build_jsonl(*records)}) / "file"
    )
    assert (image.kind, article.text) == ("image", "un")


@pytest.mark.parametrize("region", [None, {"p": 3}, {"p": [{"l": [{"t": [{"tx": 3}]}]}]}])
def test_invalid_impresso_page_loses_no_other(tmp_path, region):
    valid_region = {"p": [{"l": [[{"t": [{"tx": "un"}]}]]}]}
    data = synthetic.build_jsonl(
        {"id": "J-p0001", "r": [valid_region]}, {"id": "J-p0002", "r": [region]}
    )
    assert summarize_documents(read_bytes(tmp_path, data)) == ["damaged", "un"]


def test_int96_dates_before_1677_are_read(tmp_path):
    dates = pa.array([datetime.datetime(1650, 1, 2), datetime.datetime(1850, 1, 2)])
    data = synthetic.build_parquet(
        {"text": ["un", "deux"], "date": dates}, use_deprecated_int96_timestamps=True
    )
    assert [row.catalogue_date for row in read_bytes(tmp_path, data)] == [
        "1650-01-02",
        "1850-01-02",
    ]


def test_invalid_parquet_cell_loses_no_other_row(tmp_path):
    texts = pa.array([b"\xe9t\xe9", b"deux"]).view(pa.string()).dictionary_encode()
    dates = pa.array([2**31 - 1, 0], pa.int32()).view(pa.date32())
    results = read_bytes(tmp_path, synthetic.build_parquet({"text": texts, "date": dates}))
    assert (summarize_documents(results), results[1].catalogue_date) == (
        ["été", "deux"],
        "1970-01-01",
    )


def test_truncated_first_key_is_still_json_by_its_suffix(tmp_path):
    data = json.dumps([{"text": "un"}])[:6]
    assert summarize_documents(read_bytes(tmp_path, data, "rows.json")) == ["truncated"]


def test_on_open_error_fails_only_its_jsonl_line(tmp_path):
    def reject_second_line(path):
        if path.endswith("#2"):
            raise ReadError(ReadStatus.CRASHED, "it killed a worker")

    data = synthetic.build_jsonl({"text": "un"}, {"text": "deux"}, {"text": "trois"})
    results = read_bytes(tmp_path, data, on_open=reject_second_line)
    assert summarize_documents(results) == ["un", "crashed", "trois"]


def test_inconsistent_parquet_metadata_does_not_abort_the_process(tmp_path):
    data = synthetic.build_parquet({"id": [1], "text": ["un"]})
    # In the footer's schema, this makes the column required, which its statistics contradict.
    optional_id, required_id = b"%\x02\x18\x02id", b"%\x00\x18\x02id"
    assert summarize_documents(read_bytes(tmp_path, data.replace(optional_id, required_id))) == [
        "damaged"
    ]
