"""Synthetic files in every format, and helpers that read them."""

import csv
import io
import json
import tarfile
import zipfile
import zlib
from pathlib import Path
from xml.sax.saxutils import escape, quoteattr

import pyarrow as pa
import pyarrow.parquet as pq

from diachro_fast.preprocessing import prepare_text
from diachro_fast.readers.dispatch import read_paths
from diachro_fast.readers.document import Document, ReadOptions
from diachro_fast.readers.text import dehyphenate

ROOT = Path(__file__).resolve().parents[2]
TEXT = (ROOT / "examples" / "synthetic-gazette.txt").read_text(encoding="utf-8").strip()
METADATA_YEAR = "1999"
"""Occurs in the metadata of every format, and in no text."""
JPEG = b"\xff\xd8\xff\xe0\0\x10JFIF" + bytes(range(256))
GALLICA_HEADER = [
    "Rappel de votre demande:",
    f"Titre : Gazette de {METADATA_YEAR}",
    f"Date d'édition : {METADATA_YEAR}",
    "Identifiant : ark:/12148/bpt6k12345x",
    "Le taux de reconnaissance estimé pour ce document est de 94%.",
]


def format_each(text, format_part, split=str.splitlines):
    return "".join(format_part(part) for part in split(text) if part)


def build_alto(text, namespace="http://www.loc.gov/standards/alto/ns-v3#"):
    def format_line(line):
        strings = format_each(
            line, lambda word: f"<String CONTENT={quoteattr(word)}/><SP/>", str.split
        )
        return f"<TextLine>{strings}</TextLine>\n"

    return (
        f'<?xml version="1.0" encoding="ISO-8859-1"?>\n<alto xmlns="{namespace}"><Description>'
        f"<fileName>{METADATA_YEAR}.tif</fileName></Description><Layout><Page>"
        f"<TextBlock>{format_each(text, format_line)}</TextBlock></Page></Layout></alto>"
    )


def build_abbyy(text):
    def format_line(line):
        characters = format_each(
            line, lambda c: f"<charParams l='1'>{escape(c)}</charParams>\n", list
        )
        return f"<line><formatting>{characters}</formatting></line>"

    lines = format_each(text, format_line)
    return f"<document><page><block blockType='Text'>{lines}</block></page></document>"


def build_djvu_xml(text):
    def format_line(line):
        words = format_each(line, lambda word: f"<WORD>{escape(word)}</WORD>", str.split)
        return f"<LINE>{words}</LINE>"

    pages = (
        f"<OBJECT data='{METADATA_YEAR}.djvu'>"
        f"<HIDDENTEXT>{format_each(page, format_line)}</HIDDENTEXT></OBJECT>"
        for page in text.split("\f")
    )
    return f"<!DOCTYPE DjVuXML>\n<DjVuXML><BODY>{''.join(pages)}</BODY></DjVuXML>"


def build_tesseract_tsv(text):
    rows = [("level", "page_num", "block_num", "par_num", "line_num", "conf", "text")]
    for page_number, page in enumerate(text.split("\f"), 1):
        for line_number, line in enumerate(page.splitlines(), 1):
            rows.append((4, page_number, 1, 1, line_number, -1, ""))
            rows += [(5, page_number, 1, 1, line_number, 95, word) for word in line.split()]
    return "".join("\t".join(map(str, row)) + "\n" for row in rows)


def build_page_xml(text):
    def format_equiv(content):
        return f"<TextEquiv><Unicode>{escape(content)}</Unicode></TextEquiv>"

    lines = format_each(text, lambda line: f"<TextLine>{format_equiv(line)}</TextLine>")
    return (
        f"<PcGts xmlns='urn:page'><Metadata><Created>{METADATA_YEAR}</Created></Metadata>"
        f"<Page><TextRegion id='r'>{lines}{format_equiv(text)}</TextRegion></Page></PcGts>"
    )


def build_html(body, title=f"Gazette de {METADATA_YEAR}"):
    return (
        f"<!DOCTYPE html><html><head><title>{title}</title>"
        f"<meta name=DC.date content={METADATA_YEAR}>"
        f"<script>var year = {METADATA_YEAR}</script></head><body>{body}</body></html>"
    )


def build_paragraphs(text):
    return format_each(text, lambda line: f"<p>{escape(line)}</p>")


def build_hocr(text):
    def format_line(line):
        spans = format_each(
            line, lambda w: f"<span class='ocrx_word'>{escape(w)}</span>", str.split
        )
        return f"<span class='ocr_line'>{spans}</span>"

    return build_html(f"<div class='ocr_page'>{format_each(text, format_line)}</div>")


def build_tei(body):
    return (
        "<TEI xmlns='http://www.tei-c.org/ns/1.0'><teiHeader><publicationStmt><date>2020</date>"
        f"</publicationStmt><sourceDesc><bibl><date>{METADATA_YEAR}</date></bibl></sourceDesc>"
        f"</teiHeader><text><body>{body}</body></text></TEI>"
    )


