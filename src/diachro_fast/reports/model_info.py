"""The report of `info`, and the credits and terms of use of the embedded model's sources."""

import dataclasses
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rich.console import Console
from rich.table import Table
from rich.text import Text

from diachro_fast.model.persistence import EMBEDDED_MODEL_DIRECTORY, MANIFEST_NAME, load_model
from diachro_fast.model.terms import CosineScorer
from diachro_fast.pipeline.writers import escape_unprintable

ModelInfo = dict[str, Any]
"""The object that `info --json` prints."""


class Credit(NamedTuple):
    """The attribution of a collection or of a resource table.

    Attributes:
        makers: Who made it.
        terms: Its licence, or its stated terms of use.
        is_restricted: Whether `terms` exclude commercial use of all or part of it.
        components: The individual credits that `makers` and `terms` summarize, if any.
    """

    makers: str
    terms: str
    is_restricted: bool = False
    components: tuple[Credit, ...] = ()


_NONE_STATED = "none stated"
# Each key lists values of a corpus's `source` column, separated by spaces.
_COLLECTION_CREDITS = {
    "camille": Credit("CAMille, KBR and ULB", "scientific or teaching use", is_restricted=True),
    "hipe2020 hipe_recent letemps": Credit(
        "impresso, EPFL DHLAB, Le Temps", "CC BY-NC-SA 4.0", is_restricted=True
    ),
    "impresso_samples impresso_years courrier_du_leman": Credit(
        "impresso, BCU Lausanne", "partly non-commercial; else none stated", is_restricted=True
    ),
    "critique2000 obvil_alto obvil_edited mercure_de_france reprinted_articles "
    "debats_feuilletons apollinaire critique2000_remainder mercure_galant haine_du_theatre "
    "obvil_treatises": Credit(
        "Labex OBVIL (Sorbonne) and the BnF", "CC BY-NC-ND 3.0 FR", is_restricted=True
    ),
    "fredracor": Credit(
        "DraCor, after P. Fièvre's Théâtre Classique", "CC BY-NC-SA 4.0", is_restricted=True
    ),
    "letters": Credit(
        "OBVIL's Elicom; DAHN (F. Chiffoleau, A. Baillot and others)",
        "non-commercial; CC BY 3.0",
        is_restricted=True,
    ),
    "hurlus": Credit("F. Glorieux", "partly non-commercial; else CC0", is_restricted=True),
    "chambre_debates": Credit(
        "the BnF, through Piraxe", "public records; Gallica's reuse terms", is_restricted=True
    ),
    "bvh sermo period_plays": Credit(
        "BVH Epistemon (Tours), SERMO (Neuchâtel), Bibliothèque dramatique (Sorbonne)",
        "CC BY-NC-ND; CC BY-NC-SA",
        is_restricted=True,
    ),
    "gallica_epub freem_other": Credit(
        "the BnF, Frantext, Wikisource and others, through FreEMmax",
        "Gallica's reuse terms; mixed, partly non-commercial",
        is_restricted=True,
    ),
    "thesis_abstracts": Credit(
        "the École nationale des chartes", "CC BY-NC-ND 3.0 FR", is_restricted=True
    ),
    "taln_abstracts": Credit("ATALA and F. Boudin", "CC BY-NC", is_restricted=True),
    "freem_norm": Credit("S. Gabay and others", "CC BY 4.0"),
    "gallicorpora": Credit("Gallic(orpor)a", "CC0; CC BY 4.0"),
    "setaf monarchomachs": Credit("SETAF; ARCHÉO-POL (Geneva)", "CC BY 4.0"),
    "paris_guides mazarinades": Credit("Guides de Paris; Antonomaz (Sorbonne)", "CC BY 4.0"),
    "sale_catalogues": Credit("Katabase (ENS)", "CC BY 4.0"),
    "wikinews": Credit("Wikinews's contributors, through Y. Dupont and A. Bougouin", "CC BY"),
    "eltec": Credit("COST Distant Reading", "CC BY 4.0"),
    "luxembourg_laws": Credit("Legilux", "CC BY 4.0"),
    "cidre": Credit("O. Seminck and others", "CC BY-SA 4.0"),
    "rougemont": Credit("Université de Genève", "CC BY-SA 4.0"),
    "chapitres": Credit("ANR Chapitres", "CC0"),
    "roman18 roman18_original": Credit("MiMoText", "CC0"),
    "gutenberg gutenberg_editions illustration illustration_issues tour_du_monde "
    "bulletin_de_lille": Credit("the volunteers of Project Gutenberg", "public domain"),
    "bulletin_bruxelles": Credit("the archives of the City of Brussels", "public records"),
    "debates": Credit("Barron, Huang, Spang and DeDeo, and N. Legrand", "public records"),
    "canadian_hansard assembly_debates": Credit(
        "the House of Commons of Canada; the Assemblée nationale", "public records"
    ),
    "belgian_laws": Credit("the Moniteur belge (Justel)", "Belgian federal open data"),
    "egyptian_gazette": Credit("W. Hanley and students, Florida State University", _NONE_STATED),
    "langlais_blocks": Credit("P.-C. Langlais", _NONE_STATED),
    "fr_pamphlets": Credit("tonyamart", _NONE_STATED),
    "charcot": Credit("L. Petkovic", _NONE_STATED),
    "gardening": Credit("Sony CSL Paris", _NONE_STATED),
    "revue_des_colonies": Credit("M. Beliaeva Solomon and others", _NONE_STATED),
    "bibliotheque_britannique": Credit("the University of Sheffield", _NONE_STATED),
    "medecine_militaire": Credit("Bengoff1", _NONE_STATED),
}
_CREDIT_BY_SOURCE = {
    source: credit for sources, credit in _COLLECTION_CREDITS.items() for source in sources.split()
}
_PEOPLE_CREDITS = (
    Credit("Wikidata's contributors, through J. Rowles; MoMA; Tate", "CC0"),
    Credit(
        "Wikipedia's and Wikidata's, through C. Mitchell and Sciences-historiques-numeriques",
        "CC BY-SA 3.0; 4.0",
    ),
    Credit(
        "Katabase; the Archives nationales de France; M. Hanics",
        "CC BY 4.0; reuse with credit; MIT",
    ),
    Credit(
        "S. Göbel's legislatoR; Project Gutenberg's catalogue, through gutenbergr", "GPL-3; GPL-2"
    ),
    Credit("DECIDON; Gauquelin's lists, through T. Graff; regicid; MIT Pantheon", _NONE_STATED),
)
_LEXICON_CREDITS = (
    Credit("derived from the embedded model's corpus", "those of that corpus", is_restricted=True),
    Credit("the TLFi's first attestations, through A. Koshevoy", "BSD-3; none stated for the TLFi"),
    Credit("Google Books, through E. Cartier", "CC BY 3.0"),
    Credit(
        "word counts of ANR Chapitres, MiMoText, and FreEMmax (S. Gabay and others)",
        "CC0, CC BY, CC BY-SA, or none stated",
    ),
    Credit(
        "the word lists of DELA, wordfreq, and F. Gannaz's XMLittré",
        "LGPLLR; CC BY-SA 4.0; public domain with GPL-2+ markup",
    ),
)
# The keys of these two tables are those of the embedded model's `tables`.
_CREDIT_BY_RESOURCE = {
    "people": Credit(
        "Wikidata, Wikipedia and others",
        "CC0, CC BY, CC BY-SA, reuse with credit, MIT, GPL, or none stated",
        components=_PEOPLE_CREDITS,
    ),
    "entities": Credit("DECIDON", _NONE_STATED),
    "letemps_rising_words": Credit(
        "an EPFL student project of 2015, published by AblionGE", _NONE_STATED
    ),
    "lexicon": Credit(
        "the embedded model's corpus, the TLFi, Littré, DELA, Google Books and others",
        "those of that corpus; LGPLLR, CC BY, CC BY-SA, BSD, CC0, GPL, or none stated",
        is_restricted=True,
        components=_LEXICON_CREDITS,
    ),
}
_DESCRIPTION_BY_RESOURCE = {
    "people": "names, with years of birth and death",
    "entities": "terms of office",
    "letemps_rising_words": "when *Le Temps* took up a word",
    "lexicon": "when words came into use and fell out of it",
}
_DEV_SET_MAKERS = (
    "the BnF, Europeana Newspapers, J.-P. Moreux, L3i, NewsEye, Numapresse, impresso with Swiss "
    "and Luxembourg libraries, Princeton's Blue Mountain Project, and Washington and Lee University"
)


