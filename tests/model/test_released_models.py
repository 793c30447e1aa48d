"""Models that a release wrote must open, whole, and give that release's estimates."""

import json
import re
import zipfile
from pathlib import Path

import pytest

from diachro_fast import Dater
from diachro_fast.model import persistence

FORMAT_1 = Path(__file__).parents[1] / "released_models" / "format_1"
TEXTS = json.loads((FORMAT_1 / "texts.json").read_bytes())
EXPECTED_ESTIMATES = json.loads((FORMAT_1 / "estimates.json").read_bytes())


@pytest.fixture(params=EXPECTED_ESTIMATES)
def model_directory(request, tmp_path):
    with zipfile.ZipFile(FORMAT_1 / f"{request.param}.zip") as archive:
        archive.extractall(tmp_path / request.param)
    return tmp_path / request.param


def test_released_model_gives_released_estimates(model_directory):
    estimates = Dater.load(model_directory).date_many(TEXTS)
    for estimate, expected in zip(estimates, EXPECTED_ESTIMATES[model_directory.name], strict=True):
        for name in ("status", "year", "low", "high", "words", "message"):
            assert getattr(estimate, name) == expected[name]
        assert estimate.confidence == pytest.approx(expected["confidence"], abs=1e-4)
        assert estimate.distribution == pytest.approx(expected["distribution"], abs=1e-4)


def test_released_model_is_saved_again_without_loss(model_directory, tmp_path):
    dater = Dater.load(model_directory)
    persistence.save_model(dater.model, tmp_path / "copy")
    assert Dater.load(tmp_path / "copy").fingerprint == dater.fingerprint


def test_released_models_cover_every_stored_class():
    stored_names = set()
    for path in FORMAT_1.glob("*.zip"):
        manifest = zipfile.Path(path, "manifest.json").read_text("utf-8")
        stored_names.update(re.findall(r'"\$part": "(\w+)"', manifest))
    assert stored_names == set(persistence.SCHEMA)
