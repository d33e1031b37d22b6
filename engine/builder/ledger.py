"""Which files and tables a summary holds, so that none is counted twice or taken for another."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache
from itertools import islice, pairwise

from tallytree.connectors import Part, Request, Source
from tallytree.encoding.columns import Plan, as_plain, as_values
from tallytree.errors import TallytreeError
from tallytree.runtime.stores import each, is_remote, place_of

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

    where: str | None = None
    """The condition of the rows that were taken from it."""

    @property
    def lineage(self) -> str | None:
        """For a table with a log, what all its versions share."""
        lineage, versioned, _ = (self.fingerprint or "").partition("@")
        return lineage if versioned else None

    @property
    def marks(self) -> set[str]:
        """Two inputs that share one of these may share rows."""
        short = self.lineage or (self.fingerprint or "").partition(":")[0]
        return {*filter(None, (_real(self.key), short, self.head))} if self.rows else set()

    def holds(self, fingerprint: str | None) -> bool:
        """Files of format version 1 have only the part of a fingerprint before its colon."""
        return bool(self.fingerprint and f"{fingerprint}:".startswith(f"{self.fingerprint}:"))


class Contents:
    """A source's parts, set against a ledger."""

    def __init__(self, ledger: Sequence[Input], source: Source, plan: Plan) -> None:
        self._source, self._plan = source, plan
        records = [replace(record, key=_real(record.key)) for record in ledger]
        self._ledger = [record for record in records if record.where == source.where]
        self._others = [record for record in records if record.where != source.where]
        self._remote = any(map(is_remote, source.paths[:1]))
        sealed = {(r.key, r.seal): r for r in records if r.seal}

        def identify(part: Part) -> Input:
            key, seal = _real(part.key), part.seal
            known = sealed.get((key, seal or ""))
            mark = known.fingerprint if known else part.fingerprint(plan.read)
            return Input(key, mark, seal=seal, where=source.where)

        self._found = each(identify, source.parts, len(source.parts) > 1)
        marks = {record.fingerprint for record in self._found} - {None}
        self._present = marks | {mark.partition(":")[0] for mark in marks if mark}

    def missing(self) -> list[Input]:
        """What the ledger holds and the source does not."""
        lineages = {record.lineage for record in self._found} - {None}
        kept = (r for r in self._ledger if r.rows and r.key and r.lineage not in lineages)
        return [record for record in kept if record.fingerprint not in self._present]

    def new(self) -> list[tuple[Part, Input]]:
        """The parts that the ledger lacks, each once. A copied or moved file is not new."""
        held = {record.fingerprint for record in self._ledger}
        gone = {record.key: record for record in self.missing()}
        latest = {record.lineage: record.fingerprint for record in self._ledger if record.lineage}
        fresh = []
        for part, record in zip(self._source.parts, self._found, strict=True):
            mark = record.fingerprint
            if earlier := latest.get(record.lineage or ""):
                fresh += [(part.since(earlier), record)] if mark != earlier else []
            elif mark and held & {mark, mark.partition(":")[0]}:
                continue
            elif record.key in gone:
                raise TallytreeError(
                    f"{part.key!r} has changed since it was summarized, and its old rows cannot be "
                    f"taken back out. {_CURES}"
                )
            else:
                held.add(mark)
                fresh.append((part, record))
        # A look into an object costs a request for each column, and the first shows a rewrite.
        looked = 1 if self._remote else len(fresh)
        fresh[:looked] = map(self._with_head, fresh[:looked])
        self._refuse_overlaps([record for _, record in fresh])
        for key in filter(None, gone) if fresh else ():
            if any(fnmatchcase(key, scope) for scope in self._source.scopes) and not _exists(key):
                raise TallytreeError(
                    f"{key!r} has gone from {self._source.label} and other files have come, which "
                    "is how a rewrite looks. If it is one, summarize anew. If the new files hold "
                    "only new rows, give them by name."
                )
        return fresh

    def _with_head(self, fresh: tuple[Part, Input]) -> tuple[Part, Input]:
        part, record = fresh
        head = _head(part, self._plan) if record.fingerprint and part.resumable else None
        return part, replace(record, head=head)

    def _refuse_overlaps(self, fresh: Sequence[Input]) -> None:
        heads = {record.head: record for record in self._ledger if record.head and record.rows}
        for record in fresh:
            if (old := heads.get(record.head or "")) and not (
                old.lineage and old.lineage == record.lineage
            ):
                raise TallytreeError(
                    f"{self._source.label if record.key is None else repr(record.key)} begins with "
                    f"the same rows as {old.key or 'an input'!r}, which the summary holds, but "
                    f"has changed. {_CURES}"
                )
        if key := self._queried_or_whole(fresh):
            raise TallytreeError(
                f"The summary holds rows of {key.partition('::')[0]!r}, and a query beside the "
                "whole file would count some twice. Summarize anew, and choose rows with where=."
            )
        if old := _shared([self._others, [replace(record, rows=1) for record in fresh]]):
            rows = f"the rows where {old.where!r}" if old.where else "all rows"
            raise TallytreeError(
                f"The summary holds {rows} of {old.key or 'this input'!r}, and some could be "
                "counted twice. Give where= with another value or range of the same column."
            )

    def _queried_or_whole(self, fresh: Sequence[Input]) -> str | None:
        """The key of a file that is held and now queried, or that was queried and is now given."""
        if not fresh or not self._ledger:
            return None
        queried = {(_real(part.key), part.seal) for part in self._source.queried}
        given = {record.key for record in fresh}
        for old in (record for record in self._ledger if record.key and record.rows):
            file, query, _ = str(old.key).partition("::query ")
            if (old.key, old.seal) in queried or (query and _real(file) in given):
                return old.key
        return None

    def ledger(self) -> list[Input]:
        """The ledger, with files that have moved under their new keys."""
        places = {r.fingerprint: r for r in self._found if r.seal}
        keys = {record.key for record in self._found}
        return [
            replace(record, key=now.key, seal=now.seal)
            if (now := places.get(record.fingerprint))
            and record.key
            and (record.key in keys or not _exists(record.key))
            else record
            for record in self._ledger
        ] + self._others


