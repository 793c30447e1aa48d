"""Training: from a dated corpus to a model. The code that dates never imports this package."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import get_args

from diachro_fast.errors import DiachroError
from diachro_fast.model.base import Model
from diachro_fast.model.persistence import FORMAT_VERSION
from diachro_fast.model.terms import TermKind
from diachro_fast.training.config import TrainingConfig
from diachro_fast.training.fused import train_fused
from diachro_fast.training.paper import SYSTEMS, train_system
from diachro_fast.training.resources import TRAINING_ONLY_TABLES
from diachro_fast.training.screening import prepare_tables

METHODS: dict[str, Callable[[TrainingConfig], Model]] = {
    "fused": train_fused,
    **{name: partial(train_system, name) for name in SYSTEMS},
}
"""The training function of each method name."""


class TrainingOptionError(DiachroError, ValueError):
    """A training option is invalid, or conflicts with another one. `option` is its name."""

    def __init__(self, message: str, option: str = "") -> None:
        super().__init__(message)
        self.option = option


def validate_options(method: str, terms: str | None, has_counts: bool = False) -> None:
    """Check the options of `train` and `YearEstimator`, before the corpus is read.

    Args:
        method: The name of the method.
        terms: The kind of term that the cosine counts, or None for the default.
        has_counts: Whether files of yearly counts replace the corpus in the cosine.

    Raises:
        TrainingOptionError: If a value is unknown, or does not apply to `method`.
    """
    for option, value, choices in (
        ("method", method, tuple(METHODS)),
        ("terms", "words" if terms is None else terms, get_args(TermKind)),
    ):
        if value not in choices:
            message = f"{option} must be one of {', '.join(choices)}, not {value!r}"
            raise TrainingOptionError(message, option)
    if (terms or has_counts) and not (method in SYSTEMS and SYSTEMS[method].has_cosine):
        option = "terms" if terms else "counts"
        raise TrainingOptionError(f"{option} is for a cosine, and {method} has none", option)
    if has_counts and terms == "grams":
        raise TrainingOptionError("the yearly counts hold words, not 5-grams", "terms")


def train_model(method: str, config: TrainingConfig) -> Model:
    """Train a model, and attach its resource tables and a summary of its corpus.

    The tables first go through `prepare_tables`.

    Args:
        method: A key of `METHODS`.
        config: The corpus and the settings, which have passed `validate_options`.

    Raises:
        CorpusError: If the files of yearly counts or the DELA dictionary cannot be used.
    """
    config.on_progress("Screening the names and the lexicon", 0)
    config = replace(config, tables=prepare_tables(config.tables, config.corpus))
    model = METHODS[method](config)
    model.tables = {
        name: table for name, table in config.tables.items() if name not in TRAINING_ONLY_TABLES
    }
    model.metadata = {"corpus": config.corpus.get_summary(), "seed": config.seed} | model.metadata
    model.format_version = FORMAT_VERSION
    return model
