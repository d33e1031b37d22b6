"""The public face of a summary."""

from concurrent.futures import Executor
from dataclasses import replace
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from tallytree.atomic import locked
from tallytree.birch.features import MEAN, SEEN, SQUARES
from tallytree.connectors import open_source
from tallytree.encoding.columns import CATEGORICAL, LEFT_OUT, NUMERIC, Plan
from tallytree.errors import TallytreeError, no_such, require
from tallytree.fitting import fit_segments
from tallytree.leaves import Layout, Leaves, Tallies
from tallytree.model import Model
from tallytree.parallel import Team
from tallytree.reduced import as_counts, as_table
from tallytree.scan.reading import Progress
from tallytree.scan.run import Run
from tallytree.state import State
from tallytree.storage.summaries import save_state


class Pooled(Enum):
    OTHER = "(other)"

    def __repr__(self) -> str:
        return "tallytree.OTHER"


OTHER = Pooled.OTHER
"""In `value_counts`, the rows of rare values that a full dictionary has forgotten."""


class Moments(NamedTuple):
    n: float
    """The rows, by weight, that hold a number."""

    mean: float
    variance: float
    """Of the population: the squared deviations over n."""


class Summary:
    """A table reduced to leaves of exact tallies. Made by `summarize`, `load` and `merge`."""

    def __init__(self, state: State) -> None:
        self._state = state

    def __repr__(self) -> str:
        size = f"{self.n_rows:,} rows, {len(self.columns)} columns, {self.n_leaves:,} leaves"
        return f"<tallytree.Summary of {size}>"

    @property
    def n_rows(self) -> int:
        return self._state.n_rows

    @property
    def total_weight(self) -> float:
        """The sum of the row weights; `n_rows` where there are none."""
        return self._state.view().weight

    @property
    def n_leaves(self) -> int:
        return self._state.view().tree.n_leaves

    @property
    def nbytes(self) -> int:
        """The size of all that the summary holds. It never passes `memory`."""
        self._state.view()
        return self._state.nbytes

    @property
    def plan(self) -> Plan:
        """Each column's role and the reason. A column is left out while it is constant."""
        plan, tally = self._state.plan, self._state.view()
        varies = {
            column.name: len(dictionary.values) > 1 or tally.tallied(j)[0] > 0
            for j, (column, dictionary) in enumerate(
                zip(plan.having(CATEGORICAL), tally.dictionaries, strict=True)
            )
        }
        spread = tally.sketch.high > tally.sketch.low
        varies |= {c.name: bool(v) for c, v in zip(plan.having(NUMERIC), spread, strict=True)}
        if not any(varies.values()):
            return plan
        columns = (
            c
            if c.chosen or varies.get(c.name, True)
            else replace(c, role=LEFT_OUT, reason="it is constant")
            for c in plan.columns
        )
        return replace(plan, columns=tuple(columns))

    @property
    def columns(self) -> list[str]:
        """The names of the columns that it summarizes, in the source's order."""
        return [column.name for column in self.plan.columns if column.role != LEFT_OUT]

    @property
    def pooled(self) -> dict[str, float]:
        """For each column with too many values, the rows that the leaves count as one value."""
        tally, texts = self._state.view(), self._state.plan.having(CATEGORICAL)
        rows = as_counts(np.array([tally.tallied(j)[0] for j in range(len(texts))]))
        return {column.name: n for column, n in zip(texts, rows.tolist(), strict=True) if n}

    def info(self) -> dict[str, Any]:
        """Sizes, settings, columns and inputs, as plain data."""
        state, rule = self._state, self._state.view().rule
        return {
            "kind": "summary",
            "n_rows": self.n_rows,
            "total_weight": self.total_weight,
            "n_leaves": self.n_leaves,
            "nbytes": self.nbytes,
            **vars(state.settings),
            "threshold": rule.threshold,
            "rebuilds": rule.rebuilds,
            "columns": self.columns,
            "plan": [vars(column).copy() for column in self.plan.columns],
            "pooled": self.pooled,
            "inputs": [{"key": record.key, "rows": record.rows} for record in state.ledger],
        }

    def _all_leaves(self) -> Leaves:
        """A view of the tree, constant columns too."""
        tally = self._state.view()
        values = tuple(dictionary.coded for dictionary in tally.dictionaries)
        layout = Layout(self._state.plan, values, tally.scale, tally.sketch.low, tally.sketch.high)
        return Leaves(layout, Tallies.of(tally.tree.leaves, tally.tree.n_leaves), self.n_rows)

    def leaves(self, *, spread: bool = False) -> pa.Table:
        """The reduced database: each leaf's modes, means and `weight`.

        `spread` adds NAME_count and NAME_variance for each numeric column.
        """
        leaves = self._all_leaves().under(self.plan)
        return as_table(leaves.layout, leaves.tallies, spread)

    def _position(self, name: str, role: str, other: str) -> int:
        columns = {column.name: column for column in self._state.plan.columns}
        if name not in columns:
            raise no_such("column", name, "the summary", self.columns)
        if (column := columns[name]).role == LEFT_OUT:
            raise TallytreeError(f"Column {name!r} was left out: {column.reason}.")
        if column.role != role:
            raise TallytreeError(f"Column {name!r} is {column.role}. Use {other}({name!r}).")
        return self._state.plan.having(role).index(column)

    def value_counts(self, column: str) -> dict[Any, float]:
        """{value: rows} for a categorical column, most frequent first. Null is None."""
        j, tally = self._position(column, CATEGORICAL, "moments"), self._state.view()
        dictionary, tallied = tally.dictionaries[j], tally.tallied(j)
        values, totals = dictionary.values.to_pylist(), dictionary.totals(tallied)
        if (forgotten := tallied[0] - dictionary.pooled.sum()) > 1e-13 * tallied[0]:
            values, totals = [*values, OTHER], np.append(totals, forgotten)
        rows = as_counts(totals).tolist()
        return {values[i]: rows[i] for i in np.argsort(-totals, kind="stable")}

    def moments(self, column: str) -> Moments:
        """The count, mean and variance of a numeric column, in its own units."""
        cell = self._all_leaves().total.moments[0, self._position(column, NUMERIC, "value_counts")]
        seen, mean, squares = cell[[SEEN, MEAN, SQUARES]].tolist()
        return Moments(seen, mean, squares / seen) if seen else Moments(0, np.nan, np.nan)

    def check(self) -> None:
        """Raise a `TallytreeError` if an invariant is broken."""
        state = self._state
        state.tally.check()
        state.view().check()
        if state.plan.weight is None:
            require(self.total_weight == self.n_rows, "the leaves hold every row once")
        require(self.nbytes <= state.settings.memory, "the summary fits its memory budget")

    def update(
        self,
        source: Any,
        *,
        threads: int | None = None,
        executor: Executor | None = None,
        progress: Progress | None = None,
        **reading: Any,
    ) -> Self:
        """Add the source's new rows, in place. If anything fails, the summary stays as it was.

        Files and tables that it holds already are skipped; data in memory is always added.
        """
        with open_source(source, **reading) as opened, Team(threads) as team:
            self._state = Run(self._state, opened).finish(team, executor, progress)
        return self

    def save(self, path: str | Path) -> None:
        """Write the summary atomically, in place of any file at `path`."""
        with locked(path):
            save_state(path, self._state)

    def cluster(
        self, k: int | None = None, method: Any = "mixture", *, match: Any = None, **options: Any
    ) -> Model:
        """Cluster the leaves. `k=None` chooses k. docs/clustering.md lists methods and options.

        With `match`, an earlier model or its path, segments that persist keep number and name.
        """
        model = Model(fit_segments(self._all_leaves().under(self.plan), k, method, **options))
        return model if match is None else model.matched_to(match)
