"""Sorting an audit's rows in SQLite, so that memory stays flat."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from diachro_fast.audit.auditor import (
    AuditedDocument,
    AuditRecord,
    decode_columns,
    encode_columns,
)
from diachro_fast.audit.matching import CatalogueIndex
from diachro_fast.audit.plausibility import DOUBTFUL_THRESHOLD, Slip
from diachro_fast.audit.verdicts import Agreement, AuditResult, Comparison, Verdict
from diachro_fast.pipeline.records import Row

# More than a page lists, since `AuditStore.finish_join` may turn some suspects into ambiguous rows.
_MAX_STORED_TEXTS = 200
# If more suspects than this have a date that fits a text, one of them may pair with it by chance.
_MAX_EXCHANGE_CANDIDATES = 8

_MATCH_COLUMNS = ("record_id", "key", "rank", "work_key")
_COLUMNS = (*AuditRecord._fields, *_MATCH_COLUMNS)
_ORDER = "ORDER BY sort_key, tie_breaker, rowid"
_IS_SUSPECT = f"sort_key < {DOUBTFUL_THRESHOLD}"
_IS_DISPUTED = f"agreement != '{Agreement.ALL}' AND NOT {_IS_SUSPECT}"
_CREATE_TABLES = f"""
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
CREATE TABLE documents ({", ".join(_COLUMNS)});
CREATE TABLE texts (document_id INTEGER PRIMARY KEY, sort_key, tie_breaker, text);
CREATE TABLE unmatched (location, key_cells, date, reason);
"""
_INSERT_DOCUMENT = f"INSERT INTO documents VALUES ({', '.join('?' * len(_COLUMNS))})"
_UPDATE_DOCUMENT = f"UPDATE documents SET {' = ?, '.join(AuditRecord._fields)} = ? WHERE rowid = ?"
_PRUNE_TEXTS = f"""
DELETE FROM texts WHERE rowid NOT IN (SELECT rowid FROM texts {_ORDER} LIMIT {_MAX_STORED_TEXTS})
"""
# An inexact match holds only if its work has a strictly lower rank than every other on that record.
_CREATE_CONFLICTS = """
CREATE TABLE conflicts AS
WITH works AS (
    SELECT record_id, work_key, min(rank) AS best_rank FROM documents
    WHERE record_id IS NOT NULL GROUP BY record_id, work_key
), ranked_works AS (
    SELECT record_id, work_key, count() OVER (PARTITION BY record_id ORDER BY best_rank) AS position
    FROM works
)
SELECT documents.rowid AS document_id, columns_json, key, location
FROM documents JOIN ranked_works USING (record_id, work_key) JOIN records USING (record_id)
WHERE position > 1 AND rank > 0
"""
_INSERT_UNMATCHED = """
INSERT INTO unmatched
SELECT location, key_cells, date,
    coalesce(error, iif(key_cells = '', 'it has no id', 'it matches no document'))
FROM records WHERE record_id NOT IN (
    SELECT record_id FROM record_keys WHERE key IN (SELECT key FROM documents WHERE key IS NOT NULL)
)
ORDER BY record_id
"""
# A suspect's partner is the only suspect whose date fits its text, and whose text fits its date.
_CREATE_PARTNERS = f"""
CREATE INDEX suspect_days ON documents (stated_day) WHERE stated_day IS NOT NULL;
CREATE TABLE partners (document_id INTEGER PRIMARY KEY, partner_id);
INSERT INTO partners
SELECT rowid, (
    SELECT iif(count() <= {_MAX_EXCHANGE_CANDIDATES} AND sum(is_mutual) = 1, sum(is_mutual * id), 0)
    FROM (
        SELECT other.rowid AS id,
            this.stated_day BETWEEN other.first_proposed_day AND other.last_proposed_day
            AND this.stated_day != other.stated_day AS is_mutual
        FROM documents AS other
        WHERE other.stated_day BETWEEN this.first_proposed_day AND this.last_proposed_day
        LIMIT {_MAX_EXCHANGE_CANDIDATES + 1}
    )
)
FROM documents AS this WHERE stated_day IS NOT NULL;
CREATE TABLE exchanges AS
SELECT first.document_id, this.columns_json, other.columns_json AS partner_columns_json
FROM partners AS first
JOIN partners AS second
    ON second.document_id = first.partner_id AND second.partner_id = first.document_id
