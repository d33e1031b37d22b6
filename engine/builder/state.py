"""All that a summary holds.

Blocks end at fixed row numbers, wherever an input ends. So the rows after the last whole block
wait in a tail, and what users see is a copy of the builder that has taken the tail in and has a
scale fitted to all rows. More rows continue from the builder and the tail, exactly as if they had
come in the same run.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tallytree.builder.builder import SummaryBuilder
from tallytree.builder.ledger import Input
from tallytree.builder.settings import Settings
from tallytree.encoding.blocks import Chunk, pack
from tallytree.encoding.columns import Plan
from tallytree.runtime.threads import ThreadPool


@dataclass
class State:
    plan: Plan
    builder: SummaryBuilder
    tail: Chunk | None = None
    ledger: Sequence[Input] = ()
    settled: SummaryBuilder | None = None

    @property
    def settings(self) -> Settings:
        return self.builder.budget.settings

    @property
    def n_rows(self) -> int:
        return self.builder.position + (0 if self.tail is None else len(self.tail))

    @property
    def nbytes(self) -> int:
        held = self.builder, self.tail, None if self.settled is self.builder else self.settled
        return sum(part.nbytes for part in held if part is not None)

    def view(self) -> SummaryBuilder:
        """The builder of all the rows."""
        if self.settled is not None:
            return self.settled
        if self.tail is None and self.builder.fitted:
            self.settled = self.builder
            return self.builder
        settled = self.builder.copy()
        if self.tail is not None:
            with ThreadPool(1) as thread_pool:
                settled.add(pack([self.tail]), thread_pool)
        settled.refit()
        self.settled = settled.at_rest()
        return settled


@dataclass(frozen=True)
class Unfinished:
    """A run at the end of a block: its builder, and how far it had read each of its parts."""

    builder: SummaryBuilder
    records: Sequence[Input]
