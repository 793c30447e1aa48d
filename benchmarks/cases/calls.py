"""The Python API, against the peers in the same process."""

from collections.abc import Callable, Mapping, Sized
from functools import partial

import numpy as np
from common import count_megabytes, evaluate_dater
from harness.context import PRODUCT_NAME, Context, require_dated_fraction
from harness.results import Result
from harness.timing import Series, make_call_runner, run_interleaved
from peer import PEERS, FastText, LinearSvc, tokenize_text

from diachro_fast import Dater
from diachro_fast.estimate import deft_score

EXPLAINED_TEXT_COUNT = 5


def measure_accuracy(context: Context) -> Result:
    """Measure each system's accuracy and speed on every test set, and its peak memory on one."""
    dataset, span = context.dataset, context.dataset.span
    svm = LinearSvc(dataset.training_set.ensure_peer_model(LinearSvc))
    result = Result(
        "accuracy and speed on held-out text",
        f"Estimates are restricted to {span[0]}-{span[1]}; a declined text scores 0. On one core: "
        "`date_many`, fastText's `predict` alone on tokenised text, and scikit-learn's LinearSVC "
        "with its tf-idf of words and bigrams.",
    )
    for name, records in dataset.test_sets.items():
        texts, metrics = dataset.get_test_texts(name), evaluate_dater(context.dater, records)
        mean_error = np.nan if metrics.mean_error is None else metrics.mean_error
        accuracies = {PRODUCT_NAME: (metrics.deft_score, mean_error)}
        for peer in (context.fasttext, svm):
            errors = np.abs(peer.date(texts, span) - [record.year for record in records])
            accuracies[peer.name] = (float(deft_score(errors).mean()), float(errors.mean()))
        functions = _make_batch_calls(context, texts) | {svm.name: partial(svm.date, texts, span)}
        for system, series in _time_calls(context.round_count, functions, len(texts)).items():
            (score, error), speeds = accuracies[system], count_megabytes(texts) / series.seconds
            result.add(f"{name}: {system}, DEFT score", "", score)
            result.add(f"{name}: {system}, mean error", "years", error)
            result.add(f"{name}: {system}, speed", "MB/s", speeds)
            speed = np.percentile(speeds, [0, 50, 100]).tolist()
            result.points.append({"set": name, "contender": system, "score": score, "speed": speed})
    texts = dataset.get_test_texts(dataset.portion_set_name)
    for system in (PRODUCT_NAME, *PEERS):
        name = f"{dataset.portion_set_name}: {system}, peak memory of a process"
        result.add(name, "MB", context.measure_peak_megabytes(system, texts))
    return result


def measure_calls(context: Context) -> Result:
    """Measure loading a model, dating in batches, dating one text per call, and explaining."""
    result = Result(
        "Python calls",
        "On one core, after a first call. fastText's time is its `predict` alone, on tokenised "
        "text: in batches against `date_many`, and one text per call against `date`.",
    )
    loaders = {
        "`Dater.load`": lambda: [Dater.load(context.model_path)],
        "fastText's `load_model`": lambda path=context.fasttext_path: [FastText(path)],
    }
    for name, series in _time_calls(context.round_count, loaders, 1).items():
        result.add(name, "ms", 1000 * series.seconds)
    for name in (context.dataset.portion_set_name, context.dataset.page_set_name):
        texts = context.dataset.get_test_texts(name)
        estimates = context.dater.date_many(texts)
        require_dated_fraction(sum(estimate.year is not None for estimate in estimates), len(texts))
        _add_batch_calls(result, context, name, texts)
        _add_single_calls(result, context, name, texts)
    return result


def _add_batch_calls(result: Result, context: Context, name: str, texts: list[str]) -> None:
    from diachro_fast.sklearn import YearEstimator

    estimator = YearEstimator.load(context.model_path, context.dataset.span)
    functions = _make_batch_calls(context, texts) | {"estimator": partial(estimator.predict, texts)}
    timings = _time_calls(context.short_round_count, functions, len(texts))
    labels = ("fastText, in batches", "`date_many`", "`YearEstimator.predict`")
    for label, series in zip(labels, timings.values(), strict=True):
        result.add(f"{name}: {label}", "MB/s", count_megabytes(texts) / series.seconds)
    speedup = timings[FastText.name].seconds / timings[PRODUCT_NAME].seconds
    result.add(f"{name}: `date_many`, speed over fastText", "times", speedup)


def _add_single_calls(result: Result, context: Context, name: str, texts: list[str]) -> None:
    dater, lines = context.dater, list(map(tokenize_text, texts))
    functions = {
        "fastText": lambda: list(map(context.fasttext.model.predict, lines)),
        "`date`": lambda: list(map(dater.date, texts)),
    }
    timings = _time_calls(context.short_round_count, functions, len(texts))
    for label, series in timings.items():
        result.add(f"{name}: {label}, one call", "ms", 1000 * series.seconds / len(texts))
    speedup = timings["fastText"].seconds / timings["`date`"].seconds
    result.add(f"{name}: `date`, speed over fastText", "times", speedup)

    sample = texts[:EXPLAINED_TEXT_COUNT]
    dater.explain(sample[0])
    functions = {"`explain`": lambda: list(map(dater.explain, sample))}
    (series,) = _time_calls(context.round_count, functions, len(sample)).values()
    result.add(f"{name}: `explain`, one call", "ms", 1000 * series.seconds / len(sample))


def _make_batch_calls(context: Context, texts: list[str]) -> dict[str, Callable[[], Sized]]:
    return {
        FastText.name: partial(context.fasttext.predict, list(map(tokenize_text, texts))),
        PRODUCT_NAME: partial(context.dater.date_many, texts),
    }


def _time_calls(
    round_count: int, functions: Mapping[str, Callable[[], Sized]], result_count: int
) -> dict[str, Series]:
    runners = {name: make_call_runner(call, result_count) for name, call in functions.items()}
    return run_interleaved(round_count, runners)