JOIN documents AS this ON this.rowid = first.document_id
JOIN documents AS other ON other.rowid = second.document_id;
"""


class UnmatchedRow(NamedTuple):
    """A row of `--unmatched`: a catalogue record that no document was joined to."""

    place: str
    key: str
    date: str
    reason: str


class Suspect(NamedTuple):
    """A document whose plausibility is below `DOUBTFUL_THRESHOLD`.

    Attributes:
        row: Its columns of `date`.
        result: Its columns of `audit`.
        estimated_year: The year of the estimate that its date was judged by.
        catalogue_year: The year of its catalogue date that is nearest to it.
        gap_days: The days from its catalogue date to the estimate.
        gap: The same as a phrase.
        text: Its text, or None if that was not stored.
    """

    row: Row
    result: AuditResult
    estimated_year: int
    catalogue_year: int
    gap_days: int
    gap: str
    text: str | None


class YearPair(NamedTuple):
    """The number of documents that share a catalogue year, an estimate, and both flags."""

    catalogue_year: int
    estimated_year: int
    is_suspect: bool
    reads_later: bool
    document_count: int


class AuditStore:
    """The records of an audit. Call `add` for each batch, then `finish_join`, then query it.

    Args:
        database: A connection to an empty database, which the caller closes.
        index: The catalogue that the documents are joined to, if any.
    """

    def __init__(self, database: sqlite3.Connection, index: CatalogueIndex | None) -> None:
        self.index = index
        self._database = database
        self._document_count = self._text_count = 0
        database.executescript(_CREATE_TABLES)

    def add(self, batch: Sequence[AuditedDocument]) -> None:
        """Store `batch`. Batches must arrive in input order, which breaks ties in the sort."""
        rows = (
            (*record, *(getattr(match, name, None) for name in _MATCH_COLUMNS))
            for record, match, _ in batch
        )
        self._database.executemany(_INSERT_DOCUMENT, rows)
        for document_id, (record, _, text) in enumerate(batch, self._document_count + 1):
            if text is not None:
                data = text.encode(errors="surrogatepass")
                values = (document_id, record.sort_key, record.tie_breaker, data)
                self._database.execute("INSERT INTO texts VALUES (?, ?, ?, ?)", values)
                self._text_count += 1
        self._document_count += len(batch)
        if self._text_count > 2 * _MAX_STORED_TEXTS:
            self._database.execute(_PRUNE_TEXTS)
            self._text_count = _MAX_STORED_TEXTS

    def finish_join(self) -> None:
        """Do what needs every document: resolve the matches, and find exchanged dates."""
        if self.index:
            self._resolve_matches(self.index)
        self._mark_exchanges()

    def _resolve_matches(self, index: CatalogueIndex) -> None:
        """Mark conflicting matches as ambiguous, and list the records that match no document."""
        execute = self._database.execute
        self._database.commit()  # ATTACH is not allowed in a transaction.
        execute("ATTACH ? AS catalogue", [os.fsencode(index.database_path)])
        execute(_CREATE_CONFLICTS)
        for document_id, columns_json, key, location in execute("SELECT * FROM conflicts"):
            row, result = decode_columns(columns_json)
            reason = f'"{key}", in {location} of the catalogue, also fits another document'
            result = AuditResult(
                Verdict.AMBIGUOUS, reason=reason, manifest_date=result.manifest_date
            )
            row = row._replace(catalogue_date=None)
            record = AuditRecord.from_comparison(row, Comparison(result))
            execute(_UPDATE_DOCUMENT, (*record, document_id))
        execute(_INSERT_UNMATCHED)

    def _mark_exchanges(self) -> None:
        """Name an exchange as the slip of both documents, instead of any slip within one date."""
        execute = self._database.execute
        self._database.executescript(_CREATE_PARTNERS)
        for document_id, columns, partner_columns in execute("SELECT * FROM exchanges"):
            (row, result), (partner, _) = decode_columns(columns), decode_columns(partner_columns)
            gap, *reasons = (result.reason or "").split("; ")
            reasons[: bool(result.slip)] = [f"{Slip.DATES_EXCHANGED} with {partner.id}"]
            result = result._replace(slip=Slip.DATES_EXCHANGED, reason="; ".join([gap, *reasons]))
            values = (encode_columns(row, result), document_id)
            execute("UPDATE documents SET columns_json = ? WHERE rowid = ?", values)

    def iter_rows(self) -> Iterator[tuple[Row, AuditResult]]:
        """Yield the columns of every document, least plausible first."""
        for (columns,) in self._database.execute(f"SELECT columns_json FROM documents {_ORDER}"):
            yield decode_columns(columns)

    def list_rows(self, verdict: Verdict, limit: int) -> list[tuple[Row, AuditResult]]:
        """Return the columns of the first `limit` documents that have `verdict`."""
        query = f"SELECT columns_json FROM documents WHERE verdict = ? {_ORDER} LIMIT ?"
        cursor = self._database.execute(query, (str(verdict), limit))
        return [decode_columns(columns) for (columns,) in cursor]

    def list_disputed_rows(self, limit: int) -> list[tuple[Row, AuditResult]]:
        """Return the first `limit` documents that are not suspect, but whose manifest differs."""
        query = f"SELECT columns_json FROM documents WHERE {_IS_DISPUTED} {_ORDER} LIMIT ?"
        return [decode_columns(columns) for (columns,) in self._database.execute(query, [limit])]

    def iter_suspects(self, limit: int) -> Iterator[Suspect]:
        """Yield the `limit` least plausible suspects, loading one text at a time."""
        execute = self._database.execute
        query = (
            "SELECT rowid, columns_json, estimated_year, catalogue_year, gap_days, gap"
            f" FROM documents WHERE {_IS_SUSPECT} {_ORDER} LIMIT ?"
        )
        for document_id, columns, *values in execute(query, [limit]):
            text_row = execute("SELECT text FROM texts WHERE rowid = ?", [document_id]).fetchone()
            text = text_row[0].decode(errors="surrogatepass") if text_row else None
            yield Suspect._make((*decode_columns(columns), *values, text))

    def iter_unmatched(self) -> Iterator[UnmatchedRow]:
        """Yield the records that match no document, in the order of the catalogue."""
        cursor = self._database.execute("SELECT * FROM unmatched ORDER BY rowid")
        return map(UnmatchedRow._make, cursor)

    def count_verdicts(self) -> dict[Verdict, int]:
        """Return the number of documents for each verdict that occurs, in `Verdict` order."""
        counts = dict(self._database.execute("SELECT verdict, count() FROM documents GROUP BY 1"))
        return {verdict: counts[verdict] for verdict in Verdict if verdict in counts}

    def count_agreements(self) -> dict[Agreement, int]:
        """Return the number of documents for each agreement that occurs, in `Agreement` order."""
        counts = dict(self._database.execute("SELECT agreement, count() FROM documents GROUP BY 1"))
        return {agreement: counts[agreement] for agreement in Agreement if agreement in counts}

    def count_disputed_rows(self) -> int:
        """Return the number of documents that `list_disputed_rows` selects from."""
        query = f"SELECT count() FROM documents WHERE {_IS_DISPUTED}"
        return self._database.execute(query).fetchone()[0]

    def count_year_pairs(self) -> list[YearPair]:
        """Return the joint histogram of catalogue years and estimates over the compared rows."""
        cursor = self._database.execute(
            f"SELECT catalogue_year, estimated_year, {_IS_SUSPECT}, coalesce(gap_days, 0) > 0,"
            " count() FROM documents WHERE catalogue_year IS NOT NULL GROUP BY 1, 2, 3, 4"
        )
        return list(map(YearPair._make, cursor))

    def count_unmatched_records(self) -> int:
        """Return the number of catalogue records that match no document."""
        return self._database.execute("SELECT count() FROM unmatched").fetchone()[0]

    def count_unmatched_documents(self) -> int:
        """Return the number of documents that match no catalogue record."""
        query = "SELECT count() FROM documents WHERE record_id IS NULL"
        return self._database.execute(query).fetchone()[0]
