"""The public face of a model."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa

from tallytree.arrays import Floats, Labels
from tallytree.atomic import locked
from tallytree.cluster import hierarchy
from tallytree.cluster.methods import METHODS
from tallytree.connectors import open_source
from tallytree.encoding.columns import LEFT_OUT
from tallytree.encoding.roles import Names, names_in
from tallytree.errors import TallytreeError, listing, whole_number
from tallytree.label.assign import Assigned, Output, write_here, write_remotely, writes_into
from tallytree.label.evaluate import evaluate
from tallytree.label.labeller import Labeller
from tallytree.label.refine import Passes, refined
from tallytree.label.rows import Scanner
from tallytree.parallel import Team
from tallytree.reduced import as_counts, centres_table
from tallytree.scan.reading import Progress
from tallytree.segments import Segments, by_size
from tallytree.storage import envelope
from tallytree.storage.models import load_segments, segments_record

if TYPE_CHECKING:
    from tallytree.cluster.click.rules import Rule
    from tallytree.explain.compare import Comparison
    from tallytree.explain.describe import Description

log = logging.getLogger("tallytree")


@contextmanager
def scanning(
    source: Any, threads: int | None = None, progress: Progress | None = None, **reading: Any
) -> Iterator[Scanner]:
    with open_source(source, **reading) as opened, Team(threads) as team:
        yield Scanner(opened, team, progress)


class Model:
    """Segments, and the rule that gives any row one. Made by `Summary.cluster` and `load`.

    Methods that read a source take `threads`, `progress`, and the options of `summarize` that
    say how to read it, such as `table` and `query`.
    """

    def __init__(self, segments: Segments) -> None:
        self._segments = segments

    def __repr__(self) -> str:
        return (
            f"<tallytree.Model of {self.k} segments by {self.method}, {len(self.columns)} columns>"
        )

    @property
    def k(self) -> int:
        return len(self._segments)

    @property
    def method(self) -> str:
        return self._segments.method

    @property
    def columns(self) -> list[str]:
        """The columns that a row needs in order to get a label."""
        return [c.name for c in self._segments.active.layout.plan.columns if c.role != LEFT_OUT]

    def _by_number(self, values: Sequence[Any]) -> dict[int, Any]:
        return dict(sorted(zip(self._segments.numbers.tolist(), values, strict=True)))

    @property
    def sizes(self) -> dict[int, float]:
        """Rows by segment: from the leaves, or exact after `refine` or `measure`."""
        return self._by_number(as_counts(self._segments.tallies.weight).tolist())

    @property
    def centers(self) -> pa.Table:
        """Each segment's number, modes, means and weight, in the user's units."""
        segments = self._segments
        return centres_table(segments.leaves.layout, segments.tallies, segments.numbers)

    @property
    def leaf_labels(self) -> Labels:
        """The segment of each row of `Summary.leaves()`."""
        return np.append(self._segments.numbers, -1).astype(np.int32)[self._segments.group]

    @property
    def k_scores(self) -> pa.Table | None:
        """The table behind a chosen k; None where k was given."""
        if (choice := self._segments.details.get("choice")) is None:
            return None
        ks = np.arange(len(choice["evidence"])) + 1
        return pa.table(
            {"k": ks, "evidence": choice["evidence"], "smallest_share": choice["smallest"]}
        )

    def info(self) -> dict[str, Any]:
        """The method, columns and sizes, as plain data."""
        segments = self._segments
        return {
            "kind": "model",
            "method": self.method,
            "k": self.k,
            "why_k": segments.details.get("choice", {}).get("reason"),
            "n_rows": segments.leaves.n_rows,
            "n_leaves": len(segments.leaves),
            "columns": self.columns,
            "sizes": self.sizes,
            **segments.details.get("facts", {}),
        }

    def _needs(self, what: str, *methods: str) -> None:
        if self.method not in methods:
            raise TallytreeError(
                f"{what} needs method={methods[0]!r}, and this model's is {self.method!r}."
            )

    @property
    def linkage(self) -> Floats:
        """A hierarchy's merges, as `scipy.cluster.hierarchy.dendrogram` takes them."""
        self._needs("A linkage", "hierarchical")
        return hierarchy.linkage(hierarchy.path_of(self._segments.details))

    def cut(self, k: int) -> "Model":
        """The same hierarchy, cut into k segments."""
        self._needs("A cut", "hierarchical")
        old = self._segments
        details = {key: value for key, value in old.details.items() if key != "choice"}
        owner = hierarchy.path_of(details).cut(whole_number("k", k, 1, len(old.owner)))
        group = owner[details["fine_group"]]
        tallies = old.leaves.tallies.grouped(group, k)
        numbers, names = by_size(tallies.weight), (None,) * k
        return Model(
            Segments(
                old.method,
                old.options,
                old.leaves,
                old.scorer,
                owner,
                group,
                tallies,
                numbers,
                names,
                details,
            )
        )

    def predict(self, source: Any, **options: Any) -> Labels:
        """A label for each row, in row order: -1 for a row in no segment, or wholly unseen."""
        labeller, active = Labeller.of(self._segments), self._segments.active
        labels, unseen = [np.empty(0, np.int32)], np.zeros(len(active.layout.texts), np.int64)
        with scanning(source, **options) as scanner:
            for more, new in scanner(active, lambda batch: (labeller.labels(batch), batch.unseen)):
                labels.append(more)
                unseen += new
        _tell_of_unseen(
            {c.name: int(n) for c, n in zip(active.layout.texts, unseen, strict=True) if n}
        )
        return np.concatenate(labels)

    def predict_proba(self, source: Any, **options: Any) -> Floats:
        """A mixture's membership probabilities: a column for each segment, in number order."""
        self._needs("predict_proba", "mixture")
        with scanning(source, **options) as scanner:
            parts = scanner(self._segments.active, Labeller.of(self._segments).probabilities)
            return np.vstack([np.empty((0, self.k)), *parts])

    def assign(
        self,
        source: Any,
        output: Any,
        *,
        keep: Names = None,
        output_table: str | None = None,
        names: bool = False,
        confidence: bool = False,
        outlier_score: bool = False,
        overwrite: bool = False,
        executor: Executor | None = None,
        **options: Any,
    ) -> Assigned:
        """Stream labels to a Parquet file, or to `output_table` of a DuckDB file or connection.

        With an executor, `output` becomes a folder of Parquet files.
        """
        writable = writes_into(source, output, output_table)
        with scanning(source, writable=writable, **options) as scanner:
            opened, segments, progress = scanner.source, self._segments, scanner.progress
            kept = list(dict.fromkeys(names_in(keep, opened.schema.names, opened.label)))
            titles = [self.names[n] for n in segments.numbers.tolist()] if names else None
            wanted = Output(kept, titles, confidence, outlier_score)
            if executor is None:
                done = write_here(
                    segments,
                    opened,
                    wanted,
                    output,
                    output_table,
                    overwrite,
                    scanner.team,
                    progress,
                )
            elif output_table is None:
                done = write_remotely(
                    segments, opened, wanted, Path(output), overwrite, executor, progress
                )
            else:
                raise TallytreeError(
                    "Workers write Parquet files. Leave out output_table or executor."
                )
        _tell_of_unseen(done.unseen)
        return done

    def refine(self, source: Any, *, passes: int | None = None, **options: Any) -> "Model":
        """A model fitted to the rows themselves, never worse on them than this one."""
        segments = self._segments
        most = None if passes is None else whole_number("passes", passes, 0, 10_000)
        with scanning(source, **options) as scanner:
            if most != 0 and not scanner.source.rereadable:
                raise TallytreeError(
                    "refine reads its source several times, and this is a stream. "
                    "Give a file or a table."
                )
            if self.method == "click" and most != 0:
                from tallytree.label.boxes import refined_boxes

                return Model(refined_boxes(segments, Passes(segments, scanner)))
            make = METHODS[self.method].family if self.method in METHODS and most != 0 else None
            family = make(segments.problem) if make else None
            return Model(refined(segments, family, Passes(segments, scanner), most))

    def measure(self, source: Any, **options: Any) -> "Model":
        """The same labels, with sizes and profiles counted exactly in one pass over the rows."""
        measured = self.refine(source, passes=0, **options)._segments
        return Model(replace(measured, numbers=self._segments.numbers))

    def evaluate(self, source: Any, label: str | None = None, **options: Any) -> dict[str, Any]:
        """Cost or log-likelihood a row, silhouette, and agreement with a `label` column."""
        with scanning(source, **options) as scanner:
            return evaluate(self._segments, scanner, label)

    @property
    def rules(self) -> "list[Rule]":
        """CLICK's clusters as rules, with support and lift."""
        from tallytree.cluster.click.rules import rules_of

        self._needs("A list of rules", "click")
        segments = self._segments
        return rules_of(segments.details, segments.active, segments.numbers)

    def memberships(self, source: Any, **options: Any) -> pa.ChunkedArray:
        """For each row, the list of all CLICK clusters that hold it."""
        from tallytree.label.boxes import memberships

        self._needs("memberships", "click")
        with scanning(source, **options) as scanner:
            return memberships(self._segments, scanner)

    def nearest(self) -> "Model":
        """The same CLICK clusters, where a row in none takes the nearest in place of -1."""
        from tallytree.label.boxes import with_nearest

        self._needs("nearest", "click")
        return Model(with_nearest(self._segments))

    @property
    def names(self) -> dict[int, str]:
        """Each segment's name: the user's, or one made from what sets it apart."""
        from tallytree.explain.describe import titles

        return self._by_number(titles(self._segments))

    def rename(self, names: Mapping[int, str]) -> Self:
        """Name segments by number, in place."""
        if not isinstance(names, Mapping):
            raise TallytreeError("rename maps numbers to names, as in {0: 'Regulars'}.")
        segments = self._segments
        numbers = segments.numbers.tolist()
        for number, name in names.items():
            if number not in numbers:
                raise TallytreeError(
                    f"There is no segment {number!r}. Use {listing(sorted(numbers))}."
                )
            if not isinstance(name, str) or not name.strip():
                raise TallytreeError(f"The name of segment {number} must be text, not {name!r}.")
        renamed = (names.get(n, old) for n, old in zip(numbers, segments.names, strict=True))
        self._segments = replace(segments, names=tuple(renamed))
        return self

    def matched_to(self, old: "Model | str | Path") -> "Model":
        """The same segments, under an earlier model's numbers and names where they persist."""
        from tallytree.explain.match import matched

        return Model(matched(self._segments, _segments_of(old)))

    def describe(self) -> "Description":
        """What each segment is: data that also shows itself in a terminal or a notebook."""
        from tallytree.explain.describe import describe

        return describe(self._segments)

    def report(self, path: str | Path) -> None:
        """Write one HTML file that explains the segments and works offline."""
        from tallytree.explain.report import write_report

        write_report(self._segments, path)

    def to_sql(self, table: str, dialect: str = "duckdb", **options: Any) -> str:
        """A SELECT of the table's columns plus `cluster`, equal to `predict` on every row."""
        from tallytree.explain.sql import to_sql

        return to_sql(self._segments, table, dialect, **options)

    def save(self, path: str | Path) -> None:
        """Write the model atomically, in place of any file at `path`."""
        with locked(path):
            envelope.write(path, segments_record(self._segments))


def compare(old: Model | str | Path, new: Model | str | Path) -> "Comparison":
    """Which segments grew, shrank, appeared or went, and which columns drifted."""
    from tallytree.explain.compare import comparison

    return comparison(_segments_of(old), _segments_of(new))


def _segments_of(model: Model | str | Path) -> Segments:
    if isinstance(model, Model):
        return model._segments
    if not isinstance(model, str | os.PathLike):
        raise TallytreeError(f"Give a model or the path of one, not a {type(model).__name__}.")
    return load_segments(model)


def _tell_of_unseen(unseen: Mapping[str, int]) -> None:
    if unseen:
        counts = ", ".join(f"{name!r}: {rows:,}" for name, rows in unseen.items())
        log.warning("Rows with values that the summary never saw, by column: %s.", counts)
