"""Which files and tables a summary holds, so that none is counted twice or taken for another."""

import hashlib
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path

from tallytree.connectors import Part, Request, Source
from tallytree.encoding.columns import Plan, as_plain, as_values
from tallytree.errors import TallytreeError

_HEAD_ROWS = 64
_FEWEST_CHANGES = 32
"""First rows that change less often from one to the next could agree by chance."""

_CURES = (
    "Summarize anew, or add only the new rows from a file or query. A table that grows can be "
    "summarized with --watermark."
)


@dataclass(frozen=True)
class Input:
    """One part. Data in memory and streams have no key, and are never recognized again."""

    key: str | None
    fingerprint: str | None
    rows: int = 0
    seal: str | None = None
    """While a part has this seal it need not be read for its fingerprint."""

    head: str | None = None
    """A digest of its first rows, in whatever format, by which a grown copy is known."""

    def holds(self, fingerprint: str | None) -> bool:
        """Files of format version 1 have only the part of a fingerprint before its colon."""
        return bool(self.fingerprint and f"{fingerprint}:".startswith(f"{self.fingerprint}:"))


class Contents:
    """A source's parts, set against a ledger."""

    def __init__(self, ledger: Sequence[Input], source: Source, plan: Plan) -> None:
        self._source, self._plan = source, plan
        self._ledger = [replace(record, key=_real(record.key)) for record in ledger]
        sealed = {(r.key, r.seal): r for r in self._ledger if r.seal}
        self._found: list[Input] = []
        for part in source.parts:
            key, seal = _real(part.key), part.seal
            known = sealed.get((key, seal or ""))
            mark = known.fingerprint if known else part.fingerprint(plan.read)
            self._found.append(Input(key, mark, seal=seal))
        marks = {record.fingerprint for record in self._found} - {None}
        self._present = marks | {mark.partition(":")[0] for mark in marks if mark}

    def missing(self) -> list[Input]:
        """What the ledger holds and the source does not."""
        return [r for r in self._ledger if r.rows and r.key and r.fingerprint not in self._present]

    def new(self) -> list[tuple[Part, Input]]:
        """The parts that the ledger lacks, each once. A copied or moved file is not new."""
        held = {record.fingerprint for record in self._ledger}
        gone = {record.key: record for record in self.missing()}
        heads = {record.head: record for record in self._ledger if record.head and record.rows}
        fresh = []
        for part, record in zip(self._source.parts, self._found, strict=True):
            mark = record.fingerprint
            if mark and held & {mark, mark.partition(":")[0]}:
                continue
            if record.key in gone:
                raise TallytreeError(
                    f"{part.key!r} has changed since it was summarized, and its old rows cannot be "
                    f"taken back out. {_CURES}"
                )
            held.add(mark)
            head = _head(part, self._plan) if mark and part.resumable else None
            if head in heads:
                raise TallytreeError(
                    f"{self._source.label if part.key is None else repr(part.key)} begins with the "
                    f"same rows as {heads[head].key or 'an input'!r}, which the summary holds, but "
                    f"has changed. {_CURES}"
                )
            fresh.append((part, replace(record, head=head)))
        for key in filter(None, gone) if fresh else ():
            if (
                any(fnmatchcase(key, scope) for scope in self._source.scopes)
                and not Path(key).exists()
            ):
                raise TallytreeError(
                    f"{key!r} has gone from {self._source.label} and other files have come, which "
                    "is how a rewrite looks. If it is one, summarize anew. If the new files hold "
                    "only new rows, give them by name."
                )
        return fresh

    def ledger(self) -> list[Input]:
        """The ledger, with files that have moved under their new keys."""
        places = {r.fingerprint: r for r in self._found if r.seal}
        keys = {record.key for record in self._found}
        return [
            replace(record, key=now.key, seal=now.seal)
            if (now := places.get(record.fingerprint))
            and record.key
            and (record.key in keys or not Path(record.key).exists())
            else record
            for record in self._ledger
        ]


def _real(key: str | None) -> str | None:
    return key if key is None or "::" in key else os.path.realpath(key)


def _head(part: Part, plan: Plan) -> str | None:
    columns = sorted((c for c in plan.columns if c.kind != "nested"), key=lambda c: c.name)
    request = Request(tuple(column.name for column in columns), batch_rows=_HEAD_ROWS)
    lines: list[list[object]] = [[] for _ in columns]
    try:
        for piece in part.pieces():
            with closing(batch for batch in piece.batches(request)) as batches:
                while len(lines[0]) < _HEAD_ROWS and (batch := next(batches, None)) is not None:
                    for line, column, array in zip(lines, columns, batch.columns, strict=True):
                        array = array.dictionary_decode() if hasattr(array, "dictionary") else array
                        line += as_plain(as_values(array, column))[: _HEAD_ROWS - len(line)]
            if len(lines[0]) == _HEAD_ROWS:
                break
    except TallytreeError:  # A column that is left out need not be there, nor readable.
        return None
    changes = sum(one != other for line in lines for one, other in pairwise(line))
    return (
        hashlib.sha256(repr(lines).encode()).hexdigest()[:32]
        if changes >= _FEWEST_CHANGES
        else None
    )


def combined(ledgers: Sequence[Sequence[Input]]) -> list[Input]:
    """The ledger of a merge, in which no input may stand twice."""

    def marks(record: Input) -> set[str]:
        short = (record.fingerprint or "").partition(":")[0]
        return {*filter(None, (_real(record.key), short, record.head))} if record.rows else set()

    owners = Counter(mark for ledger in ledgers for mark in set().union(*map(marks, ledger)))
    records = [record for ledger in ledgers for record in ledger]
    for record in records:
        if any(owners[mark] > 1 for mark in marks(record)):
            what = "the same rows" if record.key is None else repr(record.key)
            raise TallytreeError(
                f"Two of the summaries hold {what}, which a merge would count twice. "
                "Merge only summaries of different inputs."
            )
    return records
