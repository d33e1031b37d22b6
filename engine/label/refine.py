"""Further passes over the rows: Lloyd's steps or EM, and exact statistics for each segment."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from tallytree.cluster.family import TOLERANCE, Family, posterior
from tallytree.cluster.resampling import is_open_to_search, searched_again
from tallytree.cluster.scorer import Scorer
from tallytree.cluster.segments import Segments, by_size
from tallytree.errors import no_rows
from tallytree.label.labeller import Labeller
from tallytree.label.rows import Batch, Scanner
from tallytree.label.sampling import Hashes, RowSample
from tallytree.leaves.sample import SampledRows
from tallytree.leaves.stats import GroupStats
from tallytree.runtime.arrays import Codes, Floats, Ints
from tallytree.runtime.jit import kernel
from tallytree.tree.entries import Points, Rows, add_rows, column_count, new_entries

Result = TypeVar("Result")

_HELD_BYTES = 48_000_000
"""A source this small is read once and kept, encoded, for all passes."""

PASSES, HELD_PASSES = 4, 200


class Passes:
    """Reads a source again and again, with the profiled columns and the row weights."""

    def __init__(self, segments: Segments, scanner: Scanner) -> None:
        self._leaves, self._scanner = segments.leaves, scanner
        self._categorical, self.slots, self.numeric = segments.leaves.positions(
            segments.active.layout.plan.read
        )
        self._held: list[Batch] | None = None
        self._first, self.thread_pool = True, scanner.thread_pool

    def under(self, segments: Segments) -> "Passes":
        """For segments with another scale."""
        return Passes(segments, self._scanner)

    @property
    def cheap(self) -> bool:
        return self._held is not None

    def __call__(self, work: Callable[[Batch], Result]) -> Iterator[Result]:
        if self._held is not None:
            yield from self._scanner.thread_pool.stream(work, self._held)
            return
        held: list[Batch] | None = [] if self._first else None
        size, self._first = 0, False
        for batch, result in self._scanner(self._leaves, lambda batch: (batch, work(batch))):
            size += batch.rows.points.codes.nbytes + 3 * batch.rows.raw.nbytes + 8 * len(batch)
            held = None if held is None or size > _HELD_BYTES else [*held, batch]
            yield result
        self._held = held
        if not size:
            raise no_rows(self._scanner.source.label)

    def active(self, batch: Batch) -> Batch:
        """The batch in the layout of `segments.active`."""
        (weight, (codes, coords), raw, scaled), categorical, numeric = (
            batch.rows,
            self._categorical,
            self.numeric,
        )
        if (len(categorical), len(numeric)) == (len(codes), len(raw)):
            return batch
        rows = Rows(
            weight, Points(codes[categorical], coords[numeric]), raw[numeric], scaled[numeric]
        )
        return Batch(rows, batch.extra, batch.unseen[categorical])


@dataclass(frozen=True)
class Measured:
    """What one pass finds under one scorer."""

    scorer: Scorer
    objective: float
    stats: GroupStats
    """By segment, and last the rows in none."""

    sums: Floats
    """By component, the statistics from which the next scorer is estimated."""


def measure(segments: Segments, scorer: Scorer, family: Family | None, passes: Passes) -> Measured:
    """Without a family, only `stats` is of use."""
    labeller, layout, k = Labeller(segments, scorer), segments.leaves.layout, len(segments)
    segment_of = np.append(segments.owner, -1) % (k + 1)
    width = segments.problem.width

    def work(batch: Batch) -> tuple[Ints, Rows, float, Floats]:
        active, weight = passes.active(batch), batch.rows.weight
        best, top = labeller.components(active)
        sums = np.zeros((width, len(scorer) if family else 0))
        rows = active.rows
        gather = segments.problem.offsets, rows.points.codes, rows.scaled, weight
        if family and family.soft:
            for span, scores in labeller.scores(active):
                shares, top[span] = posterior(scores)
                _gather(*gather, span.start, np.zeros(len(shares), np.int64), shares, sums)
        elif family:
            _gather(*gather, 0, np.maximum(best, 0), (best >= 0)[:, None].astype(float), sums)
        return np.where(weight > 0, segment_of[best], -1), batch.rows, float(top @ weight), sums

    entries = new_entries(k + 1, layout.offsets, np.ones(len(layout.numeric)))
    objective, sums = 0.0, np.zeros((width, len(scorer) if family else 0))
    for segment, rows, score, more in passes(work):
        add_rows(rows, segment, entries, k + 1, 0, column_count(entries))
        objective, sums = objective + score, sums + more
    return Measured(scorer, objective, GroupStats.of(entries, k + 1), sums.T)


def refined(
    segments: Segments, family: Family | None, passes: Passes, most: int | None
) -> Segments:
    """Keeps a step only once a pass has shown that it gains, and that it empties no segment.

    For segments that are open to it, the first step is a search on a sample of the rows.
    """
    done = 0
    if family and is_open_to_search(segments):
        found = searched_again(segments, _sampled(segments, passes), passes.thread_pool)
        if found is not None:
            segments, done = found, 1
            family, passes = replace(family, problem=found.problem), passes.under(found)
    best = measure(segments, segments.scorer, family if done != most else None, passes)
    if most is None:
        most = HELD_PASSES if passes.cheap else PASSES
    while family and done < most:
        problem, done = family.problem, done + 1
        sums = best.sums * (problem.total.weight[0] / best.sums[:, 0].sum())
        # What the summary never counted, or ignores, cannot get a probability now.
        problem.split(sums).counts[:, problem.total.counts[0] == 0] = 0
        trial = measure(segments, family.estimate(sums), family, passes)
        gain = trial.objective - best.objective
        if gain <= 0 or ((trial.stats.weight == 0) & (best.stats.weight > 0))[:-1].any():
            break
        best = trial
        if gain < TOLERANCE * abs(best.objective):
            break
    return with_stats(replace(segments, scorer=best.scorer), best.stats)


def _sampled(segments: Segments, passes: Passes) -> SampledRows:
    sample = RowSample(segments.active)

    def work(batch: Batch) -> tuple[Rows, Hashes]:
        rows = passes.active(batch).rows
        return rows, sample.hashes(rows)

    for rows, hashes in passes(work):
        sample.add(rows, hashes)
    return sample.rows()


def with_stats(segments: Segments, measured: GroupStats) -> Segments:
    """The segments with the exact statistics of a pass."""
    stats = measured.grouped(np.append(np.arange(len(segments)), -1), len(segments))
    numeric = segments.labels if segments.matched else by_size(stats.weight)
    return replace(segments, stats=stats, everyone=measured.total(), labels=numeric)


@kernel
def _gather(
    offsets: Ints,
    codes: Codes,
    scaled: Floats,
    weight: Floats,
    first: int,
    start: Ints,
    shares: Floats,
    sums: Floats,
) -> None:
    """Add row first + i to the components from start[i] on, in the given shares."""
    numeric, width = scaled.shape[0], shares.shape[1]
    for index in range(len(start)):
        row, mine, span = first + index, shares[index], slice(start[index], start[index] + width)
        for c in range(width):
            mine[c] *= weight[row]
        for j in range(-1, codes.shape[0]):
            line = sums[0 if j < 0 else 1 + offsets[j] + codes[j, row], span]
            for c in range(width):
                line[c] += mine[c]
        for j in range(numeric):
            power = 1.0
            for order in range(0 if np.isnan(scaled[j, row]) else 3):
                line = sums[1 + offsets[-1] + order * numeric + j, span]
                for c in range(width):
                    line[c] += mine[c] * power
                power *= scaled[j, row]
