"""The inputs, settings and callbacks of a training run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from diachro_fast.model.terms import TermKind
from diachro_fast.training.corpus import Corpus
from diachro_fast.training.resources import ResourceTables

type ProgressCallback = Callable[[str, float], None]
"""Receives the name of the stage that starts, and the fraction of the work that is complete."""


def _ignore_arguments(*_: object) -> None:
    pass


@dataclass(frozen=True)
class TrainingConfig:
    """The inputs of one training run.

    Attributes:
        corpus: The training texts. Its span becomes the span of the model.
        tables: The resource tables, from `load_tables`.
        seed: The seed of every random generator.
        thread_count: The maximum number of threads. The model does not depend on it.
        on_progress: Called at the start of each stage, possibly from a worker thread.
        on_warning: Called with each limitation of the model that the user should know.
        term_kind: The terms that the cosine counts. The default is "grams", or "words" with
            `count_paths`.
        count_paths: Files of yearly counts, which replace `corpus` in the cosine's year profiles.
        out_of_span_corpus: Texts dated outside the span: the examples that the quality filter
            learns to reject.
        omitted_inputs: The `PRIOR_INPUTS` of the word embeddings to leave out, for an ablation.
    """

    corpus: Corpus
    tables: ResourceTables
    seed: int = 0
    thread_count: int = 1
    on_progress: ProgressCallback = _ignore_arguments
    on_warning: Callable[[str], None] = _ignore_arguments
    term_kind: TermKind | None = None
    count_paths: Sequence[Path] = ()
    out_of_span_corpus: Corpus | None = None
    omitted_inputs: Sequence[str] = ()
