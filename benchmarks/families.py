"""Fifteen families of tables whose true model is known. Each draws its own k, columns and units.

A table is built from parts. A part has columns, and for each row and segment the log-probability of
the row's values, so that the labels which the true model would give are known too.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.spatial.distance import cdist, pdist
from scipy.special import softmax
from scipy.stats import norm, ortho_group

Random = np.random.Generator


@dataclass(frozen=True)
class Part:
    columns: Sequence[Any]
    log_chances: np.ndarray | float = 0.0


@dataclass(frozen=True)
class Drawn:
    table: pa.Table
    k: int
    likeliest: np.ndarray
    """Each row's label under the true model."""


class Recipe:
    def __init__(self, rng: Random, rows: int, ks: tuple[int, int], evenness: float = 8) -> None:
        """k lies in the closed range `ks`. A high `evenness` makes the segments' sizes alike."""
        self.rng, self.rows, self.k = rng, rows, self.between(*ks, rng=rng)
        self.sizes = rng.dirichlet([evenness] * self.k)
        self.truth = rng.choice(self.k, rows, p=self.sizes)

    def between(self, low: int, high: int, rng: Random | None = None) -> int:
        return int((rng or self.rng).integers(low, high, endpoint=True))

    def answers(self, chances: Sequence[np.ndarray]) -> Part:
        """A text column for each table of chances, of shape (segments, values)."""
        codes = [
            (np.log(own)[self.truth] + self.rng.gumbel(size=(self.rows, own.shape[1]))).argmax(1)
            for own in chances
        ]
        scores = sum(np.log(own).T[line] for own, line in zip(chances, codes, strict=True))
        return Part([*map(_text, codes)], scores)

    def tastes(self, columns: int, effect: float) -> Part:
        """Segments move the log-odds of a column's values by `effect` deviations."""
        odds = (
            self.rng.normal(self.rng.normal(size=values), effect, (self.k, values))
            for values in self.rng.integers(2, 13, columns)
        )
        return self.answers([softmax(own, axis=1) for own in odds])

    def gaussians(
        self,
        columns: int,
        apart: tuple[float, float],
        widths: tuple[float, float] = (1, 1),
        nulls: float = 0,
        then: Callable[[np.ndarray], np.ndarray] = np.asarray,
    ) -> Part:
        """The distance between the closest centres lies in `apart`. `then` maps the values."""
        pool = self.rng.random((400, columns))
        centres = pool[:1]
        while len(centres) < self.k:
            farthest = np.argsort(cdist(pool, centres).min(axis=1))[-40:]
            centres = np.vstack([centres, pool[self.rng.choice(farthest)]])
        centres *= self.rng.uniform(*apart) / pdist(centres).min()
        spreads = self.rng.uniform(*widths, centres.shape)
        values = self.rng.normal(centres[self.truth], spreads[self.truth])
        values[self.rng.random(values.shape) < nulls] = np.nan
        scores = [
            np.nansum(norm.logpdf(values, *own), 1) for own in zip(centres, spreads, strict=True)
        ]
        return Part(self.amounts(then(values)).columns, np.transpose(scores))

    def amounts(self, values: np.ndarray) -> Part:
        """Numbers that say nothing of the segments, each column in a unit of its own."""
        return Part([line * 10 ** self.rng.uniform(-1, 4) for line in values.T])

    def noise(self, columns: int) -> np.ndarray:
        return self.rng.normal(size=(self.rows, columns))

    def turned(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(values @ ortho_group.rvs(values.shape[1], random_state=self.rng))

    def stretched(self, values: np.ndarray) -> np.ndarray:
        lengths = np.geomspace(1, self.rng.uniform(3, 6), values.shape[1])
        return self.turned(self.turned(values) * lengths)

    def of(self, *parts: Part) -> Drawn:
        columns = [pa.array(own, from_pandas=True) for part in parts for own in part.columns]
        order = self.rng.permutation(len(columns))
        scores = np.zeros((self.rows, 1)) + np.log(self.sizes) + sum(p.log_chances for p in parts)
        table = pa.table({f"c{j}": columns[own] for j, own in enumerate(order)})
        return Drawn(table, self.k, scores.argmax(axis=1))


def _text(codes: np.ndarray, lacking: np.ndarray | None = None) -> pa.Array:
    names = [f"v{code}" for code in range(codes.max() + 1)]
    return pa.DictionaryArray.from_arrays(pa.array(codes, mask=lacking), names)


def blobs(rng: Random, rows: int) -> Drawn:
    r = Recipe(rng, rows, (2, 6))
    return r.of(r.gaussians(r.between(3, 8), (5, 8), nulls=0.03 * r.between(0, 1)))


def many_blobs(rng: Random, rows: int) -> Drawn:
    r = Recipe(rng, rows, (12, 20), 30)
    return r.of(r.gaussians(r.between(2, 4), (4, 6)))


def overlapping(rng: Random, rows: int) -> Drawn:
    r = Recipe(rng, rows, (2, 5), 20)
    return r.of(r.gaussians(r.between(2, 4), (3, 3.5)))


def slanted(rng: Random, rows: int) -> Drawn:
    r = Recipe(rng, rows, (2, 4))
    return r.of(r.gaussians(r.between(2, 6), (5, 7), then=r.stretched))


def in_a_row(rng: Random, rows: int) -> Drawn:
    """The segments alone make the numbers correlate."""
    r = Recipe(rng, rows, (2, 4))
    across = r.noise(r.between(1, 7))
    line = r.gaussians(1, (4.5, 7), then=lambda along: r.turned(np.hstack([along, across])))
    return r.of(line, r.tastes(4 * r.between(0, 2), 0))


def uneven_spread(rng: Random, rows: int) -> Drawn:
    r = Recipe(rng, rows, (3, 6))
    return r.of(r.gaussians(r.between(2, 3), (4, 5), widths=(0.6, 1.4)))


def weak_classes(rng: Random, rows: int) -> Drawn:
    """Each question has one segment that tends to say yes."""
    r, lean = Recipe(rng, rows, (2, 3), 20), rng.uniform(0.2, 0.3)
    signs = [2 * np.eye(r.k)[j % r.k] - 1 for j in range(r.between(9, 12))]
    return r.of(r.answers([0.5 + lean * np.outer(own, [1, -1]) for own in signs]))


def uneven_classes(rng: Random, rows: int) -> Drawn:
    r = Recipe(rng, rows, (3, 8), 3)
    return r.of(r.tastes(r.between(8, 15), 1.5))


def tight_classes(rng: Random, rows: int) -> Drawn:
    """Every column nearly repeats the others, and that is the structure."""
    r, slip = Recipe(rng, rows, (3, 7)), rng.uniform(0.01, 0.05)
    habits = [np.eye(8)[rng.choice(8, r.k, replace=False)] for _ in range(r.between(4, 7))]
    return r.of(r.answers([own + slip * (1 / 8 - own) for own in habits]))


def few_columns_matter(rng: Random, rows: int) -> Drawn:
    r = Recipe(rng, rows, (2, 4))
    return r.of(r.tastes(5, 2), r.tastes(15, 0), r.amounts(r.noise(6)))


def amounts(rng: Random, rows: int) -> Drawn:
    """Log-normal amounts that tell, and one that is mostly zero and does not."""
    r = Recipe(rng, rows, (2, 5))
    mostly_zero = np.where(rng.random((rows, 1)) < 0.6, 0, rng.gamma(0.8, size=(rows, 1)))
    spending = r.gaussians(3, (3, 3), then=lambda values: np.exp(0.6 * values))
    return r.of(r.tastes(5, 1.2), spending, r.amounts(mostly_zero))


def star_join(rng: Random, rows: int) -> Drawn:
    """Beside the segments are hierarchies, four measures of one size, and a left join."""
    r, unmatched = Recipe(rng, rows, (3, 5)), rng.random(rows) < 0.4
    levels = [
        _text(keys // width)
        for keys in rng.integers(120, size=(r.between(1, 2), rows))
        for width in (1, 4, 12, 40)[: r.between(3, 4)]
    ]
    joined = [_text(own, unmatched) for own in rng.integers(3, size=(r.between(3, 7), rows))]
    sizes = r.amounts(np.exp(r.noise(1) + r.noise(4) / 4))
    return r.of(r.tastes(8, 1.5), Part(levels), Part(joined), sizes)


def no_segments_text(rng: Random, rows: int) -> Drawn:
    r = Recipe(rng, rows, (1, 1))
    many = _text(rng.integers(r.between(20, 899), size=rows))
    return r.of(r.tastes(r.between(2, 11), 0), Part([many]))


def no_segments_skewed(rng: Random, rows: int) -> Drawn:
    r = Recipe(rng, rows, (1, 1))
    shapes = (
        rng.exponential(1, rows),
        rng.pareto(3, rows),
        rng.lognormal(0, 1, rows),
        rng.random(rows),
    )
    return r.of(r.tastes(3, 0), r.amounts(rng.permutation(shapes)[: r.between(1, 4)].T))


def no_segments_slanted(rng: Random, rows: int) -> Drawn:
    r = Recipe(rng, rows, (1, 1))
    values = r.stretched(r.noise(r.between(2, 8)))
    skewed = rng.random(values.shape[1]) < 0.4
    values[:, skewed] = np.exp(0.8 * values / values.std(axis=0))[:, skewed]
    return r.of(r.amounts(values))


FAMILIES = (
    *(blobs, many_blobs, overlapping, slanted, in_a_row, uneven_spread),
    *(weak_classes, uneven_classes, tight_classes, few_columns_matter, amounts, star_join),
    *(no_segments_text, no_segments_skewed, no_segments_slanted),
)
