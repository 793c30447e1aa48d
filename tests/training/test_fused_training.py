"""Training, storing and evaluating `fused`, on a synthetic corpus whose vocabulary drifts."""

import errno
import json
import shutil

import numpy as np
import pytest
from scipy.sparse import csr_matrix
from sklearn.svm import LinearSVC
from typer.testing import CliRunner

from diachro_fast import Dater, Estimate
from diachro_fast.cli import app
from diachro_fast.errors import CorpusError, ModelError
from diachro_fast.evaluation import Metrics
from diachro_fast.model.persistence import load_model, save_model
from diachro_fast.readers.corpus import DatedText
from diachro_fast.training.corpus import Corpus
from diachro_fast.training.embeddings import GatingNetwork
from diachro_fast.training.linear_svm import fit_one_vs_rest

WORDS = [
    "".join(letters) for letters in np.random.default_rng(0).choice([*"aeioulmnrst"], (600, 6))
]


def write_corpus(path, text_count, seed, years=range(1820, 1900)):
    """Write groups of two texts, in which some of the words depend on the year."""
    rng = np.random.default_rng(seed)
    with path.open("w", encoding="utf-8") as file:
        for group in range(text_count // 2):
            year = int(rng.choice(years))
            for _ in range(2):
                year_ids = rng.normal(150 + 3 * (year - 1800), 45, 12).clip(0, 599).astype(int)
                word_ids = rng.permutation([*year_ids, *rng.integers(100, size=50)])
                text = " ".join(WORDS[word_id] for word_id in word_ids)
                print(json.dumps({"text": text, "year": year, "group": f"g{group}"}), file=file)
    return path


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("trained")
    corpus_path = write_corpus(directory / "train.jsonl", 500, seed=0)
    arguments = ["train", str(corpus_path), "--output", str(directory / "model")]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0 and "too little" not in result.stderr
    return directory / "model"


def test_trained_model_is_accurate_and_calibrated(run_command, model_directory, tmp_path):
    arguments = (write_corpus(tmp_path / "test.jsonl", 600, seed=1), "--model", model_directory)
    metrics = json.loads(run_command("evaluate --json", *arguments).stdout)
    assert metrics["documents"] == metrics["dated"] == 600
    assert metrics["mean_error"] < 6 and 0.85 <= metrics["coverage"] <= 0.98
    assert [row["decade"] for row in metrics["by_decade"]] == list(range(1820, 1900, 10))
    report = run_command("evaluate", *arguments).stdout
    assert f"{metrics['deft_score']:.3f}" in report and "1890s" in report


def test_model_is_independent_of_thread_count(run_command, model_directory, tmp_path):
    run_command("train --output model --threads 1", model_directory.with_name("train.jsonl"))
    assert Dater.load(tmp_path / "model").fingerprint == Dater.load(model_directory).fingerprint


def test_tiny_corpus_trains_with_warning(run_command, tmp_path):
    path = write_corpus(tmp_path / "tiny.jsonl", 24, seed=0, years=[1700, 1825, 1895])
    result = run_command("train --output model --years 1800:1950", path)
    assert "too little text to calibrate" in result.stderr
    dater = Dater.load(tmp_path / "model")
    assert dater.years == range(1825, 1896)
    write_corpus(path, 20, seed=1, years=[1825, 1895])
    rows = list(map(json.loads, path.read_text("utf-8").splitlines()))
    estimates = dater.date_many(row["text"] for row in rows)
    errors = np.subtract([estimate.year for estimate in estimates], [row["year"] for row in rows])
    assert (np.abs(errors) <= 10).sum() >= 16


@pytest.mark.parametrize(
    ("options", "option_name"),
    [
        ("--method magic", "--method"),
        ("--terms words", "--terms"),
        ("--method svm --counts counts.tsv", "--counts"),
        ("--method cosine --counts counts.tsv --terms grams", "--terms"),
    ],
)
def test_invalid_option_is_rejected_before_corpus_is_read(run_command, options, option_name):
    result = run_command(f"train missing.csv --output model {options}")
    assert result.returncode == 2
    assert option_name in result.stderr and "missing.csv" not in result.stderr


@pytest.mark.parametrize("output", [".", "train.jsonl"])
def test_model_never_replaces_corpus(run_command, tmp_path, output):
    content = write_corpus(tmp_path / "train.jsonl", 4, seed=0).read_bytes()
    result = run_command("train train.jsonl --output", output)
    assert result.returncode == 2 and "not a model" in result.stderr
    assert (tmp_path / "train.jsonl").read_bytes() == content


def test_single_year_corpus_is_rejected():
    records = [DatedText("un", 1850), DatedText("deux", 1850), DatedText("...", 1860)]
    with pytest.raises(CorpusError, match="two different years"):
        Corpus.from_records(records)


def test_folds_never_split_group():
    records = (DatedText("mot", 1800 + index % 7, f"g{index % 11}") for index in range(100))
    folds = Corpus.from_records(records).split_folds(4)
    assert sum(len(validation) for _, validation in folds) == 100
    assert not any(set(train.groups) & set(validation.groups) for train, validation in folds)


def test_svm_weights_match_scikit_learn():
    rng = np.random.default_rng(0)
    features = rng.standard_normal((80, 5))
    masks = [features[:, column] + rng.standard_normal(80) > 0.5 for column in range(3)]
    solutions = fit_one_vs_rest(csr_matrix(features), masks, balance=0, tolerance=1e-4)
    for weights, is_positive in zip(solutions, masks, strict=True):
        reference = LinearSVC(tol=1e-6).fit(features, is_positive)
        assert weights == pytest.approx([*reference.coef_[0], *reference.intercept_], abs=1e-3)


def test_gating_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    network, inputs = GatingNetwork(68, 48, rng), rng.standard_normal((40, 68)).astype(np.float16)
    network.parameters[1] += 0.02 * rng.standard_normal(network.parameters[1].shape, np.float32)
    counts = csr_matrix(rng.random((5, 40), np.float32) / 20)
    basis, targets = rng.standard_normal((9, 30), np.float32), np.eye(9, dtype=np.float32)[:5]

    def compute_loss():
        logits = (counts @ network.compute_embeddings(inputs)[:, :30] @ basis.T).astype(float)
        return (np.log(np.exp(logits).sum(axis=1)) - (logits * targets).sum(axis=1)).sum()

    feature_ids, log_priors = np.arange(40, dtype=np.uint32), np.zeros_like(targets)
    gradients = network.compute_gradients(inputs, feature_ids, counts, basis, log_priors, targets)
    for parameter, gradient in zip(network.parameters, gradients, strict=True):
        initial_loss, norm = compute_loss(), np.linalg.norm(gradient)
        parameter += 1e-3 * gradient / norm
        assert compute_loss() - initial_loss == pytest.approx(1e-3 * norm, rel=0.05)


def test_declined_text_scores_zero():
    def make_estimate(year):
        low, high = (year - 2, year + 2) if year else (None, None)
        return Estimate("ok", year, low, high, 0.5, 99, None, range(0), np.zeros(0))

    metrics = Metrics.from_estimates(list(map(make_estimate, [1850, 1860, None])), [1850] * 3)
    assert metrics.deft_score == pytest.approx((1 + np.exp(-np.pi)) / 3)
    assert (metrics.mean_error, metrics.exact_year, metrics.coverage) == (5, 1 / 3, 0.5)


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:200])


