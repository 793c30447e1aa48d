"""Reproduce the paper's tables 1 to 5 and figure 6 on the dev sets, beside its published results.

python benchmarks/paper.py [--shared DIR] [--figure FILE]
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from common import (
    DEV_SPAN,
    WORK_DIRECTORY,
    create_parser,
    evaluate_dater,
    load_dev_set,
    print_table_header,
    print_table_row,
)
from matplotlib.figure import Figure
from scipy.sparse import csr_matrix

from diachro_fast import Dater
from diachro_fast.evaluation import Metrics
from diachro_fast.model.base import Model, Scorer
from diachro_fast.model.paper import MarkerKind, ProductCombiner, SvmVectorizer
from diachro_fast.model.terms import TermKind
from diachro_fast.readers.corpus import read_corpus
from diachro_fast.training import train_model
from diachro_fast.training.calibration import make_default_calibration
from diachro_fast.training.config import TrainingConfig
from diachro_fast.training.corpus import Corpus
from diachro_fast.training.ngram_counts import YearlyCounts, count_terms_by_year
from diachro_fast.training.paper_scorers import (
    REFERENCE_COUNT_THRESHOLD,
    build_markers,
    fit_cosine,
    fit_year_svms,
    load_lemma_index,
)
from diachro_fast.training.resources import load_tables, read_word_counts
from diachro_fast.training.screening import prepare_tables

PublishedScores = Sequence[float]
"""The paper's DEFT scores: on its DEV set at 300 and 500 words, then on its evaluation set."""

WORD_COUNTS = (300, 500)
TEST_SETS = ("press-300", "press-500", "gallica-500")
LARGE_CORPUS_SPAN = (1780, 1955)
WORD_COUNT_PERIOD_YEARS = 5
CHAMBRE_SPAN = (1881, 1940)
TABLE_1: dict[TermKind, tuple[str, PublishedScores]] = {
    "lemmas": ("lemma 1-grams", (0.260, 0.299, 0.267, 0.321)),
    "lemma-pairs": ("lemma 2-grams", (0.209, 0.319, 0.263, 0.327)),
    "grams": ("character 5-grams", (0.287, 0.327, 0.311, 0.363)),
}
TABLE_2: dict[TermKind, tuple[str, PublishedScores]] = {
    "words": ("1-grams", (0.210, 0.221, 0.200, 0.216)),
    "word-pairs": ("2-grams", (0.238, 0.295, 0.241, 0.264)),
}
TABLE_3 = (
    ("words, lemmas and their 2-grams", (), 0.228),
    ("+ neologisms and archaisms", (MarkerKind.NEOLOGISM, MarkerKind.ARCHAISM), 0.234),
    ("+ spelling reforms", (MarkerKind.OLD_SPELLING,), 0.242),
    ("+ years of birth", (MarkerKind.BIRTH,), 0.243),
)
TABLE_4 = (0.243, 0.293, 0.272, 0.330)
TABLE_5 = {
    "paper": ("multiplication", (0.343, 0.401, 0.378, 0.452)),
    "paper-regression": ("regression", (0.356, 0.390, 0.374, 0.428)),
    "paper-weighted": ("weighting", (0.319, 0.425, 0.358, 0.384)),
}
# The percentages of exact decades and exact years of the paper's best system, from its abstract.
FIGURE_6 = {300: (37, 10), 500: (42, 14)}
LEXICON_REMARK = "The lexicon is that of dated_forms.tsv.gz, completed from the training texts."


