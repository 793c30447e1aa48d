"""Time each reader against a common library for its format, on one core.

    python benchmarks/readers.py [SHARED]

Markup and PDF are the real samples in SHARED/formats. Tables and archives are generated from the
pages in SHARED/eval. A peer only extracts the strings: it detects no format or encoding, joins no
hyphenated word and enforces no limit.
"""

import argparse
import bz2
import csv
import json
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import lxml.html
import pyarrow.parquet as pq
import pypdfium2
from common import (
    DEFAULT_SHARED_DIRECTORY,
    get_dev_set_path,
    print_table_header,
    print_table_row,
    time_call,
)
from lxml import etree
from peer import read_alto_with_lxml

from diachro_fast.readers.dispatch import read_paths
from diachro_fast.readers.document import Document, ReadOptions

ROUND_COUNT = 7
Reader = Callable[[Path], object]


class Case(NamedTuple):
    """The files of one format, and the peer that reads them."""

    format_name: str
    paths: list[Path]
    peer_name: str
    peer: Reader


def _read_with_product(path: Path) -> None:
    for item in read_paths([str(path)], ReadOptions()):
        if isinstance(item, Document) and item.error_status:
            raise SystemExit(f"{item.path}: {item.message}")


def _read_xml_elements(tag: str, path: Path) -> list[str]:
    return ["".join(element.itertext()) for element in etree.parse(path).iter(f"{{*}}{tag}")]


def _read_html(path: Path) -> str:
    return lxml.html.parse(path).getroot().text_content()


def _read_pdf(path: Path) -> list[str]:
    return [page.get_textpage().get_text_range() for page in pypdfium2.PdfDocument(path)]


def _read_jsonl(path: Path) -> list[str]:
    with path.open(encoding="utf-8") as file:
        return [json.loads(line)["text"] for line in file]


def _read_csv(path: Path) -> list[str]:
    csv.field_size_limit(sys.maxsize)
    with path.open(encoding="utf-8", newline="") as file:
        return [row["text"] for row in csv.DictReader(file)]


def _read_parquet(path: Path) -> list[str]:
    return pq.read_table(path, columns=["text"], use_threads=False)["text"].to_pylist()


def _read_zip(path: Path) -> list[str]:
    with zipfile.ZipFile(path) as archive:
        return [archive.read(name).decode() for name in archive.namelist()]


def _read_tar(path: Path) -> list[str]:
    with tarfile.open(path, "r|gz") as archive:
        return [archive.extractfile(member).read().decode() for member in archive]


def prepare_cases(shared_directory: Path, directory: Path) -> list[Case]:
    """Write the generated inputs to `directory`, and return every case."""

    def find_samples(*patterns: str) -> list[Path]:
        formats_directory = shared_directory / "formats"
        return [path for pattern in patterns for path in sorted(formats_directory.glob(pattern))]

    parquet_path = get_dev_set_path(shared_directory, "press-pages")
    texts = _read_parquet(parquet_path)
    text_paths = [directory / f"{index}.txt" for index in range(len(texts))]
    jsonl_path, csv_path, zip_path, tar_path, abbyy_path = (
        directory / f"input.{suffix}" for suffix in ("jsonl", "csv", "zip", "tar.gz", "xml")
    )
    with (
        jsonl_path.open("w", encoding="utf-8") as jsonl_file,
        csv_path.open("w", encoding="utf-8", newline="") as csv_file,
        zipfile.ZipFile(zip_path, "w", zipfile.ZIP_DEFLATED) as zip_archive,
        tarfile.open(tar_path, "w:gz") as tar_archive,
    ):
        csv.writer(csv_file).writerows([("id", "text"), *enumerate(texts)])
        for path, text in zip(text_paths, texts, strict=True):
            path.write_text(text, encoding="utf-8")
            print(json.dumps({"text": text}, ensure_ascii=False), file=jsonl_file)
            zip_archive.write(path, path.name)
            tar_archive.add(path, path.name)
    abbyy_path.write_bytes(bz2.decompress(find_samples("abbyy/*")[0].read_bytes()))
    alto_paths = find_samples("mets_bnf/*/ocr/*", "mets_europeana_olr/*/ALTO/*")
    return [
        Case("text", text_paths, "read_text", partial(Path.read_text, encoding="utf-8")),
        Case("ALTO", alto_paths, "lxml", read_alto_with_lxml),
        Case("ABBYY", [abbyy_path], "lxml", partial(_read_xml_elements, "line")),
        Case("PAGE", find_samples("page/*"), "lxml", partial(_read_xml_elements, "Unicode")),
        Case("TEI", find_samples("tei/*"), "lxml", partial(_read_xml_elements, "text")),
        Case("hOCR", find_samples("hocr/*"), "lxml", _read_html),
        Case("PDF", find_samples("pdf/gallica*"), "pypdfium2", _read_pdf),
        Case("JSONL", [jsonl_path], "json", _read_jsonl),
        Case("CSV", [csv_path], "csv", _read_csv),
        Case("Parquet", [parquet_path], "pyarrow", _read_parquet),
        Case("zip", [zip_path], "zipfile", _read_zip),
        Case("tar.gz", [tar_path], "tarfile", _read_tar),
    ]


def measure_speeds(case: Case) -> list[float]:
    """Return the best speeds on `case`, in MB/s, of diachro-fast and the peer."""

    def read_files(reader: Reader) -> None:
        for path in case.paths:
            reader(path)

    functions = [partial(read_files, reader) for reader in (_read_with_product, case.peer)]
    rounds = [list(map(time_call, functions)) for _ in range(ROUND_COUNT)]
    megabytes = sum(path.stat().st_size for path in case.paths) / 1e6
    return [megabytes / min(seconds) for seconds in zip(*rounds, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", nargs="?", type=Path, default=DEFAULT_SHARED_DIRECTORY)
    shared_directory = parser.parse_args().shared
    if not (shared_directory / "formats").is_dir():
        raise SystemExit(f"no samples in {shared_directory}")
    print(f"MB of file a second, best of {ROUND_COUNT}")
    print_table_header("format", "diachro-fast", "peer", "its speed", "ratio")
    with tempfile.TemporaryDirectory() as directory:
        for case in prepare_cases(shared_directory, Path(directory)):
            speed, peer_speed = measure_speeds(case)
            cells = (f"{speed:,.0f}", case.peer_name, f"{peer_speed:,.0f}")
            print_table_row(case.format_name, *cells, f"{speed / peer_speed:.2f}")


if __name__ == "__main__":
    main()