def build_deft(*texts):
    portions = (
        f"<portion id='{number}'><meta><journal>Gazette</journal>"
        f"<date annee='{METADATA_YEAR}'/></meta><texte>{escape(text)}</texte></portion>"
        for number, text in enumerate(texts, 1)
    )
    return f"<corpus>{''.join(portions)}</corpus>"


def build_jsonl(*records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def build_delimited(rows, delimiter=","):
    lines = io.StringIO()
    csv.writer(lines, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return lines.getvalue()


def build_parquet(columns, **options):
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file, **options)
    return file.getvalue()


def build_pdf(*pages, stream=None):
    font = "<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>>>>>"
    kids = " ".join(f"{3 + 2 * number} 0 R" for number in range(len(pages)))
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        f"<</Type/Pages/Count {len(pages)}/Kids[{kids}]>>".encode(),
    ]
    for text in pages:
        lines = format_each(text, lambda line: f"<{line.encode('cp1252').hex()}> Tj T* ")
        data = stream or zlib.compress(f"BT /F 9 Tf 12 TL 20 800 Td {lines} ET".encode())
        objects += [
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 840]/Resources{font}"
            f"/Contents {len(objects) + 2} 0 R>>".encode(),
            b"<</Filter/FlateDecode/Length %d>>\nstream\n%s\nendstream" % (len(data), data),
        ]
    body = b"".join(b"%d 0 obj\n%s\nendobj\n" % item for item in enumerate(objects, 1))
    return b"%PDF-1.4\n" + body + b"trailer\n<</Root 1 0 R>>\n%%EOF\n"


def build_mets(*pages, order=None, kind="PHYSICAL"):
    """Return a METS manifest. Each of `pages` is a file reference, or a list of them."""
    files, divisions = [], []
    for number, page in enumerate(pages):
        pointers = ""
        for href in [page] if isinstance(page, str) else page:
            pointers += f"<fptr FILEID='f{len(files)}'/>"
            files.append(f"<file ID='f{len(files)}'><FLocat x:href={quoteattr(href)}/></file>")
        divisions.append(f"<div ORDER='{order[number] if order else number + 1}'>{pointers}</div>")
    return (
        "<mets xmlns='http://www.loc.gov/METS/' xmlns:x='http://www.w3.org/1999/xlink'>"
        f"<metsHdr CREATEDATE='2013-07-02'/><dmdSec><dateIssued>{METADATA_YEAR}</dateIssued>"
        "<relation>ark:/12148/cb34429265b</relation><id>ark:/12148/bpt6k12345x</id></dmdSec>"
        f"<fileSec><fileGrp>{''.join(files)}</fileGrp></fileSec>"
        f"<structMap TYPE='{kind}'><div>{''.join(divisions)}</div></structMap></mets>"
    )


def to_bytes(data):
    return data.encode() if isinstance(data, str) else data


def build_zip(files, compression=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return file.getvalue()


def build_tar(files, compression=""):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=f"w:{compression}") as archive:
        for name, data in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(to_bytes(data))
            archive.addfile(info, io.BytesIO(to_bytes(data)))
    return file.getvalue()


TEXT_FORMATS = {
    "plain": str,
    "gallica": lambda text: "\n\n".join([*GALLICA_HEADER, "-" * 10, text]),
    "textebrut": lambda text: build_html(
        build_paragraphs("\n".join(GALLICA_HEADER)) + "<hr>" + build_paragraphs(text)
    ),
    "alto": build_alto,
    "abbyy": build_abbyy,
    "page": build_page_xml,
    "djvu": build_djvu_xml,
    "tesseract": build_tesseract_tsv,
    "hocr": build_hocr,
    "html": lambda text: build_html(build_paragraphs(text)),
    "tei": lambda text: build_tei(build_paragraphs(text)),
    "deft": build_deft,
    "jsonl": lambda text: build_jsonl({"text": text, "year": METADATA_YEAR}),
    "json": lambda text: json.dumps(
        [{"text": text, "date": METADATA_YEAR}], indent=1, ensure_ascii=False
    ),
    "csv": lambda text: build_delimited([("id", "text", "year"), ("a", text, METADATA_YEAR)]),
    "tsv": lambda text: build_delimited([("id", "text", "year"), ("a", text, METADATA_YEAR)], "\t"),
}
FORMATS = {
    **TEXT_FORMATS,
    "parquet": lambda text: build_parquet({"complete_text": [text], "date": [METADATA_YEAR]}),
    "pdf": build_pdf,
    "zip": lambda text: build_zip({"page": build_alto(text)}),
    "tar": lambda text: build_tar({"page": text}),
}


def write_files(directory, files):
    for name, data in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(to_bytes(data))
    return directory


def read_all(*paths, **options):
    return list(read_paths([str(path) for path in paths], ReadOptions(**options)))


def read_documents(*paths, **options):
    return [item for item in read_all(*paths, **options) if isinstance(item, Document)]


def read_bytes(directory, data, name="file", **options):
    return read_documents(write_files(directory, {name: data}) / name, **options)


def get_words(document):
    assert document.error_status is None, document.message
    return dehyphenate(prepare_text(document.text)).split()


def summarize_documents(documents):
    """Return each document's text on one line, or its error status."""
    return [document.error_status or " ".join(get_words(document)) for document in documents]
