"""The vocabulary of printed dates, and the dates and mastheads that a batch holds."""

import unicodedata
from functools import cache
from itertools import product
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from diachro_fast.kernels import mentions as parsing
from diachro_fast.kernels.days import (
    CALENDAR_COUNT,
    CALENDAR_FEATURE_COUNT,
    MAX_MASTHEAD_EVENTS,
    emit_day_events,
    score_calendars,
)
from diachro_fast.kernels.events import EVENT_DTYPE
from diachro_fast.kernels.jit import RecordArray
from diachro_fast.kernels.linalg import FloatArray
from diachro_fast.kernels.mastheads import (
    MASTHEAD_DTYPE,
    MONTH_NAMES,
    WEEKDAY_NAMES,
    read_mastheads,
)
from diachro_fast.kernels.normalize import ALPHABET, FIRST_DIGIT
from diachro_fast.model.batch import Batch
from diachro_fast.model.tables import Slots, build_slots, find_row_ids

REPUBLICAN_MONTH_NAMES = (
    *("vendémiaire", "brumaire", "frimaire", "nivôse", "pluviôse", "ventôse", "germinal"),
    *("floréal", "prairial", "messidor", "thermidor", "fructidor"),
)
# Commas separate the members of a series, and spaces the spellings of a member.
_WORD_SERIES = {
    parsing.WEEKDAY: "lundy,mardy,mercredy mecredy,jeudy ieudy ieudi,vendredy,samedy,",
    parsing.MONTH: "ianuier ianvier,feurier febvrier,,auril,may,iuin iuing juing,iuillet,"
    "aoust aoùt,7bre,8bre,nouembre 9bre,xbre",
    # These are months only next to a number.
    parsing.AMBIGUOUS_MONTH: "janv jan,févr fév,mare mara,avr,mal,jain juln,juill juil,"
    "aoat aoûl,sept,oct,nov,déc",
}
_WORDS_BY_TYPE = {
    parsing.THE: "le ce",
    parsing.OF: "de du",
    parsing.IN: "en",
    parsing.SINCE: "depuis dès vers après",
    parsing.UNTIL: "au avant jusque pour",
    parsing.YEAR_NOUN: "exercice saison classe budget campagne récolte hiver été",
    parsing.AND: "et",
    parsing.SUFFIX: "er e me",
    parsing.UNIT: "fr frs francs franc f livres florins mètres hommes kilos kil kg tonnes hectares",
    parsing.TIME: "soir matin heures heure h midi aprèsmidi",
    parsing.REPORT: "séance audience bourse cours bulletin marché journée date communiqué clôture",
    parsing.TWO_DAYS_AGO: "avanthier",
    parsing.YESTERDAY: "hier",
    parsing.TODAY: "hui aujourdhui huy",
    parsing.TOMORROW: "demain",
    parsing.LAST: "dernier passé écoulé",
    parsing.NEXT: "prochain",
    parsing.CURRENT: "courant ct crt",
    parsing.PUBLISHER: "chez chés libraire libraires librairie éditeur éditeurs éditions "
    "imprimerie imprimeur imprimeurs imprimé imprimée imp impr typographie typ presses cie "
    "enseigne libraireéditeur libraireséditeurs imprimeurlibraire imprimeurslibraires",
    parsing.COLOPHON: "achevé acheué imprimer légal copyright trimestre",
    parsing.PRIVILEGE: "privilège priuilege privilége permission approbation réservés droits",
    parsing.STAMP: "don dons donation legs légué offert acquis acquisition achat acheté reçu entré "
    "entrée inventaire inv cote bibliothèque bibl archives exlibris libris prêt rendre retour "
    "catalogué enregistré collection fonds microfilm numérisé",
    parsing.PLAN: "remboursable remboursables remboursement remboursé payable payables "
    "échéance échéant expire expirera expirant expiration amortissable valable "
    "exigible exigibles partir jusqu terme délai prendra sera seront aura concession bail",
    parsing.MEMORY: "né née mort morte décédé loi décret arrêté ordonnance traité fondé fondée "
    "guerre anniversaire souvenir histoire mémoires fut furent époque",
    parsing.ISSUE: "numéro no année centimes abonnement abonnements sommaire revue journal "
    "mensuel mensuelle quotidien hebdomadaire livraison fascicule",
    parsing.ADVERTISEMENT: "vol volume volumes in broché édition édit ouvrages paraître",
    parsing.DAY + 1: "1er ler ier premier 1re",
    parsing.DAY + 21: "2t",
    parsing.DAY + 31: "3t",
    parsing.ROMAN_YEAR: "m",
    parsing.APOSTROPHIC_THOUSAND: "ciþ",
    parsing.AN: "an",
}
_DIGIT_MISREADINGS = {"0": "o", "1": "ilîï", "2": "z", "8": "s"}
_MIN_FUZZY_MATCH_LENGTH = 5
# Words that differ from a weekday or a month by one letter.
_NEAR_MISSES = "hardi marri jeude maudi mardis lundis jeudis samedis dimanches vendredis mercredis"
# The table is direct-mapped. A test checks that no two exact words collide in it.
_TOKEN_TYPE_SLOT_COUNT = 36_000
# This sets the initial capacity. The kernel runs again if its output does not fit.
_TOKENS_PER_MENTION = 32