def _exists(key: str) -> bool:
    return place_of(key.partition("::")[0]).exists()


def _real(key: str | None) -> str | None:
    return key if key is None or "::" in key or "://" in key else os.path.realpath(key)


def _head(part: Part, plan: Plan) -> str | None:
    columns = sorted(
        (c for c in plan.columns if c.kind != "nested" and not c.derived), key=lambda c: c.name
    )
    request = Request(tuple(column.name for column in columns), batch_rows=_HEAD_ROWS)
    lines: list[list[object]] = [[] for _ in columns]
    try:
        for piece in part.pieces() if columns else ():
            with closing(batch for batch in piece.batches(request)) as batches:
                while len(lines[0]) < _HEAD_ROWS and (batch := next(batches, None)) is not None:
                    for line, column, array in zip(lines, columns, batch.columns, strict=True):
                        array = array.dictionary_decode() if hasattr(array, "dictionary") else array
                        line += as_plain(as_values(array, column))[: _HEAD_ROWS - len(line)]
            if len(lines[0]) == _HEAD_ROWS:
                break
    except TallytreeError:  # A column that is left out need not be there, nor readable.
        return None
    changes = (1 for line in lines for one, other in pairwise(line) if one != other)
    if sum(islice(changes, _FEWEST_CHANGES)) < _FEWEST_CHANGES:
        return None
    return hashlib.sha256(repr(lines).encode()).hexdigest()[:32]


def _shared(ledgers: Sequence[Sequence[Input]]) -> Input | None:
    """An input whose rows may also be in a later one of the ledgers."""
    earlier: dict[str, dict[str | None, Input]] = defaultdict(dict)
    for ledger in ledgers:
        for record in ledger:
            for old in (old for mark in record.marks for old in earlier[mark].values()):
                if not _are_disjoint(old.where, record.where):
                    return old
        for record in ledger:
            for mark in record.marks:
                earlier[mark][record.where] = record
    return None


@cache
def _are_disjoint(one: str | None, other: str | None) -> bool:
    if one is None or other is None:
        return False
    from tallytree.connectors.filters.conditions import are_disjoint

    return are_disjoint(one, other)


def combined(ledgers: Sequence[Sequence[Input]]) -> list[Input]:
    """The ledger of a merge, in which no row may stand twice."""
    if record := _shared(ledgers):
        what = "the same rows" if record.key is None else repr(record.key)
        raise TallytreeError(
            f"Two of the summaries hold {what}, which a merge would count twice. "
            "Merge only summaries of different inputs."
        )
    return [record for ledger in ledgers for record in ledger]
