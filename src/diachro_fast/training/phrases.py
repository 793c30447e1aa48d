"""Adding the lexicon's entries of several words to a `fused` model."""

from dataclasses import replace

import numpy as np

from diachro_fast.model.base import Model
from diachro_fast.model.events import LagCurves
from diachro_fast.model.fused import PersonScorer
from diachro_fast.model.paper import RAMP_YEARS, SCORE_OUT_OF_USE
from diachro_fast.model.phrases import PhraseMatcher
from diachro_fast.model.resources import Gazetteer, Lexicon, PhraseScorer


def add_phrase_scorer(model: Model, lexicon: Lexicon) -> None:
    """If `lexicon` has phrases, add them to the matcher of the names, and a scorer to `model`.

    Phrases are too few to fit curves to, so a year out of use gets the paper's score.
    """
    entries = [entry for entry in lexicon.list_entries() if " " in entry.word]
    people = model.scorers["people"]
    if not entries or not isinstance(people, PersonScorer):
        return
    gazetteer = people.gazetteer
    phrases = dict.fromkeys([*gazetteer.names.list_phrases(), *(entry.word for entry in entries)])
    id_by_phrase = {phrase: phrase_id for phrase_id, phrase in enumerate(phrases)}
    matcher, padding = (
        PhraseMatcher.from_phrases(list(phrases)),
        len(phrases) - len(gazetteer.names),
    )
    years = np.zeros((2, len(phrases)), np.int16)
    for entry in entries:
        years[:, id_by_phrase[entry.word]] = entry.appears, entry.disappears

    lags = LagCurves.get_lags(model.years)
    values = np.log(np.interp([-lags, lags], [0, RAMP_YEARS], [1, SCORE_OUT_OF_USE]))
    curves = LagCurves(model.first_year, model.last_year, values.astype(np.float32))
    model.scorers["phrases"] = PhraseScorer(matcher, years, curves)
    gazetteer = Gazetteer(
        matcher,
        np.pad(gazetteer.births, (0, padding)),
        np.pad(gazetteer.deaths, (0, padding)),
        np.pad(gazetteer.is_ambiguous, (0, padding)),
        np.pad(gazetteer.is_french, (0, padding)),
    )
    model.scorers["people"] = replace(people, gazetteer=gazetteer)
