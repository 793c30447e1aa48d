"""PDF covers, and the isolation of PDFium in a subprocess."""

import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest
import synthetic_files as synthetic
from synthetic_files import TEXT, get_words, read_bytes, summarize_documents

from diachro_fast.readers.limits import MB, Limits


@pytest.fixture(scope="module")
def bomb():
    return synthetic.build_pdf("x", stream=zlib.compress(b" " * 200 * MB, 1))


def test_gallica_cover_is_removed_and_gives_the_date(tmp_path):
    notice = "Gazette. 1930-07.\n1/ Les contenus accessibles sur le site Gallica sont libres"
    data = synthetic.build_pdf("Source gallica.bnf.fr / BnF\nGazette", notice, TEXT)
    [document] = read_bytes(tmp_path, data)
    assert (get_words(document), document.catalogue_date) == (TEXT.split(), "1930-07")


def test_hathitrust_cover_is_removed(tmp_path):
    cover = "Essai.\nParis, 1999.\nFind this Book Online: https://hdl.handle.net/2027/exa.1"
    assert summarize_documents(read_bytes(tmp_path, synthetic.build_pdf(cover, "un"))) == ["un"]


def test_text_layer_of_stamps_alone_is_image_only(tmp_path):
    assert summarize_documents(
        read_bytes(tmp_path, synthetic.build_pdf("Digitized by Google"))
    ) == ["image_only"]


def test_invalid_pdf_is_damaged(tmp_path):
    assert summarize_documents(read_bytes(tmp_path, b"%PDF-1.4\nnothing\n%%EOF\n")) == ["damaged"]


@pytest.mark.parametrize(
    "limits",
    [
        pytest.param(Limits(max_pdf_seconds=0, max_pdf_memory_bytes=2000 * MB), id="time"),
        pytest.param(
            Limits(max_pdf_memory_bytes=30 * MB),
            id="memory",
            marks=pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces it"),
        ),
    ],
)
def test_exceeding_a_limit_fails_only_that_pdf(tmp_path, bomb, limits):
    assert summarize_documents(read_bytes(tmp_path, bomb, limits=limits)) == ["too_large"]
    assert summarize_documents(read_bytes(tmp_path, synthetic.build_pdf("un"))) == ["un"]


def test_threads_read_pdfs_concurrently(tmp_path):
    texts = [f"page {number}" for number in range(12)]
    with ThreadPoolExecutor(2) as executor:
        results = executor.map(
            lambda text: read_bytes(tmp_path, synthetic.build_pdf(text), text), texts
        )
        assert [document.text for [document] in results] == texts


def test_pdf_is_read_without_fork_or_resource(tmp_path):
    # The subprocess inherits sys.path, and so runs this sitecustomize too.
    customization = "import os, sys\nsys.modules['resource'] = None\nvars(os).pop('fork', None)\n"
    synthetic.write_files(
        tmp_path, {"site/sitecustomize.py": customization, "a.pdf": synthetic.build_pdf("un")}
    )
    program = (
        "import sys; sys.path.insert(0, 'site'); exec(open('site/sitecustomize.py').read())\n"
        "from diachro_fast.readers.dispatch import read_paths\n"
        "from diachro_fast.readers.document import ReadOptions\n"
        "print(*(document.text for document in read_paths(['a.pdf'], ReadOptions())))"
    )
    process = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True
    )
    assert (process.stdout, process.stderr) == ("un\n", "")