def describe_model(directory: Path | None) -> ModelInfo:
    """Return the method, span, sources and terms of the model in `directory`, or the embedded one.

    The whole model is loaded, so that its checksums are verified.

    Raises:
        ModelError: If the model is missing, damaged or of a newer format.
    """
    model, fingerprint = load_model(directory)
    embedded_tables = load_model(None)[0].tables if directory else model.tables
    directory = directory or EMBEDDED_MODEL_DIRECTORY
    manifest = json.loads((directory / MANIFEST_NAME).read_bytes())

    corpus = model.metadata.get("corpus", {})
    text_counts = dict(corpus.get("texts_by_source", {}))
    if (unnamed_count := corpus.get("texts", 0) - sum(text_counts.values())) > 0:
        text_counts[None] = unnamed_count
    source_credits = {name: _CREDIT_BY_SOURCE.get(name) for name in text_counts}
    embedded_names = {
        name for name, table in model.tables.items() if _are_equal(table, embedded_tables.get(name))
    }
    resource_credits = {
        name: _CREDIT_BY_RESOURCE.get(name) if name in embedded_names else None
        for name in model.tables
    }
    cosine_scorer = model.scorers.get("cosine")
    people, lexicon = model.tables.get("people"), model.tables.get("lexicon")
    return {
        "folder": str(directory),
        "method": model.method,
        "cosine_terms": cosine_scorer.kind if isinstance(cosine_scorer, CosineScorer) else None,
        "span": [model.first_year, model.last_year],
        "format_version": manifest.get("format_version"),
        "fingerprint": fingerprint,
        "texts": corpus.get("texts"),
        "characters": corpus.get("characters"),
        "terms": _summarize_terms([*source_credits.values()], [*resource_credits.values()]),
        "sources": [
            {"name": name, "texts": text_counts[name], **_get_credit_fields(credit)}
            for name, credit in source_credits.items()
        ],
        "resources": [
            {"name": name, "embedded": name in embedded_names, **_get_credit_fields(credit)}
            for name, credit in resource_credits.items()
        ],
        "person_count": len(people.names) if people else 0,
        "lexicon_entry_count": len(lexicon) if lexicon else 0,
        "lexicon_inflection_count": int((~lexicon.get_attested_mask()).sum()) if lexicon else 0,
    }