class PrintedDates(NamedTuple):
    """The dates printed in a batch, in token order. These are the day kernels' first arguments.

    Attributes:
        mentions: Records of `MENTION_DTYPE`.
        mastheads: Records of `MASTHEAD_DTYPE`.
        offsets: Shape (texts + 1, 2). Each text's offsets into both.
        misreadings: The table with which the mastheads were read.
    """

    mentions: RecordArray
    mastheads: RecordArray
    offsets: NDArray[np.int64]
    misreadings: FloatArray

    @classmethod
    def from_batch(cls, batch: Batch, misreadings: FloatArray) -> Self:
        """Find the dates in `batch`. See `read_mastheads` for `misreadings`."""
        tokens = batch.tokens
        types = find_row_ids(get_token_type_slots(), tokens.keys)
        text = batch.codes, tokens.positions, tokens.offsets
        page_tokens = tokens.positions.searchsorted(batch.page_starts)
        capacity = len(types) // _TOKENS_PER_MENTION
        while True:
            mentions = np.empty(capacity + 1, parsing.MENTION_DTYPE)
            count = parsing.find_mentions(*text, tokens.flags, types, page_tokens, mentions)
            if count <= capacity:
                break
            capacity = count
        mentions, mastheads = mentions[:count], np.empty(count, MASTHEAD_DTYPE)
        offsets = np.zeros((batch.count + 1, 2), np.int64)
        if count:
            count = read_mastheads(*text, types, mentions, misreadings, mastheads, offsets)
        return cls(mentions, mastheads[:count], offsets, misreadings)

    def select_text(self, text: int) -> PrintedDates:
        """Return the dates of one text, as views."""
        (start, first), (stop, last) = offsets = self.offsets[text : text + 2]
        mentions, mastheads = self.mentions[start:stop], self.mastheads[first:last]
        return PrintedDates(mentions, mastheads, offsets - offsets[0], self.misreadings)

    def score_calendars(self, day_curves: FloatArray) -> FloatArray:
        """Weigh the mentions in place, and return the features from `score_calendars`."""
        shape = len(self.offsets) - 1, CALENDAR_FEATURE_COUNT, CALENDAR_COUNT
        features = np.zeros(shape, np.float32)
        score_calendars(*self, day_curves, self.allocate_events(), features)
        return features

    def emit_day_events(self, year: int) -> RecordArray:
        """Return the events in `year` of one text, whose mentions have been weighed."""
        events = self.allocate_events()
        return events[
            : emit_day_events(self.mentions, self.mastheads, self.misreadings, year, events)
        ]

    def allocate_events(self) -> RecordArray:
        """Return an array that can hold the day events of any one text."""
        return np.empty(
            2 * len(self.mentions) + MAX_MASTHEAD_EVENTS * len(self.mastheads), EVENT_DTYPE
        )


def get_token_types() -> dict[str, int]:
    """Return the type of each normalized word that is part of a date, or a cue to its purpose."""
    types = {word: kind for kind, words in _WORDS_BY_TYPE.items() for word in words.split()}
    for category, members in _WORD_SERIES.items():
        for token_type, words in enumerate(members.split(","), category + 1):
            types |= dict.fromkeys(words.split(), token_type)
    types |= _get_name_types()
    types |= {_strip_accents(word): kind for word, kind in types.items() if word != "dès"}
    for day in range(1, 32):
        spellings = [digit + _DIGIT_MISREADINGS.get(digit, "") for digit in f"{day:02}"]
        numbers = [word for word in map("".join, product(*spellings)) if not word.isalpha()]
        # OCR reads the 1 of many typefaces as a 4.
        numbers += [str(day), str(day + 30)] if 10 <= day < 20 else [str(day)]
        types |= dict.fromkeys(numbers, parsing.DAY + day)
    return types


def _get_name_types() -> dict[str, int]:
    series = {
        parsing.WEEKDAY: WEEKDAY_NAMES,
        parsing.MONTH: MONTH_NAMES,
        parsing.REPUBLICAN_MONTH: REPUBLICAN_MONTH_NAMES,
    }
    return {
        name: token_type
        for category, names in series.items()
        for token_type, name in enumerate(names, category + 1)
    }


def _strip_accents(word: str) -> str:
    return "".join(unicodedata.normalize("NFD", letter)[0] for letter in word)


@cache
def get_token_type_slots() -> Slots:
    """Return slots that map token keys to types. A long name may have one wrong or lost letter."""
    exact_types = get_token_types() | dict.fromkeys(_NEAR_MISSES.split(), 0)
    fuzzy_types = {
        name[:index] + letter + name[index + 1 :]: token_type
        for name, token_type in _get_name_types().items()
        if len(name) >= _MIN_FUZZY_MATCH_LENGTH and token_type < parsing.REPUBLICAN_MONTH
        for index in range(len(name))
        for letter in [*ALPHABET[FIRST_DIGIT:], *[""] * (len(name) > _MIN_FUZZY_MATCH_LENGTH)]
    }
    types = fuzzy_types | exact_types
    keys = Batch.from_texts([" ".join(types)]).tokens.keys
    priorities = [1 + (word in exact_types) for word in types]
    row_ids = np.array(list(types.values()))
    return build_slots(keys, row_ids, np.array(priorities), _TOKEN_TYPE_SLOT_COUNT)