def edit_manifest(directory, old, new):
    path = directory / "manifest.json"
    path.write_bytes(path.read_bytes().replace(old, new))


@pytest.mark.parametrize(
    ("corrupt_model", "expected_message"),
    [
        (lambda directory: truncate_file(directory / "manifest.json"), "damaged"),
        (lambda directory: truncate_file(directory / "scorers.words.table.rows.npy"), "damaged"),
        (lambda directory: (directory / "calibration.mixture.npy").unlink(), "damaged"),
        (lambda directory: edit_manifest(directory, b'"Fusion"', b'"os.system"'), "damaged"),
        (lambda directory: edit_manifest(directory, b'version": 2', b'version": 99'), "newer"),
        (shutil.rmtree, "no model"),
    ],
)
def test_damaged_or_newer_model_is_rejected(
    model_directory, tmp_path, corrupt_model, expected_message
):
    corrupt_model(shutil.copytree(model_directory, tmp_path / "model"))
    with pytest.raises(ModelError, match=expected_message):
        Dater.load(tmp_path / "model")


def test_failed_save_preserves_existing_files(model_directory, tmp_path):
    model, fingerprint = load_model(model_directory)
    (tmp_path / "thesis.txt").write_text("years of work", "utf-8")
    with pytest.raises(ModelError, match="not a model"):
        save_model(model, tmp_path)

    def raise_disk_full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    save_model(model, tmp_path / "model")
    with pytest.raises(ModelError, match="No space"):
        save_model(model, tmp_path / "model", save_array=raise_disk_full)
    assert load_model(tmp_path / "model")[1] == fingerprint
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "thesis.txt"]