def print_model_info(info: ModelInfo) -> None:
    """Print `info`, the result of `describe_model`, as tables on standard output."""
    text_count, character_count = info["texts"], info["characters"]
    corpus_size = None
    if text_count and character_count:
        corpus_size = f"{text_count:,} texts, {character_count:,} characters"
    lexicon_size = f"{info['lexicon_entry_count']:,} entries"
    if inflection_count := info["lexicon_inflection_count"]:
        lexicon_size += f" (inflections of a dated lemma: {inflection_count:,})"
    summary_table = Table.grid(padding=(0, 2))
    summary_table.add_column(style="bold", no_wrap=True)
    summary_table.add_column(overflow="fold")
    for label, value in {
        "model": info["folder"],
        "method": info["method"],
        "cosine counts": info["cosine_terms"],
        "span": "{}-{}".format(*info["span"]),
        "learnt from": corpus_size,
        "people": f"{info['person_count']:,} names",
        "lexicon": lexicon_size,
        "format version": info["format_version"],
        "fingerprint": info["fingerprint"],
        "terms": info["terms"],
    }.items():
        if value:
            summary_table.add_row(label, Text(escape_unprintable(str(value))))
    sources = [(source, f"{source['texts']:,}") for source in info["sources"]]
    resources = [(table, "embedded" if table["embedded"] else "own") for table in info["resources"]]
    console = Console(highlight=False)
    console.print(summary_table)
    console.print("", _build_credit_table("source", "texts", sources))
    console.print("", _build_credit_table("resource", "origin", resources))


