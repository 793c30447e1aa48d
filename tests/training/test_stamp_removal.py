"""A corpus with digitizers' stamps trains the same model as the clean corpus."""

import json

import pytest

from diachro_fast.model.persistence import read_fingerprint
from diachro_fast.readers.corpus import DatedText
from diachro_fast.sklearn import YearEstimator
from diachro_fast.training.corpus import Corpus

STAMPS = [
    "Digitized by Google",
    "Digitized by the Internet Archive in 2010 with funding from University of Ottawa",
    "Source gallica.bnf.fr / Bibliothèque nationale de France",
    "[OCR skipped on page(s) 3-4]",
]


@pytest.fixture(scope="module")
def corpora(make_records):
    clean = make_records(12, seed=1)
    stamped = [
        DatedText(f"{stamp}\n{record.text.replace(' ', f'\n{stamp}\n', 1)}\n{stamp}", record.year)
        for record, stamp in zip(clean, STAMPS * 3, strict=True)
    ]
    return {"clean": clean, "stamped": stamped}


@pytest.fixture
def resource_directory(tmp_path):
    (tmp_path / "people.tsv").write_text("name\tbirth\nJules Verne\t1828\n", "utf-8")
    return tmp_path


@pytest.mark.parametrize("method", ["fused", "cosine"])
def test_train_command_removes_stamps(run_command, corpora, resource_directory, tmp_path, method):
    for name, records in corpora.items():
        lines = (json.dumps({"text": record.text, "year": record.year}) for record in records)
        (tmp_path / f"{name}.jsonl").write_text("\n".join(lines), "utf-8")
        command_line = f"train {name}.jsonl --output {name} --method {method} --resources"
        assert run_command(command_line, resource_directory).returncode == 0
    assert read_fingerprint(tmp_path / "stamped") == read_fingerprint(tmp_path / "clean")


@pytest.mark.filterwarnings("ignore:.*too little text")
def test_estimator_removes_stamps(corpora, resource_directory, tmp_path):
    for name, records in corpora.items():
        texts, years = [record.text for record in records], [record.year for record in records]
        estimator = YearEstimator("cosine", resources=resource_directory)
        estimator.fit(texts, years).save(tmp_path / name)
    assert read_fingerprint(tmp_path / "stamped") == read_fingerprint(tmp_path / "clean")


def test_text_with_only_a_stamp_is_ignored(corpora):
    corpus = Corpus.from_records([DatedText(STAMPS[0], 1700), *corpora["clean"]])
    assert (len(corpus), corpus.span) == (12, range(1820, 1832))
