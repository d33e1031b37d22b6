"""Writing a label for every row, to Parquet or DuckDB, here or on an executor's workers."""

import os
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tallytree.cluster.method import RARE_GROUPS, method_named
from tallytree.cluster.segments import Segments
from tallytree.connectors import Piece, Request, Source, open_sink
from tallytree.label.folder import part_name, replacing_folder
from tallytree.label.identity import Carried
from tallytree.label.labeller import Labeller
from tallytree.label.outliers import Outliers
from tallytree.label.rows import Batch, labelling_request, scan, unseen_by_column
from tallytree.leaves.reduced import free_name
from tallytree.runtime.arrays import Ints
from tallytree.runtime.atomic import StrPath
from tallytree.runtime.threads import ThreadPool
from tallytree.scan.reading import Progress
from tallytree.scan.remote import in_order, ranges
from tallytree.storage import envelope
from tallytree.storage.models import segments_from, segments_record


@dataclass(frozen=True)
class Assigned:
    rows: int
    unlabelled: int
    """The rows that got -1."""

    unseen: dict[str, int]
    """By column, the rows with a value that the summary never met."""

    column: str
    """The name of the label column."""


@dataclass(frozen=True)
class Output:
    """What is written beside the label."""

    carried: Carried
    names: Sequence[str] | None
    """By segment, in the order of the fit."""

    confidence: bool
    outlier: bool
    rare: bytes | None = None
    """A packed model of rare groups in the same codes."""

    def schema(self, segments: Segments) -> pa.Schema:
        fields = [field.with_name(name) for name, field in self.carried.fields.items()]
        ours = [
            (label := segments.method.label, pa.int32(), True),
            (f"{label}_name", pa.string(), self.names is not None),
            ("confidence", pa.float64(), self.confidence),
            ("outlier_score", pa.float64(), self.outlier),
            ("outlier_columns", pa.list_(pa.string()), self.outlier),
            (method_named(RARE_GROUPS).label, pa.int32(), self.rare is not None),
        ]
        return pa.schema(
            fields
            + [(free_name(n, self.carried.fields), kind) for n, kind, wanted in ours if wanted]
        )


def writes_into(source: Any, target: Any, table: str | None) -> bool:
    """Whether the labels go into the source's own DuckDB file, which must then open for writing."""
    places = [*(source if isinstance(source, list | tuple) else [source]), target]
    if table is None or not all(isinstance(place, str | os.PathLike) for place in places):
        return False
    return len({os.path.realpath(Path(place).expanduser()) for place in places}) == 1


def write_here(
    segments: Segments,
    source: Source,
    output: Output,
    target: Any,
    table: str | None,
    overwrite: bool,
    thread_pool: ThreadPool,
    progress: Progress | None,
) -> Assigned:
    request = labelling_request(segments.active, source, output.carried.stored)
    schema = output.schema(segments)
    with open_sink(target, schema, table=table, overwrite=overwrite, source=source) as sink:
        output.carried.check_fit(source, sink.schema)
        totals = _no_counts(segments)
        with closing(
            _labelled(segments, output.carried.pieces(source), request, output, schema, thread_pool)
        ) as batches:
            for batch, counts in batches:
                sink.write(batch)
                totals += counts
                if progress:
                    progress(int(totals[0]), source.rows)
    return _report(segments, totals, schema.names[len(output.carried.fields)])


def write_remotely(
    segments: Segments,
    source: Source,
    output: Output,
    folder: StrPath,
    overwrite: bool,
    executor: Executor,
    progress: Progress | None,
) -> Assigned:
    """One file a range of row groups. The folder appears when all are written."""
    request = labelling_request(segments.active, source, output.carried.stored)
    schema = output.schema(segments)
    packed = envelope.to_bytes(segments_record(segments))
    totals = _no_counts(segments)
    with replacing_folder(folder, overwrite, source.paths) as temporary:
        jobs = (
            (packed, pieces, request, output, schema, temporary / part_name(number))
            # A source without rows gives one empty file, which still has the columns.
            for number, pieces in enumerate(
                [*ranges(output.carried.pieces(source), source.rows, source.label)] or [[]]
            )
        )
        with closing(in_order(executor, _write_range, jobs)) as results:
            for _, counts in filter(None, results):
                totals += counts
                if progress:
                    progress(int(totals[0]), source.rows)
    return _report(segments, totals, schema.names[len(output.carried.fields)])


def _write_range(
    packed: bytes,
    pieces: list[Piece],
    request: Request,
    output: Output,
    schema: pa.Schema,
    path: StrPath,
) -> Ints:
    segments = segments_from(envelope.from_bytes(packed))
    totals = _no_counts(segments)
    with ThreadPool(1) as thread_pool, open_sink(path, schema) as sink:
        for batch, counts in _labelled(segments, pieces, request, output, schema, thread_pool):
            sink.write(batch)
            totals += counts
    return totals


def _no_counts(segments: Segments) -> Ints:
    """Zeros for what `_labelled` counts."""
    return np.zeros(2 + len(segments.active.layout.categorical), np.int64)


def _labelled(
    segments: Segments,
    pieces: Iterable[Piece],
    request: Request,
    output: Output,
    schema: pa.Schema,
    thread_pool: ThreadPool,
) -> Generator[tuple[pa.RecordBatch, Ints], None, None]:
    """Each batch of output, with its rows, its unlabelled rows, and its unseen values by column."""
    labeller = Labeller.of(segments)
    names = pa.array([*(output.names or ()), None], pa.string())
    outliers, layout = Outliers.of(segments) if output.outlier else None, segments.active.layout
    rare = Labeller.of(segments_from(envelope.from_bytes(output.rare))) if output.rare else None

    def work(batch: Batch) -> tuple[pa.RecordBatch, Ints]:
        best = labeller.components(batch)[0]
        labels, segment = segments.label_of.astype(np.int32)[best], np.append(segments.owner, -1)
        columns = [*batch.extra.columns, pa.array(labels)]
        if output.names is not None:
            columns.append(names.take(segment[best] % len(names)))
        if output.confidence:
            columns.append(pa.array(labeller.confidence(batch, best)))
        if outliers:
            score, why = outliers(batch, segment[best])
            columns += [pa.array(score), outliers.names(layout, why)]
        if rare:
            columns.append(pa.array(rare.labels(batch.in_scale(rare.segments.active.layout.scale))))
        counts = np.array([len(batch), np.count_nonzero(labels < 0), *batch.unseen])
        return pa.RecordBatch.from_arrays(columns, schema.names), counts

    return scan(segments.active, pieces, request, work, thread_pool, output.carried.columns)


def _report(segments: Segments, totals: Ints, column: str) -> Assigned:
    rows, unlabelled, *unseen = totals.tolist()
    return Assigned(rows, unlabelled, unseen_by_column(segments.active, unseen), column)
