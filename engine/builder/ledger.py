"""Which files and tables a summary holds, so that none is counted twice or taken for another."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from tallytree.connectors import Part, Source
from tallytree.errors import TallytreeError


@dataclass(frozen=True)
class Input:
    """One part. Data in memory and streams have no key, and are never recognized again."""

    key: str | None
    fingerprint: str | None
    rows: int = 0


def new_parts(
    ledger: Sequence[Input], source: Source, columns: Sequence[str]
) -> list[tuple[Part, Input]]:
    """The parts of a source that the ledger lacks. A copied or moved file is not new."""
    by_key = {record.key: record.fingerprint for record in ledger if record.key is not None}
    contents = {record.fingerprint for record in ledger} - {None}
    fresh = []
    for part in source.parts:
        fingerprint = None if part.key is None else part.fingerprint(columns)
        if by_key.get(part.key or "", fingerprint) != fingerprint:
            raise TallytreeError(
                f"{part.key!r} has changed since it was summarized, and its old rows cannot be "
                "taken back out. Summarize anew, or add only the new rows from a file or query."
            )
        if fingerprint not in contents:
            fresh.append((part, Input(part.key, fingerprint)))
    return fresh


def combined(ledgers: Sequence[Sequence[Input]]) -> list[Input]:
    """The ledger of a merge, in which no input may stand twice."""
    owners: Counter[str | None] = Counter()
    for ledger in ledgers:
        owners.update({mark for r in ledger if r.rows for mark in (r.key, r.fingerprint)} - {None})
    records = [record for ledger in ledgers for record in ledger]
    for record in records:
        if owners[record.key] > 1 or owners[record.fingerprint] > 1:
            what = "the same rows" if record.key is None else repr(record.key)
            raise TallytreeError(
                f"Two of the summaries hold {what}, which a merge would count twice. "
                "Merge only summaries of different inputs."
            )
    return records
