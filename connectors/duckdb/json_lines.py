"""JSON lines, or one array of objects, through DuckDB. Every row has a say in the types."""

import glob
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import compress
from operator import not_

import pyarrow as pa

from tallytree.connectors.duckdb.database import (
    DUCKDB_ERRORS,
    Relation,
    literal,
    scratch_cursor,
)
from tallytree.connectors.duckdb.relations import RelationSource
from tallytree.connectors.failures import explained
from tallytree.connectors.files.formats import DataFile, suffix_of
from tallytree.connectors.files.parts import StreamedPart
from tallytree.connectors.source import Request
from tallytree.connectors.table_names import identifier
from tallytree.errors import TallytreeError

_MEGABYTES = 160
_AS_IT_IS = "records = true, hive_partitioning = false"
_GUESSING = "sample_size = -1, field_appearance_threshold = 0, map_inference_threshold = -1"
"""By default, a late 1.5 would be read as 2, and late or rare keys would be lost."""

_MIXED = re.compile(r"\bJSON(?=[\[,)]|$)")
"""The type of a key whose values are of mixed types. It is read as text, without JSON's quotes."""

_ISO = r"'^\d{4}-\d\d-\d\d'"


class JsonPart(StreamedPart):
    def __init__(self, found: DataFile) -> None:
        super().__init__(found)
        # DuckDB does not read past a byte order mark.
        local = found.local(self, len(BOM_UTF8) if found.head.startswith(BOM_UTF8) else 0)
        path, packing = literal(glob.escape(local)), found.compression or "uncompressed"
        call = f"read_json({path}, compression = '{packing}', {_AS_IT_IS}, "

        def read_as(types: dict[str, str]) -> None:
            pairs = (f"{literal(name)}: {literal(kind)}" for name, kind in types.items())
            self._sql = f"FROM {call}format = 'auto', columns = {{{', '.join(pairs)}}})"

        self._sql = f"FROM {call}{_GUESSING})"
        cure = "Check that each line is one object, with each key once."
        with explained(f"Cannot read {self.key!r} as JSON", cure, DUCKDB_ERRORS):
            with self._relation(0) as relation:
                kinds = (_MIXED.sub("VARCHAR", str(kind)) for kind in relation.types)
                types = dict(zip(relation.columns, kinds, strict=True))
            # DuckDB would take the code 12-03-01 for a date.
            timed = [name for name in types if re.fullmatch(r"DATE|TIMESTAMP[ A-Z]*", types[name])]
            read_as(types | dict.fromkeys(timed, "VARCHAR"))
            tests = (f"bool_and(regexp_matches({identifier(name)}, {_ISO}))" for name in timed)
            with self._relation(0) as relation:
                [(self.rows, *iso)] = relation.aggregate(", ".join(["count(*)", *tests])).fetchall()
            read_as(types | dict.fromkeys(compress(timed, map(not_, iso)), "VARCHAR"))
        if self.rows == 1 and suffix_of(found.path) == ".json" and _wraps_rows([*types.values()]):
            raise TallytreeError(
                f"{self.key!r} is one object with the table inside it. Save one object for each "
                'row, as pandas does with orient="records".'
            )
        self._rows = RelationSource(self._relation, repr(self.key), lambda: None)
        self.schema = self._rows.schema

    @contextmanager
    def _relation(self, _: int) -> Iterator[Relation]:
        with scratch_cursor(_MEGABYTES) as cursor:
            yield cursor.sql(self._sql)

    def read(self, names: list[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        return self._rows.pieces()[0].batches(Request(tuple(names), batch_rows=batch_rows))


def _wraps_rows(types: list[str]) -> bool:
    listed = any(kind.endswith((")[]", "[][]")) for kind in types)
    return listed or all(kind.startswith("STRUCT") for kind in types)