class Experiments:
    """The corpora and resources in `shared_directory`, with one method for each table."""

    def __init__(self, shared_directory: Path) -> None:
        self.shared_directory = shared_directory
        large_records = read_corpus([shared_directory / "corpus"])
        self.large_corpus = Corpus.from_records(large_records, LARGE_CORPUS_SPAN)
        tables = load_tables(shared_directory / "resources")
        self.configs = {}
        for word_count in WORD_COUNTS:
            records = load_dev_set(shared_directory, f"small-train-{word_count}")
            corpus = Corpus.from_records(records)
            self.configs[word_count] = TrainingConfig(corpus, prepare_tables(tables, corpus))

    def print_table_1(self) -> None:
        """Evaluate the cosine against the training texts, for each kind of term."""
        _print_heading("Table 1: the cosine against the training texts")
        for term_kind, (label, published) in TABLE_1.items():
            self._print_row(label, self._train_models("cosine", term_kind=term_kind), published)

    def print_table_2(self) -> None:
        """Evaluate the cosine against yearly term counts."""
        _print_heading(
            "Table 2: the cosine against yearly counts",
            "Google's counts are not available. Three replace them: word_counts.tsv.gz, from",
            "100 million words of novels, in periods of five years; the large corpus's counts; and",
            "the lemma counts of the Chambre's debates, which cover 1881-1940: that row dates only",
            "texts of those years, within those years, which is easier.",
        )
        novel_counts, span = self._read_novel_counts()
        model = _fit_reference_cosine(novel_counts, "words", span)
        self._print_row("1-grams, novels", [model] * 2, TABLE_2["words"][1])
        for term_kind, (label, published) in TABLE_2.items():
            year_counts = count_terms_by_year(self.large_corpus, term_kind)
            model = _fit_reference_cosine(year_counts, term_kind, self.large_corpus.span)
            self._print_row(f"{label}, large corpus", [model] * 2, published)
        count_paths = [self.shared_directory / "resources" / "chambre_lemma_counts.tsv.gz"]
        config = replace(self.configs[500], term_kind="lemmas", count_paths=count_paths)
        model = train_model("cosine", config)
        self._print_row("lemma 1-grams, Chambre", [model] * 2, (), CHAMBRE_SPAN)

    def print_table_3(self) -> None:
        """Evaluate the SVM as each group of features is added."""
        _print_heading("Table 3: the SVM's features, added one by one", LEXICON_REMARK)
        corpus, tables = self.configs[300].corpus, self.configs[300].tables
        markers = build_markers(tables["people"], tables["lexicon"])
        marker_kinds: list[int] = []
        for label, added_kinds, published in TABLE_3:
            marker_kinds += added_kinds
            vectorizer = SvmVectorizer(load_lemma_index(), markers, sorted(marker_kinds))
            model = _wrap_scorer(fit_year_svms(corpus, vectorizer), corpus.span)
            self._print_row(label, [model], [published])

    def print_table_4(self) -> None:
        """Evaluate the SVM with all of its features."""
        _print_heading("Table 4: the SVM", LEXICON_REMARK)
        self._print_row("SVM", self._train_models("svm"), TABLE_4)

    def print_table_5(self) -> dict[str, list[Metrics]]:
        """Evaluate the combined systems, and return each one's metrics on `TEST_SETS`."""
        _print_heading("Table 5: the combinations", LEXICON_REMARK)
        metrics_by_system = {
            label: self._print_row(label, self._train_models(method), published)
            for method, (label, published) in TABLE_5.items()
        }
        models = self._train_models("paper", tables={"people": self.configs[500].tables["people"]})
        self._print_row("multiplication, without the dated forms", models, ())
        return metrics_by_system

    def _read_novel_counts(self) -> tuple[YearlyCounts, range]:
        """Return the word counts, in the middle year of each period, and the columns' years."""
        table = read_word_counts(self.shared_directory / "resources" / "word_counts.tsv.gz", 1)
        span = range(table.years[0], table.years[-1] + WORD_COUNT_PERIOD_YEARS)
        counts = csr_matrix(table.counts.astype(np.int64))
        columns = (table.years + WORD_COUNT_PERIOD_YEARS // 2 - span.start)[counts.indices]
        matrix = csr_matrix((counts.data, columns, counts.indptr), (len(table.hashes), len(span)))
        return YearlyCounts(table.hashes, matrix), span

    def _train_models(self, method: str, **changes: Any) -> list[Model]:
        return [train_model(method, replace(config, **changes)) for config in self.configs.values()]

    def _print_row(
        self,
        label: str,
        models: Sequence[Model],
        published: PublishedScores,
        span: tuple[int, int] = DEV_SPAN,
    ) -> list[Metrics]:
        """`models` has the model for 300 words and, optionally, the model for 500."""
        metrics = []
        for model, name in zip([*models, *models[1:]], TEST_SETS, strict=False):
            records = load_dev_set(self.shared_directory, name)
            records = [record for record in records if span[0] <= record.year <= span[1]]
            metrics.append(evaluate_dater(Dater(model, span), records))
        cells = [f"{set_metrics.deft_score:.3f}" for set_metrics in metrics]
        cells += [""] * (len(TEST_SETS) - len(metrics))
        for scores in (published[:2], published[2:]):
            cells.append(" / ".join(f"{score:.3f}" for score in scores))
        print_table_row(label, *cells)
        return metrics


def _fit_reference_cosine(year_counts: YearlyCounts, term_kind: TermKind, span: range) -> Model:
    """Return the cosine with those of `year_counts` that exceed the paper's threshold."""
    matrix = year_counts.counts
    matrix.data[matrix.data <= REFERENCE_COUNT_THRESHOLD] = 0
    matrix.eliminate_zeros()
    nonempty_rows = np.flatnonzero(np.diff(matrix.indptr))
    year_counts = YearlyCounts(year_counts.terms[nonempty_rows], matrix[nonempty_rows])
    return _wrap_scorer(fit_cosine(year_counts, term_kind, None), span)


def _wrap_scorer(scorer: Scorer, span: range) -> Model:
    """Return a model of `scorer` alone. Its years are valid, but its ranges are not calibrated."""
    calibration = make_default_calibration()
    return Model("", span[0], span[-1], {"": scorer}, ProductCombiner(), calibration, True)


def _print_heading(title: str, *remarks: str) -> None:
    print(f"\n### {title}")
    if remarks:
        print("", *remarks, sep="\n")
    print_table_header("", *TEST_SETS, "paper, DEV", "paper, evaluation")


def plot_figure_6(metrics_by_system: dict[str, list[Metrics]], path: Path) -> None:
    """Plot to `path` each system's rates of exact decades and exact years."""
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    labels = [*metrics_by_system, "the paper's best,\non its own corpus"]
    centers = np.arange(len(labels))
    for index, (panel, word_count) in enumerate(zip(panels, WORD_COUNTS, strict=True)):
        percentages = [
            (100 * metrics[index].exact_decade, 100 * metrics[index].exact_year)
            for metrics in metrics_by_system.values()
        ]
        decades, years = zip(*percentages, FIGURE_6[word_count], strict=True)
        panel.bar_label(panel.bar(centers - 0.2, decades, 0.4, label="right decade"), fmt="%.0f")
        panel.bar_label(panel.bar(centers + 0.2, years, 0.4, label="right year"), fmt="%.0f")
        panel.axvline(len(percentages) - 0.5, color="grey", linestyle=":")
        panel.set_xticks(centers, labels, fontsize=8)
        panel.set(title=f"{word_count} words (press-{word_count})", ylim=(0, 55))
    panels[0].set_ylabel("% of texts")
    panels[0].legend(loc="upper left", ncols=2)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)
    print(f"\nFigure 6: {path}")


def main() -> None:
    parser = create_parser(__doc__, has_model=False)
    parser.add_argument("--figure", type=Path, default=WORK_DIRECTORY / "paper-figure-6.png")
    options = parser.parse_args()
    print("DEFT scores after training on small-train-300 and small-train-500.")
    print("The paper's (300 / 500 words) are on the DEFT 2011 corpus, and are not comparable.")
    experiments = Experiments(options.shared)
    lexicon = experiments.configs[500].tables["lexicon"]
    new_count, old_count = (lexicon.appears > 0).sum(), (lexicon.disappears > 0).sum()
    print(f"The lexicon has {len(lexicon):,} words: {new_count:,} new and {old_count:,} old.")
    experiments.print_table_1()
    experiments.print_table_2()
    experiments.print_table_3()
    experiments.print_table_4()
    plot_figure_6(experiments.print_table_5(), options.figure)


if __name__ == "__main__":
    main()
