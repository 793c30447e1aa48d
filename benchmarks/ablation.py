"""Measure what each kind of evidence adds to the default model, and what it costs in time.

    python benchmarks/ablation.py [--retrain INPUT...]

A scorer is ablated by setting its scores to zero, with nothing refitted. The lexicon and the other
resources are priors that are merged into the word embeddings, so they cost no time, and ablating
one retrains those embeddings, which takes minutes. The loss is the negative log-probability of the
true year, averaged over the dev sets. Its variance is lower than that of the DEFT score.
"""

from dataclasses import dataclass, replace
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np
from common import (
    DEV_SETS,
    DEV_SPAN,
    MODEL_SPAN,
    create_parser,
    load_dev_set,
    print_table_header,
    print_table_row,
    time_call,
)
from threadpoolctl import threadpool_limits

from diachro_fast import Dater
from diachro_fast.evaluation import Metrics
from diachro_fast.model.base import Model, Scorer
from diachro_fast.model.batch import Batch, Scores
from diachro_fast.readers.corpus import DatedText, read_corpus
from diachro_fast.training.config import TrainingConfig
from diachro_fast.training.corpus import Corpus
from diachro_fast.training.embeddings import fit_embedding_scorer
from diachro_fast.training.eras import YearAxis, find_thin_eras
from diachro_fast.training.fused import MAIN_TABLE_SIZE, MIN_GROUP_COUNT, make_folds
from diachro_fast.training.priors import PRIOR_INPUTS
from diachro_fast.training.resources import load_tables

DESCRIPTIONS = {
    "grams": "character 5-grams",
    "words": "words and word pairs",
    "people": "full names",
    "dates": "printed dates",
    "lexicon": "the lexicon",
    "word_counts": "word counts",
    "priors": "surnames, offices and rising words",
}
ROUND_COUNT = 5
PAGES_PER_BATCH = 20


@dataclass
class ZeroScorer:
    """A scorer that contributes no evidence for any of `year_count` years."""

    year_count: int

    def score(self, batch: Batch) -> Scores:
        """Return zeros of shape (texts, years)."""
        return np.zeros((len(batch), self.year_count), np.float32)


def replace_scorer(model: Model, name: str, scorer: Scorer) -> Model:
    """Return a copy of `model` in which `scorer` has replaced the scorer `name`."""
    return replace(model, scorers=model.scorers | {name: scorer})


def print_ablation(name: str, model: Model, dev_sets: list[list[DatedText]], cost: str) -> None:
    """Print the row `name`: `model`'s DEFT score on each of `dev_sets`, its loss, and `cost`."""
    dater, scores, losses = Dater(model, DEV_SPAN), [], []
    for records in dev_sets:
        estimates = dater.date_many(record.text for record in records)
        years = [record.year for record in records]
        scores.append(f"{Metrics.from_estimates(estimates, years).deft_score:.3f}")
        probabilities = [
            estimate.distribution[year - DEV_SPAN[0]]
            for estimate, year in zip(estimates, years, strict=True)
            if estimate.year is not None
        ]
        losses.append(-np.log(probabilities).mean())
    print_table_row(name, *scores, f"{np.mean(losses):.3f}", cost)


def time_scorer(scorer: Scorer, pages: list[str]) -> float:
    """Return the seconds that `scorer` takes on `pages`, excluding the work that scorers share."""
    seconds = 0.0
    for texts in batched(pages, PAGES_PER_BATCH, strict=False):
        batch = Batch.from_texts(texts)
        _ = batch.novelty_ratios  # computes and caches the tokens too
        seconds += time_call(partial(scorer.score, batch))
    return seconds


def retrain_without_input(model: Model, config: TrainingConfig, omitted_input: str) -> Model:
    """Return `model` with its main word embeddings retrained without `omitted_input`."""
    config = replace(config, omitted_inputs=[omitted_input])
    axis = YearAxis.from_corpus(config.corpus, find_thin_eras(config.corpus, MIN_GROUP_COUNT))
    with threadpool_limits(1):
        scorer, _ = fit_embedding_scorer(
            config, make_folds(config), axis, "words", MAIN_TABLE_SIZE, config.on_progress
        )
    scorer.max_word_count = model.scorers["words"].max_word_count
    return replace(replace_scorer(model, "words", scorer), segment_scorer=scorer)


def load_training_config(model: Model, shared_directory: Path) -> TrainingConfig:
    """Return the inputs that `model` was trained on, including the tables that it omits."""
    corpus = Corpus.from_records(read_corpus([shared_directory / "corpus"]), MODEL_SPAN)
    tables = load_tables(shared_directory / "resources") | model.tables
    return TrainingConfig(corpus, tables, model.metadata["seed"])


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--retrain", nargs="*", choices=PRIOR_INPUTS, default=PRIOR_INPUTS)
    options = parser.parse_args()
    dater = Dater.load(options.model)
    model, dev_sets = dater.model, [load_dev_set(options.shared, name) for name in DEV_SETS]
    pages = [record.text for record in load_dev_set(options.shared, "press-pages")]
    total_seconds = min(time_call(partial(dater.date_many, pages)) for _ in range(ROUND_COUNT))
    time_fractions = {
        name: min(time_scorer(scorer, pages) for _ in range(ROUND_COUNT)) / total_seconds
        for name, scorer in model.scorers.items()
    }
    print_table_header("without", *DEV_SETS, "loss", "share of the time")
    print_ablation("nothing", model, dev_sets, "")
    for name, fraction in time_fractions.items():
        ablated = replace_scorer(model, name, ZeroScorer(len(model.years)))
        print_ablation(DESCRIPTIONS[name], ablated, dev_sets, f"{fraction:.0%}")
    print_ablation("printed dates", replace(model, date_model=None), dev_sets, "")
    if options.retrain:
        config = load_training_config(model, options.shared)
        for name in options.retrain:
            ablated = retrain_without_input(model, config, name)
            print_ablation(DESCRIPTIONS[name], ablated, dev_sets, "0%")


if __name__ == "__main__":
    main()
