"""Each format gives the printed words, once, and keeps its metadata out of them."""

import bz2
import gzip
import lzma
import random
import re
import unicodedata
from compression import zstd

import pytest
import synthetic_files as synthetic
from synthetic_files import (
    FORMATS,
    METADATA_YEAR,
    TEXT,
    TEXT_FORMATS,
    get_words,
    read_bytes,
    summarize_documents,
)

from diachro_fast import Dater
from diachro_fast.readers.document import Unit
from diachro_fast.readers.text import dehyphenate

ENCODERS = {
    "utf-8": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "windows-1252": lambda text: text.encode("windows-1252"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be": lambda text: text.encode("utf-16-be"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "double": lambda text: text.encode().decode("latin-1").encode(),
    "stray byte": lambda text: text.encode().replace("é".encode(), b"\xe9", 1),
    "gz": lambda text: gzip.compress(text.encode()),
    "bz2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode()),
    "zst": lambda text: zstd.compress(text.encode()),
    "pzstd": lambda text: b"P*M\x18\4\0\0\0size" + zstd.compress(text.encode()),
}


@pytest.mark.parametrize("encoder", ENCODERS)
@pytest.mark.parametrize("name", TEXT_FORMATS)
def test_words_do_not_depend_on_format_or_encoding(tmp_path, name, encoder):
    [document] = read_bytes(tmp_path, ENCODERS[encoder](FORMATS[name](TEXT)))
    assert get_words(document) == TEXT.split()


def test_estimate_does_not_depend_on_format_case_or_stamps(tmp_path):
    files = [write(text) for write in FORMATS.values() for text in (TEXT, TEXT.upper())]
    files += [encode(synthetic.build_alto(TEXT)) for encode in ENCODERS.values()]
    stamped_text = TEXT.replace("\n", "\nDigitized by Google\n", 3)
    files += [write(stamped_text) for write in FORMATS.values()]
    files.append(synthetic.build_alto(unicodedata.normalize("NFD", TEXT)))
    texts = [document.text for data in files for document in read_bytes(tmp_path, data)]
    dater = Dater.load()
    assert dater.date(TEXT).status == "ok"
    assert dater.date_many(texts) == [dater.date(TEXT)] * len(files)


@pytest.mark.parametrize(
    "name",
    sorted(
        set(FORMATS) - {"plain", "alto", "abbyy", "page", "djvu", "tesseract", "pdf", "zip", "tar"}
    ),
)
def test_stated_date_is_the_catalogue_date(tmp_path, name):
    assert [row.catalogue_date for row in read_bytes(tmp_path, FORMATS[name](TEXT))] == [
        METADATA_YEAR
    ]


def test_id_and_date_come_from_header_or_file_name(tmp_path):
    assert read_bytes(tmp_path, FORMATS["textebrut"](TEXT))[0].id == "ark:/12148/bpt6k12345x"
    [named] = read_bytes(tmp_path, TEXT, "bpt6k999z_p0015_1855-03-01.txt")
    assert (named.id, named.catalogue_date) == ("ark:/12148/bpt6k999z/f15", "1855-03-01")


@pytest.mark.parametrize(
    "parts",
    [
        (
            "'prési' SUBS_TYPE='HypPart1' SUBS_CONTENT='président'/><HYP CONTENT='-'/>",
            "SUBS_TYPE='HypPart2' SUBS_CONTENT='président'",
        ),
        ("'prési¬' SUBS_TYPE='HypPart1' SUBS_CONTENT='président'/>", "SUBS_TYPE='HypPart2'"),
        ("'prési' SUBS_TYPE='HypPart1'/>", "SUBS_TYPE='HypPart2'"),
        ("'prési'/><HYP CONTENT='\xad'/>", ""),
        ("'prési-'/><HYP CONTENT='-'/>", ""),
        ("'prési¬'/><HYP CONTENT='-'/>", ""),
        ("'prési-'/>", ""),
        ("'prési¬'/>", ""),
    ],
)
def test_alto_hyphenated_word_is_read_once(tmp_path, parts):
    xml = (
        f"<alto><TextLine><String CONTENT='le'/><String CONTENT={parts[0]}</TextLine>"
        f"<TextLine><String CONTENT='dent' {parts[1]}/><String CONTENT='dit'/></TextLine></alto>"
    )
    assert summarize_documents(read_bytes(tmp_path, xml)) == ["le président dit"]


def test_dehyphenate_matches_reference_pattern():
    reference = re.compile(r"(?<=[^\W\d_])(?:[¬\xad]*[-‐‑⸗¬\xad][^\S\n]*\n\s*|\xad)(?=[^\W\d_])")
    rng = random.Random(0)
    assert dehyphenate("pré-\n sident, Saint-Denis") == "président, Saint-Denis"
    for _ in range(5000):
        text = "".join(rng.choices("aaéé1_ \n\n-⸗¬\xad", k=20))
        assert dehyphenate(text) == reference.sub("", text)


def make_equiv(text):
    return f"<TextEquiv><Unicode>{text}</Unicode></TextEquiv>"


def test_page_xml_follows_reading_order_then_unlisted_regions(tmp_path):
    xml = f"""<PcGts><Page><ReadingOrder><OrderedGroup>
      <UnorderedGroupIndexed index="10"><RegionRef regionRef="b"/></UnorderedGroupIndexed>
      <RegionRefIndexed index="2" regionRef="c"/></OrderedGroup></ReadingOrder>
      <TextRegion id="a">{make_equiv("trois")}</TextRegion>
      <TextRegion id="b">
        <TextLine><Word>{make_equiv("deux")}</Word>{make_equiv("")}</TextLine></TextRegion>
      <TextRegion id="c"><TextRegion>{make_equiv("un")}</TextRegion>{make_equiv("un")}</TextRegion>
    </Page></PcGts>"""
    assert summarize_documents(read_bytes(tmp_path, xml)) == ["un deux trois"]


def test_tei_gives_the_printed_text(tmp_path):
    body = (
        "<p>les <choice><reg>enfants</reg><orig>enfans</orig></choice> <hi>d</hi>u pré-\n"
        "<lb break='no'/> sident<note type='editorial'>1999</note></p><p>ici</p>"
    )
    assert summarize_documents(read_bytes(tmp_path, synthetic.build_tei(body))) == [
        "les enfans du président ici"
    ]


def test_hocr_may_be_xhtml(tmp_path):
    xhtml = (
        '<?xml version="1.0"?><html xmlns="http://www.w3.org/1999/xhtml"><head><title/>'
        '<script src="a.js"/></head><body><div class="ocr_page"><span class="ocr_line">'
        '<span class="ocrx_word"><b>u</b>\n <b>n</b></span><span class="ocrx_word"/>'
        '<span class="ocrx_word">mot</span></span></div></body></html>'
    )
    assert summarize_documents(read_bytes(tmp_path, xhtml)) == ["un mot"]


def test_page_number_is_not_an_http_status(tmp_path):
    assert summarize_documents(read_bytes(tmp_path, "404")) == ["404"]
    assert summarize_documents(
        read_bytes(tmp_path, synthetic.build_html("<p>404</p><p>mot</p>"))
    ) == ["404 mot"]


@pytest.mark.parametrize(
    "data",
    [
        "un\fdeux\f",
        FORMATS["gallica"]("un\n----------\ndeux"),
        synthetic.build_html("<div class='ocr_page'>un</div><div class='ocr_page'>deux</div>"),
        synthetic.build_tei("<pb/><p>un<pb/>deux</p>"),
        synthetic.build_pdf("un", "deux"),
        synthetic.build_djvu_xml("un\fdeux"),
        synthetic.build_tesseract_tsv("un\fdeux"),
    ],
)
def test_file_is_split_into_pages(tmp_path, data):
    pages = read_bytes(tmp_path, data, unit=Unit.PAGE)
    assert summarize_documents(pages) == ["un", "deux"]
    assert pages[1].name.endswith(("#page=2", "/f2"))


@pytest.mark.parametrize(
    "start",
    [
        "< ",
        "<< ",
        "<Le ",
        "<a ",
        "{ ",
        "[1] ",
        "[",
        "Paris,le 3;\t",
        "BZh ",
        "Texte\n",
        "PAR1S, 3 mars.\n",
        '{" Nouvelles\n',
        '[{"a ',
        "{} ",
        'Avis\n{" ',
        "Paris,Lyon,Nice\n",
        "Texte,suite\n",
    ],
)
def test_prose_that_starts_like_another_format_is_text(tmp_path, start):
    assert get_words(*read_bytes(tmp_path, start + TEXT)) == (start + TEXT).split()


@pytest.mark.parametrize("name", FORMATS)
def test_fuzzed_file_gives_rows_and_no_internal_error(tmp_path, name):
    rng = random.Random(name)
    clean = synthetic.to_bytes(FORMATS[name](TEXT[:300]))
    for _ in range(20 if name == "pdf" else 150):
        data = bytearray(clean)
        for _ in range(rng.randrange(1, 4)):
            offset = rng.randrange(len(data) + 1)
            noise = [rng.randbytes(2), b"", b'"', b"<", b"\n", clean[offset // 2 : offset]]
            data[offset : offset + rng.choice([0, 1, 9, len(data)])] = rng.choice(noise)
        results = read_bytes(tmp_path, bytes(data))
        assert results, data
        for document in results:
            assert bool(document.error_status) == bool(document.message), data
            assert document.error_status != "internal_error", (document.message, data)


@pytest.mark.parametrize(
    "region",
    [
        "<TextEquiv><PlainText>un deux trois</PlainText></TextEquiv>",
        make_equiv("un&#x1b; deux\x02 trois"),
        f"<TextRegion>{make_equiv('u')}</TextRegion>{make_equiv('un deux trois')}",
        f"<TextLine>{make_equiv('deux trois')}</TextLine><TextLine/>{make_equiv('un deux trois')}",
        f"<TextLine>{make_equiv('un deux trois')}</TextLine>{make_equiv('unn deux trois')}",
        "<TextLine>"
        + "".join(f"<Word>{make_equiv(word)}</Word>" for word in ("un", "deux", "trois"))
        + f"{make_equiv('un')}</TextLine>",
    ],
)
def test_page_xml_is_read_at_its_complete_level(tmp_path, region):
    xml = f"<PcGts><Page><TextRegion>{region}</TextRegion></Page></PcGts>"
    assert summarize_documents(read_bytes(tmp_path, xml)) == ["un deux trois"]


@pytest.mark.parametrize(
    "word",
    [
        "<span class='alternatives'><ins class='alt'>le</ins><del class='alt'>lc</del></span>",
        "le\n<span class='ocrx_cinfo' id='lstm_choices_1'><span id='choice_1'>l</span></span>",
        "le\n<span class='ocr_symbol' id='symbol_1'><span id='timestep1'>l</span></span>",
        "\n<span class='ocrx_cinfo' title='x_conf 9'>l</span>\n<span class='ocrx_cinfo'>e</span>",
    ],
)
def test_hocr_gives_one_reading_of_each_word(tmp_path, word):
    page = f"<div class='ocr_page'><span class='ocrx_word'>{word}</span>mot</div>"
    assert summarize_documents(read_bytes(tmp_path, synthetic.build_html(page))) == ["le mot"]


@pytest.mark.parametrize(
    "body",
    [
        "<subst><del>ce</del><add>le</add></subst> mot<index><term>radio</term></index>",
        "<app><rdg>ce</rdg><lem>le</lem></app> <app><rdg>mot</rdg><rdg>mal</rdg></app>",
        "le <figure><binaryObject>QUJD</binaryObject></figure><metamark>x</metamark>mot",
    ],
)
def test_tei_gives_one_reading_of_each_word(tmp_path, body):
    assert summarize_documents(read_bytes(tmp_path, synthetic.build_tei(f"<p>{body}</p>"))) == [
        "le mot"
    ]


@pytest.mark.parametrize(("text", "expected"), [("", "un deux"), ("<text>trois</text>", "trois")])
def test_tei_source_doc_is_read_if_there_is_no_text(tmp_path, text, expected):
    surface = "<surface><zone><line>un</line><line>deux</line></zone></surface>"
    xml = f"<TEI><teiHeader/><sourceDoc>{surface}</sourceDoc>{text}</TEI>"
    assert summarize_documents(read_bytes(tmp_path, xml)) == [expected]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("<author>A (<date>1802</date>)</author><date>1861</date>", "1861"),
        ("<title>En <date>1789</date></title><date type='access'>2020</date>", "1870"),
        ("<date type='premiere' when='1858'/><date when='1861'/>", "1861"),
        ("<date>1858</date><imprint><date>1861</date></imprint>", "1861"),
        ("<date notBefore='1861' notAfter='1865'/>", "1861/1865"),
        ("<date from='1861-03' to='1865-04'>1861-65</date>", "1861-03/1865-04"),
        ("<date notAfter='1865'/>", "../1865"),
        ("<date when='1861' cert='low'/>", "1861~"),
    ],
)
def test_tei_date_is_that_of_publication(tmp_path, source, expected):
    events = "<event type='premiere' when='1858'/><event type='print' when='1870'/>"
    xml = (
        f"<TEI><teiHeader><sourceDesc><bibl>{source}</bibl></sourceDesc></teiHeader>"
        f"<standOff><listEvent>{events}</listEvent></standOff><text>un</text></TEI>"
    )
    assert read_bytes(tmp_path, xml)[0].catalogue_date == expected


def test_tesseract_quotes_are_text(tmp_path):
    assert summarize_documents(
        read_bytes(tmp_path, synthetic.build_tesseract_tsv('" un "\ndeux'))
    ) == ['" un " deux']


@pytest.mark.parametrize(("row", "status"), [("5\t1\t1", "truncated"), ("5\t1\t1\n", "damaged")])
def test_incomplete_tesseract_row_is_an_error(tmp_path, row, status):
    assert summarize_documents(read_bytes(tmp_path, synthetic.build_tesseract_tsv("un") + row)) == [
        status
    ]
