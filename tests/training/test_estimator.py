"""`YearEstimator`, alone and within scikit-learn's tools."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GroupKFold, cross_val_predict, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from synthetic_files import TEXT

from diachro_fast import Dater
from diachro_fast.evaluation import Metrics
from diachro_fast.sklearn import YearEstimator

pytestmark = pytest.mark.filterwarnings("ignore:.*too little text")


@pytest.fixture(scope="module")
def corpus():
    """A synthetic corpus whose vocabulary drifts, and in which most years have a single text."""
    rng = np.random.default_rng(0)
    words = np.array(["".join(letters) for letters in rng.choice([*"aeioulmnrst"], (400, 6))])
    years = rng.integers(1820, 1900, 90)
    word_ids = rng.normal(60 + 3 * (years[:, None] - 1820), 15, (90, 60)).astype(int)
    texts = [" ".join(row) for row in words[word_ids]]
    return pd.DataFrame({"text": texts, "year": years, "issue": np.arange(90) // 5})


@pytest.fixture(scope="module")
def embedded_estimator():
    return YearEstimator.load()


def test_estimator_works_in_cross_validated_pipeline(corpus):
    text_selector = make_column_transformer(("passthrough", ["text"]))
    pipeline = make_pipeline(text_selector, YearEstimator("cosine", terms="words"))
    assert cross_val_score(pipeline, corpus, corpus.year, cv=3, error_score="raise").min() > 0.6


def test_groups_are_routed_to_fit(corpus):
    with config_context(enable_metadata_routing=True):
        estimator = YearEstimator(n_jobs=-1).set_fit_request(groups=True)
        options = {"cv": GroupKFold(2), "params": {"groups": corpus.issue}}
        results = cross_validate(
            estimator, corpus.text, corpus.year, return_estimator=True, **options
        )
    summaries = [fitted.dater_.model.metadata["corpus"] for fitted in results["estimator"]]
    assert [summary["groups"] for summary in summaries] == [9, 9]
    assert results["test_score"].min() > 0.4


def test_fitted_estimator_supports_clone_pickle_and_save(corpus, tmp_path):
    with pytest.warns(UserWarning, match="too little text"):
        fitted = YearEstimator(years=(1830, 1890)).fit(corpus.text, corpus.year, corpus.issue)
    assert 1830 <= fitted.classes_[0] < fitted.classes_[-1] <= 1890
    fitted.save(tmp_path / "model")
    for copy in (pickle.loads(pickle.dumps(fitted)), YearEstimator.load(tmp_path / "model")):
        assert np.array_equal(copy.predict_proba(corpus.text), fitted.predict_proba(corpus.text))
    with pytest.raises(NotFittedError):
        clone(fitted).predict(corpus.text)


@pytest.mark.parametrize(
    "make_container",
    [list, iter, pd.Series, pd.DataFrame, lambda texts: pd.array(texts, "string"), np.array],
)
def test_predictions_match_dater_for_any_container(embedded_estimator, make_container):
    texts, true_years = [TEXT, None, TEXT[:900]], [1860, 1860, 1875]
    estimates = Dater.load().date_many([text or "" for text in texts])
    expected_years = [estimate.year or np.nan for estimate in estimates]
    years = embedded_estimator.predict(make_container(texts))
    assert np.array_equal(years, expected_years, equal_nan=True)
    score = embedded_estimator.score(make_container(texts), true_years)
    assert score == pytest.approx(Metrics.from_estimates(estimates, true_years).deft_score)
    probabilities = embedded_estimator.predict_proba(make_container(texts))
    assert np.allclose(probabilities.sum(axis=1), 1) and np.ptp(probabilities[1]) == 0
    assert np.allclose(probabilities[0], estimates[0].distribution, atol=1e-5)


def test_declined_year_affects_predict_but_not_score():
    estimator = YearEstimator.load().set_params(declined_year=1870)
    assert (estimator.predict([""]).tolist(), estimator.score([""], [1870])) == ([1870], 0)
    true_years = [1870, estimator.predict([TEXT])[0]]
    assert estimator.score(["", TEXT], true_years, sample_weight=[1, 3]) == 0.75


def test_invalid_input_raises_descriptive_error(corpus):
    texts, years = corpus.text, corpus.year
    for expected_message, options, arguments in [
        ("one column", {}, (corpus, years)),
        ("raw texts", {}, (years, years)),
        ("a list", {}, ("un texte", years)),
        ("inconsistent", {}, (texts, years[:5])),
        ("whole years", {}, (texts, years + 0.5)),
        ("method must .* not 'magic'", {"method": "magic"}, (texts, years)),
        ("terms must .* not 'lines'", {"method": "cosine", "terms": "lines"}, (texts, years)),
        ("has none", {"terms": "words"}, (texts, years)),
    ]:
        with pytest.raises(ValueError, match=expected_message):
            YearEstimator(**options).fit(*arguments)
    with pytest.raises(ValueError, match="renumbers"):
        cross_val_predict(YearEstimator(), texts, years, method="predict_proba")


def test_cli_and_training_import_no_optional_dependency():
    code = "import sys, diachro_fast.cli, diachro_fast.training; print(*sys.modules)"
    module_names = subprocess.check_output([sys.executable, "-c", code], encoding="utf-8").split()
    assert not {"sklearn", "distributed"} & set(module_names)
