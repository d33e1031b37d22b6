"""CLICK on rows: exact counts from streaming passes, and all the clusters that hold a row."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from scipy import sparse

from tallytree.cluster.methods.click.box_index import BoxIndex, Words
from tallytree.cluster.methods.click.cliques import to_lifts
from tallytree.cluster.methods.click.draws import Draws
from tallytree.cluster.methods.click.effort import Effort
from tallytree.cluster.methods.click.mining import DenseBoxes, mine
from tallytree.cluster.methods.click.space import Space
from tallytree.cluster.scorer import Scorer
from tallytree.cluster.segments import Numbering, Segments, by_size
from tallytree.encoding.pairs import add_pairs
from tallytree.errors import no_rows
from tallytree.label.labeller import Labeller
from tallytree.label.passes import Passes
from tallytree.label.refine import measure, with_stats
from tallytree.label.rows import Batch, Scanner
from tallytree.leaves.stats import membership
from tallytree.runtime.arrays import Codes, Floats, Ints, Mask

Result = TypeVar("Result")

MOST_KINDS = 1 << 16
"""Of rows that differ in the boxes that hold them. Merging and expansion keep one of each."""

_MOST_CELLS = 1 << 23
_ROWS_AT_ONCE = 1 << 14


class _Kinds(NamedTuple):
    """Rows, of which those with equal signatures lie in the same boxes."""

    signature: Words
    weight: Floats
    codes: Codes

    def folded(self) -> "_Kinds":
        signature, first, kind = np.unique(self.signature, return_index=True, return_inverse=True)
        weight = np.asarray(np.bincount(kind, self.weight), np.float64)
        return _Kinds(signature, weight, self.codes.take(first, axis=1))


class RowCounts:
    """Answers each of CLICK's questions with one pass over the source."""

    exact = True
    least = float(np.finfo(float).tiny)

    def __init__(self, space: Space, passes: Passes) -> None:
        self.space, self._passes = space, passes
        pairs, self.weight = np.zeros((len(space.column),) * 2), 0.0
        for codes, weight in self._pass(lambda *rows: rows):
            add_pairs(space.offsets, codes, weight, pairs)
            self.weight += float(weight.sum())
        if not self.weight:
            raise no_rows("The source", " of a weight above 0")
        self.lifts = to_lifts(pairs, space, self.weight)

    def _pass(self, work: Callable[[Codes, Floats], Result]) -> Iterator[Result]:
        def in_slices(batch: Batch) -> list[Result]:
            rows = self._passes.active(batch).rows
            codes, starts = rows.points.codes[:, : len(batch)], range(0, len(batch), _ROWS_AT_ONCE)
            spans = (slice(start, start + _ROWS_AT_ONCE) for start in starts)
            return [work(np.ascontiguousarray(codes[:, s]), rows.weight[s]) for s in spans]

        for results in self._passes(in_slices):
            yield from results

    def supports(self, boxes: Mask, effort: Effort) -> Floats:
        offsets = self.space.offsets
        parts = self._pass(lambda *rows: BoxIndex.of_rows(offsets, *rows).supports(boxes))
        return sum(parts, np.zeros(len(boxes)))

    def table_for(self, boxes: Mask) -> BoxIndex | None:
        # Two of MOST_KINDS kinds share a 64-bit signature about once in 10^10 tables.
        tokens = np.random.default_rng(0).bit_generator.random_raw(len(boxes))
        offsets, columns = self.space.offsets, len(self.space.sizes)

        def kinds_in(codes: Codes, weight: Floats) -> _Kinds:
            signature = BoxIndex.of_rows(offsets, codes, weight).signatures(boxes, tokens)
            return _Kinds(signature, weight, codes).folded()

        held = _Kinds(np.empty(0, np.uint64), np.empty(0), np.empty((columns, 0), np.uint16))
        for more in self._pass(kinds_in):
            held = _Kinds._make(np.hstack([held[i], more[i]]) for i in range(3)).folded()
            if len(held.weight) > MOST_KINDS or held.codes.size > _MOST_CELLS:
                return None
        return BoxIndex.of_rows(offsets, held.codes, held.weight)


def refined_boxes(segments: Segments, passes: Passes) -> Segments:
    """The same search on the rows. A cluster whose boxes stay as they were keeps its name."""
    old = segments.results
    assert isinstance(old, DenseBoxes)
    new = mine(RowCounts(Space.of(segments.problem), passes), old.search)
    before = {boxes: cluster for cluster, boxes in enumerate(_boxes_by_cluster(old))}
    was = [before.get(boxes) for boxes in _boxes_by_cluster(new)]
    matched = segments.numbering is not None and None not in was
    fresh = replace(
        segments,
        labels=segments.labels[np.array(was)] if matched else np.arange(new.k),
        names=tuple(None if cluster is None else segments.names[cluster] for cluster in was),
        results=new,
        facts=new.facts,
        numbering=Numbering(segments.next_label) if matched else None,
    )
    scorer, owner = new.scorer(), new.owner
    if segments.owner[-1] >= 0:
        scorer, owner = _always_a_box(scorer, owner)
    fresh = _scored_by(fresh, scorer, owner)
    return with_stats(fresh, measure(fresh, scorer, None, passes).stats)


def _boxes_by_cluster(found: DenseBoxes) -> list[frozenset[bytes]]:
    clusters = (found.boxes[found.cluster == cluster] for cluster in range(found.k))
    return [frozenset(box.tobytes() for box in boxes) for boxes in clusters]


def _always_a_box(scorer: Scorer, owner: Ints) -> tuple[Scorer, Ints]:
    boxes = np.flatnonzero(owner >= 0)
    return scorer.take(boxes), owner[boxes]


def _scored_by(segments: Segments, scorer: Scorer, owner: Ints) -> Segments:
    group = Draws(segments.active, segments.options.get("seed", 0)).groups(scorer, owner)
    stats = segments.leaves.stats.grouped(group, len(segments))
    return replace(segments, scorer=scorer, owner=owner, group=group, stats=stats, everyone=None)


def with_nearest(segments: Segments) -> Segments:
    """A row in no box takes the one of whose conditions it fails fewest. The numbers stay."""
    nearest = _scored_by(segments, *_always_a_box(segments.scorer, segments.owner))
    return replace(nearest, numbering=segments.numbering or Numbering(segments.next_label))


def memberships(segments: Segments, scanner: Scanner) -> pa.ChunkedArray:
    labeller, labels = Labeller.of(segments), np.sort(segments.labels).astype(np.int32)
    ranks = np.append(by_size(-segments.labels), -1)[segments.owner]
    into = membership(ranks, len(segments)).T

    def lists(batch: Batch) -> list[pa.Array]:
        parts = []
        for _, scores in labeller.scores(batch):
            held = (sparse.csr_array(scores == 0) @ into).sorted_indices()
            parts.append(pa.ListArray.from_arrays(held.indptr, labels[held.indices]))
        return parts

    chunks = [part for parts in scanner.by_position()(segments.active, lists) for part in parts]
    return pa.chunked_array(chunks, pa.list_(pa.int32()))
