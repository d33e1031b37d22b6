"""JSON lines, or one array of objects, through DuckDB. Every row has a say in the types."""

import glob
from collections.abc import Iterator
from contextlib import closing, contextmanager

import pyarrow as pa

from tallytree.connectors.duckdb.database import (
    DUCKDB_ERRORS,
    Database,
    Relation,
    literal,
)
from tallytree.connectors.duckdb.relations import RelationSource
from tallytree.connectors.failures import explained
from tallytree.connectors.files.formats import DataFile
from tallytree.connectors.files.parts import StreamedPart
from tallytree.connectors.source import Request

_MEGABYTES = 160
_AS_IT_IS = "records = true, hive_partitioning = false"
_GUESSING = "sample_size = -1, field_appearance_threshold = 0, map_inference_threshold = -1"
"""By default, a late 1.5 would be read as 2, and late or rare keys would be lost."""


class JsonPart(StreamedPart):
    def __init__(self, found: DataFile) -> None:
        super().__init__(found)
        path, packing = literal(glob.escape(found.local(self))), found.compression or "uncompressed"
        call = f"read_json({path}, compression = '{packing}', {_AS_IT_IS}, "
        self._sql = f"FROM {call}{_GUESSING})"
        cure = "Check that each line is one object, with each key once."
        with explained(f"Cannot read {self.key!r} as JSON", cure, DUCKDB_ERRORS):
            with self._relation(0) as relation:
                # A key whose values are of mixed types is text, without JSON's quotes.
                types = [str(kind).replace("JSON", "VARCHAR") for kind in relation.types]
                pairs = map("{}: {}".format, map(literal, relation.columns), map(literal, types))
            self._sql = f"FROM {call}format = 'auto', columns = {{{', '.join(pairs)}}})"
            with self._relation(0) as relation:
                ((self.rows,),) = relation.aggregate("count(*)").fetchall()
        self._rows = RelationSource(self._relation, repr(self.key), lambda: None)
        self.schema = self._rows.schema

    @contextmanager
    def _relation(self, _: int) -> Iterator[Relation]:
        with (
            closing(Database.open(":memory:", writable=True)) as database,
            database.cursor(_MEGABYTES) as cursor,
        ):
            yield cursor.sql(self._sql)

    def read(self, names: list[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        return self._rows.pieces()[0].batches(Request(tuple(names), batch_rows=batch_rows))
