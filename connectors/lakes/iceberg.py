"""Iceberg tables, through pyiceberg. A version is a snapshot's ID."""

import logging
import re
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from tallytree.connectors.files.formats import DataFile
from tallytree.connectors.lakes.files import LakeFile
from tallytree.connectors.lakes.source import LakeSource, consulting
from tallytree.errors import TallytreeError, listing, needed, no_rows
from tallytree.runtime.stores import place_of, s3_settings

CATALOG = "iceberg://"
"""Starts the name of a catalog that pyiceberg's own configuration describes."""

log = logging.getLogger("tallytree")


def open_iceberg(
    source: Any, name: str | None, version: int | None, where: str | None
) -> "IcebergSource":
    """`source` is a table or a catalog, or else a folder, a metadata file or a catalog's name."""
    tables = needed("pyiceberg.table", "iceberg", "An Iceberg table")
    from pyiceberg.catalog import load_catalog

    pairs = zip(("s3.endpoint", "s3.region"), s3_settings(), strict=True)
    settings = {key: value for key, value in pairs if value}
    shown = source if isinstance(source, str) else ""
    with consulting(f"the Iceberg table {name or shown!r}".removesuffix(" ''"), shown):
        if shown.startswith(CATALOG):
            source = load_catalog(shown.removeprefix(CATALOG) or None, **settings)
        elif shown:
            source = tables.StaticTable.from_metadata(_metadata_file(shown), settings)
        if isinstance(source, tables.Table) != (name is None):
            raise TallytreeError(
                "An Iceberg catalog needs --table, as in shop.sales, and a table takes none."
            )
        return IcebergSource(source.load_table(name) if name else source, version, where)


def _metadata_file(path: str) -> str:
    """Only a catalog knows which is current. Without a hint, take the highest number."""
    folder = place_of(path) / "metadata"
    if path.endswith(".metadata.json") or (folder / "version-hint.text").exists():
        return path
    names = (re.fullmatch(r"v?(\d+)\b.*\.?metadata\.json", e.name) for e in folder.iterdir())
    numbered = sorted((int(found[1]), found[0]) for found in names if found)
    if len(dict(numbered)) < len(numbered) or not numbered:
        raise TallytreeError(
            f"{path!r} has metadata of several tables or of failed commits, such as "
            f"{listing([name for _, name in numbered[-2:]])}. Give its catalog or its file."
        )
    log.info("Reading the newest metadata, %r, without asking a catalog.", numbered[-1][1])
    return str(folder / numbered[-1][1])


class IcebergSource(LakeSource):
    kind = "Iceberg"

    def __init__(self, table: Any, version: int | None, where: str | None) -> None:
        from pyiceberg.io.pyarrow import schema_to_pyarrow

        self._table, scan = table, table.scan(snapshot_id=version)
        self._fields = scan.projection()
        if (snapshot := scan.snapshot()) is None:
            raise no_rows(f"The Iceberg table {table.location()!r}")
        known = {own.field_id: tuple(own.names) for own in table.name_mapping() or ()}
        self._stored_as = {
            field.name: (field.field_id, known.get(field.field_id, (field.name,)))
            for field in self._fields.fields
        }
        schema = schema_to_pyarrow(self._fields, include_field_ids=False)
        identity = table.location(), str(table.metadata.table_uuid), snapshot.snapshot_id
        super().__init__(*identity, schema, where)

    def files(self, version: int) -> list[LakeFile]:
        from pyiceberg import expressions as e

        tests = {"<": e.LessThan, "<=": e.LessThanOrEqual, ">": e.GreaterThan}
        tests |= {">=": e.GreaterThanOrEqual}
        scan, current = self._table.scan(snapshot_id=version), self._table.schema()
        for term, sign, values in self.comparisons:
            # A filter is bound to the newest names, even at an older snapshot.
            name = current.find_column_name(self._stored_as[term][0])
            if name and sign != "!=" and "." not in name:
                scan = scan.filter(
                    e.In(name, values) if sign == "=" else tests[sign](name, *values)
                )
        return [self._file(task) for task in scan.plan_files()][::-1]  # It gives the newest first.

    def _file(self, task: Any) -> LakeFile:
        from pyiceberg.io.pyarrow import _read_all_delete_files

        data, io = task.file, self._table.io
        if data.file_format.name != "PARQUET":
            raise TallytreeError(
                f"{self.label} has {data.file_format.name} files. Rewrite them as Parquet."
            )
        constants = {field.name: field.initial_default for field in self._fields.fields}
        for place, field in enumerate(self._table.specs()[data.spec_id].fields):
            if str(field.transform) == "identity":
                constants[self._fields.find_column_name(field.source_id)] = data.partition[place]
        lists = (
            _read_all_delete_files(io, [task]).get(data.file_path, ()) if task.delete_files else ()
        )
        gone = np.zeros(data.record_count if lists else 0, bool)
        for positions in lists:
            gone[positions.to_numpy()] = True
        path = re.sub(r"^file:(//)?", "", data.file_path)
        found = DataFile(
            path, "Parquet", opener=partial(_open, io, path) if "://" in path else None
        )
        deleted = np.packbits(gone).tobytes()
        return LakeFile(
            found, f"{data.file_path} {gone.sum()}", self._stored_as, constants, deleted
        )

    def steps(self, earlier: int) -> list[tuple[int, bool]] | None:
        steps, version = [], self.version
        while (snapshot := self._table.snapshot_by_id(version)) and version != earlier:
            steps.append(
                (version, bool(snapshot.summary) and snapshot.summary.operation.name == "REPLACE")
            )
            version = snapshot.parent_snapshot_id
        return steps[::-1] if snapshot else None


def _open(io: Any, path: str) -> pa.NativeFile:
    """A catalog can hand out credentials, which only the table's own `FileIO` has."""
    file = io.new_input(path).open()
    return file if isinstance(file, pa.NativeFile) else pa.PythonFile(file, "r")
