"""All that a summary holds.

Blocks end at fixed row numbers, wherever an input ends. So the rows after the last whole block
wait in a tail, and what users see is a copy of the tally that has taken the tail in and has a
scale fitted to all rows. More rows continue from the tally and the tail, exactly as if they had
come in the same run.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tallytree.encoding.blocks import Chunk, pack
from tallytree.encoding.columns import Plan
from tallytree.ledger import Record
from tallytree.parallel import Team
from tallytree.settings import Settings
from tallytree.tally import Tally


@dataclass
class State:
    plan: Plan
    tally: Tally
    tail: Chunk | None = None
    ledger: Sequence[Record] = ()
    settled: Tally | None = None

    @property
    def settings(self) -> Settings:
        return self.tally.budget.settings

    @property
    def n_rows(self) -> int:
        return self.tally.position + (0 if self.tail is None else len(self.tail))

    @property
    def nbytes(self) -> int:
        held = self.tally, self.tail, None if self.settled is self.tally else self.settled
        return sum(part.nbytes for part in held if part is not None)

    def view(self) -> Tally:
        """The tally of all the rows."""
        if self.settled is not None:
            return self.settled
        if self.tail is None and self.tally.fitted:
            self.settled = self.tally
            return self.tally
        settled = self.tally.copy()
        if self.tail is not None:
            with Team(1) as team:
                settled.add(pack([self.tail]), team)
        settled.refit()
        self.settled = settled.at_rest()
        return settled


@dataclass(frozen=True)
class Unfinished:
    """A run at the end of a block: its tally, and how far it had read each of its parts."""

    tally: Tally
    records: Sequence[Record]
