from functools import partial

import pytest
import synthetic_files as synthetic
from pipeline_support import SMALL_CONFIG
from synthetic_files import TEXT, write_files


@pytest.fixture
def run_small(run_command):
    """`run_command` with tasks of a few files each."""
    return partial(run_command, config=SMALL_CONFIG)


@pytest.fixture
def dump(tmp_path):
    """A directory of 38 documents: files, a delivery, a table, an archive and an empty file."""
    texts = [TEXT[index:] for index in range(12)]
    text_files = {f"{index:02}.txt": text for index, text in enumerate(texts)}
    other_files = {
        "05/m.xml": synthetic.build_mets("1.xml", "2.xml"),
        "05/1.xml": synthetic.build_alto(TEXT),
        "05/1.jpg": synthetic.JPEG,
        "07.jsonl": synthetic.build_jsonl(*({"text": text} for text in texts)),
        "08.tar.gz": synthetic.build_tar(text_files, "gz"),
        "09.empty": b"",
    }
    return write_files(tmp_path / "dump", text_files | other_files)