def format_credits_markdown() -> str:
    """Return the credits of the embedded model as two Markdown tables, for the model card.

    Terms that exclude commercial use are in bold.
    """
    lines = ["| collections | makers | terms |", "|---|---|---|"]
    for sources, credit in _COLLECTION_CREDITS.items():
        label = ", ".join(f"`{source}`" for source in sources.split())
        lines.append(_format_markdown_row(label, credit))
    lines += ["", f"The dev sets also draw on {_DEV_SET_MAKERS}.", ""]
    lines += ["The model also carries tables made from these:", ""]
    lines += ["| table | makers | terms |", "|---|---|---|"]
    for name, credit in _CREDIT_BY_RESOURCE.items():
        label = f"`{name}`: {_DESCRIPTION_BY_RESOURCE[name]}"
        for index, component in enumerate(credit.components or [credit]):
            lines.append(_format_markdown_row("" if index else label, component))
    return "\n".join(lines) + "\n"


def _are_equal(left: Any, right: Any) -> bool:
    """Compare two resource tables: dataclasses whose fields are arrays, values or dataclasses."""
    if type(left) is type(right) and dataclasses.is_dataclass(left):
        names = (field.name for field in dataclasses.fields(left))
        return all(_are_equal(getattr(left, name), getattr(right, name)) for name in names)
    return np.array_equal(left, right)


def _get_credit_fields(credit: Credit | None) -> dict[str, str | None]:
    return {"makers": credit and credit.makers, "terms": credit and credit.terms}


def _summarize_terms(
    source_credits: Sequence[Credit | None], resource_credits: Sequence[Credit | None]
) -> str:
    """Return the terms of use of a model. A credit of None means that its terms are unknown."""
    sentences = []
    if any(credit and credit.is_restricted for credit in source_credits):
        sentences.append("For research and non-commercial use, as some of its sources are.")
    elif any(credit and credit.is_restricted for credit in resource_credits):
        sentences.append("For research and non-commercial use, as the embedded lexicon is.")
    if None in source_credits or not source_credits:
        sentences.append("The terms of its own corpus are unknown: ask whoever trained it.")
    if any(resource_credits):
        sentences.append("It holds the embedded resources marked below, and carries their terms.")
    if None in resource_credits:
        sentences.append("The terms of its own resources are unknown.")
    return " ".join(sentences)


def _build_credit_table(
    name_heading: str, detail_heading: str, rows: Iterable[tuple[dict[str, Any], str]]
) -> Table:
    table = Table(name_heading, detail_heading, "makers", "terms", box=None, pad_edge=False)
    name_column, detail_column, *_ = table.columns
    name_column.no_wrap, name_column.max_width = True, 30
    detail_column.justify = "right"
    for entry, detail in rows:
        cells = (entry["name"] or "(unnamed)", detail, entry["makers"], entry["terms"])
        table.add_row(*(Text(escape_unprintable(cell or "unknown")) for cell in cells))
    return table


def _format_markdown_row(label: str, credit: Credit) -> str:
    terms = f"**{credit.terms}**" if credit.is_restricted else credit.terms
    return f"| {label} | {credit.makers} | {terms} |"
