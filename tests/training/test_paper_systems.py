"""Training the systems of the paper, and the formulas of their combiners."""

import json

import numpy as np
import pytest
from sklearn.svm import LinearSVC

from diachro_fast import Dater
from diachro_fast.evaluation import Metrics
from diachro_fast.model.batch import Batch
from diachro_fast.model.paper import (
    MarkerKind,
    Markers,
    ProductCombiner,
    RegressionCombiner,
    SvmVectorizer,
    WeightedCombiner,
)
from diachro_fast.model.persistence import load_model, save_model
from diachro_fast.model.resources import Lexicon, LexiconEntry
from diachro_fast.readers.corpus import DatedText, read_corpus
from diachro_fast.training import train_model
from diachro_fast.training.config import TrainingConfig
from diachro_fast.training.corpus import Corpus
from diachro_fast.training.lexicon import derive_lexicon
from diachro_fast.training.paper import (
    CHRONOLOGICAL_SCORER_NAMES,
    SYSTEMS,
    SystemTrainer,
    fit_regression,
)
from diachro_fast.training.paper_scorers import (
    PORTION_LENGTH,
    fit_year_svms,
    load_lemma_index,
    sample_portions,
    vectorize_portions,
)
from diachro_fast.training.resources import load_tables


@pytest.fixture(scope="module")
def resource_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("resources")
    (directory / "people.tsv").write_text("name\tbirth\nJules Verne\t1828\n", "utf-8")
    return directory


@pytest.fixture(scope="module")
def tables(resource_directory):
    return load_tables(resource_directory)


@pytest.fixture(scope="module")
def vectorizer():
    births = {"jules verne": 1828, "henrik ibsen": 1828}
    markers = Markers.from_years(births, Lexicon.from_entries([LexiconEntry("rail", 1828, 0)]), {})
    return SvmVectorizer(load_lemma_index(), markers, list(map(int, MarkerKind)))


def write_corpus(path, records):
    lines = "".join(f"{record.text},{record.year}\n" for record in records)
    path.write_text(f"text,year\n{lines}", "utf-8")


def predict_years(dater, texts):
    return [estimate.year for estimate in dater.date_many(texts)]


@pytest.mark.parametrize("method", SYSTEMS)
def test_each_method_trains_and_predicts(
    run_command, make_records, resource_directory, tmp_path, method
):
    test_records = make_records(160, seed=2)
    write_corpus(tmp_path / "train.csv", make_records(320, seed=1))
    write_corpus(tmp_path / "test.csv", test_records)
    command_line = f"train train.csv --output model --method {method} --resources"
    result = run_command(command_line, resource_directory)
    assert result.returncode == 0 and "guesses" not in result.stderr
    metrics = json.loads(run_command("evaluate test.csv --model model --json").stdout)
    assert metrics["deft_score"] > 0.85 and metrics["coverage"] > 0.85
    assert metrics["median_range_width"] < 12

    dater = Dater.load(tmp_path / "model")
    texts = ["Jules Verne avoit des enfans", "a", *(record.text for record in test_records[:20])]
    for batched, text in zip(dater.date_many(["", *texts], threads=2)[1:], texts, strict=True):
        single = dater.date(text)
        assert (single.year, single.low, single.high) == (batched.year, batched.low, batched.high)
        assert single.confidence == batched.confidence


def test_cosine_accepts_terms_and_counts(run_command, make_records, resource_directory, tmp_path):
    write_corpus(tmp_path / "train.csv", make_records(80, seed=1))
    counts = "lemma\tyear\tcount\ncheval\t1825\t50\nmaison\t1850\t50\n"
    (tmp_path / "counts.tsv").write_text(counts, "utf-8")

    def run_training(options):
        command_line = f"train train.csv --output model --counts counts.tsv {options} --resources"
        return run_command(command_line, resource_directory)

    assert run_training("--method cosine --terms lemmas").returncode == 0
    assert predict_years(Dater.load(tmp_path / "model"), ["chevaux", "maisons"]) == [1825, 1850]
    assert "check --terms" in run_training("--method cosine --terms word-pairs").stderr
    assert run_training("--method cosine --terms grams").returncode == 2
    assert run_training("--method svm").returncode == 2


@pytest.mark.parametrize("method", SYSTEMS)
def test_two_texts_train_with_warning(tables, method):
    warnings = []
    records = [DatedText("le roi est mort", 1820), DatedText("la gare ouvre", 1850)]
    config = TrainingConfig(Corpus.from_records(records), tables, on_warning=warnings.append)
    assert predict_years(Dater(train_model(method, config)), ["le roi", "la gare"]) == [1820, 1850]
    assert any("too little text" in warning for warning in warnings)


def test_training_is_reproducible_from_stored_tables(make_records, tables, tmp_path):
    corpus, fingerprints = Corpus.from_records(make_records(80, seed=1)), []
    for thread_count in (1, 2):
        config = TrainingConfig(corpus, tables, thread_count=thread_count)
        save_model(train_model("paper-weighted", config), tmp_path / f"model-{thread_count}")
        model, fingerprint = load_model(tmp_path / f"model-{thread_count}")
        tables = model.tables
        fingerprints.append(fingerprint)
    assert fingerprints[0] == fingerprints[1]


def test_fold_lexicon_never_encodes_validation_labels(make_records, tables):
    # A neologism that only the validation set contains.
    corpus = Corpus.from_records([*make_records(100, seed=1), DatedText("wagon " * 500, 1860)])
    train = corpus.select_texts(corpus.years < 1860)

    def list_marker_phrases(lexicon, training_set, is_fold):
        trainer = SystemTrainer(
            SYSTEMS["svm"], TrainingConfig(corpus, tables | {"lexicon": lexicon})
        )
        svm = trainer.fit_scorers(training_set, is_fold=is_fold)["svm"]
        return svm.vectorizer.markers.phrases.list_phrases()

    external_lexicon = Lexicon.from_entries([LexiconEntry("wagon", 1830, 0)])
    assert "wagon" in list_marker_phrases(external_lexicon, train, is_fold=True)
    assert "wagon" in list_marker_phrases(derive_lexicon(corpus), corpus, is_fold=False)
    assert "wagon" not in list_marker_phrases(derive_lexicon(corpus), train, is_fold=True)


def test_margins_match_class_weighted_linear_svc(make_records, vectorizer):
    corpus = Corpus.from_records(make_records(200, seed=1))
    _, _, features = vectorize_portions(corpus, vectorizer)
    margins = fit_year_svms(corpus, vectorizer).compute_margins(corpus.batch)
    for label in (0, 17, 39):
        reference = LinearSVC(C=1, class_weight={1: 195 / 5}, random_state=0)
        expected = reference.fit(features, 1 * (corpus.labels == label)).decision_function(features)
        np.testing.assert_allclose(margins[:, label], expected, atol=0.06)


def test_marker_yields_binary_features_for_phrase_and_year(vectorizer):
    texts = ["Jules Verne, Jules Verne", "Henrik Ibsen", "rail", "rien"]
    terms, counts, offsets = vectorizer.extract_families(Batch.from_texts(texts))[-1]
    verne, ibsen, rail, unmarked = map(set, np.split(terms, offsets[1:-1]))
    assert list(map(len, (verne, ibsen, rail, unmarked))) == [2, 2, 2, 0]
    assert len(verne & ibsen) == 1 and not verne & rail and (counts == 1).all()


def test_capped_portion_sample_is_balanced_over_years():
    records = [DatedText("mot " * 50_000, 1820), DatedText("mot " * 500_000, 1850)]
    portions = sample_portions(Corpus.from_records(records), np.random.default_rng(0), max_count=40)
    assert len(portions) == 40 and portions.lengths.max() < PORTION_LENGTH + 10
    assert 10 < (portions.years == 1820).sum() < 30


def test_combiners_rank_years_by_formulas_of_section_6():
    rng = np.random.default_rng(0)
    scores = {name: rng.random((9, 30), np.float32) for name in ("births", "cosine", "svm")}
    births, cosine, svm = scores.values()
    regression = RegressionCombiner({"births": 0.7}, 0.1)
    for combiner, expected in [
        (ProductCombiner(), births * cosine * svm),
        (regression, (0.7 * births + 0.1) * cosine * svm),
        (WeightedCombiner(regression, 0.015), 0.015 * (0.7 * births + 0.1) + 0.985 * cosine * svm),
    ]:
        assert (combiner.combine_scores(scores, None).argsort() == expected.argsort()).all()


def test_product_preserves_order_of_years_with_zero_factor():
    scores = {"reforms": np.float32([[1, 0, 0, 0]]), "cosine": np.float32([[0.1, 0.2, 0.4, 0.3]])}
    assert ProductCombiner().combine_scores(scores, None).argsort().tolist() == [[1, 3, 2, 0]]


def test_regression_recovers_exact_coefficients():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 144, 50)
    scores = {name: np.ones((50, 144), np.float32) for name in CHRONOLOGICAL_SCORER_NAMES}
    scores["births"] = rng.random((50, 144), np.float32)
    scores["reforms"] = (1 - np.abs(np.arange(144) - labels[:, None]) / 143 - 0.2) / 0.8
    regression = fit_regression(scores, labels)
    parameters = [*regression.coefficients.values(), regression.intercept]
    assert parameters == pytest.approx([0, 0, 0, 0.8, 0.2], abs=1e-5)


@pytest.mark.parametrize(("word_count", "expected_score"), [(300, 0.291), (500, 0.334)])
def test_cosine_matches_reference_score_on_real_text(shared, tables, word_count, expected_score):
    train_records = read_corpus([shared / "eval" / f"small-train-{word_count}.parquet"])
    test_records = list(read_corpus([shared / "eval" / f"press-{word_count}.parquet"]))
    model = train_model("cosine", TrainingConfig(Corpus.from_records(train_records), tables))
    estimates = Dater(model).date_many(record.text for record in test_records)
    metrics = Metrics.from_estimates(estimates, [record.year for record in test_records])
    assert metrics.deft_score == pytest.approx(expected_score, abs=0.02) and metrics.coverage > 0.87
