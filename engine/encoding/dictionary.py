"""The values of a categorical column, and which of them the leaves count on their own.

Every value in the dictionary has an exact total. The most frequent ones also have a code, and so
a count in each leaf; the rest share OTHER_CODE. When the dictionary itself is full it forgets its
rarest values, whose rows stay counted under OTHER_CODE.
"""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallytree.encoding.codes import OTHER_CODE, positions
from tallytree.encoding.hashing import value_hashes
from tallytree.runtime.arrays import Codes, Floats, Hashes, Ints, sums_by

MOST_VALUES = 200_000
"""In one dictionary, whatever the budget: every block looks its values up among them."""

HYSTERESIS = 2.0
"""How many times as frequent a value must be to take another's code."""

_OVERHEAD = 18
"""Bytes a value, beside its own: an offset, a code and a count."""


@dataclass
class Dictionary:
    values: pa.Array
    code: Codes = field(default_factory=lambda: np.empty(0, np.uint16))
    """Each value's code. Those above OTHER_CODE rise from 1 in the values' order."""

    pooled: Floats = field(default_factory=lambda: np.empty(0))
    """The weight of each value's rows that the leaves count under OTHER_CODE."""

    _hashed: tuple[pa.Array, Codes, Hashes] | None = field(default=None, init=False, compare=False)

    @property
    def n_slots(self) -> int:
        return int(np.count_nonzero(self.code)) + 1

    @property
    def coded(self) -> pa.Array:
        """The values with codes 1, 2, and so on."""
        return self.values.filter(self.code != OTHER_CODE)

    def hashes(self, column: int) -> Hashes:
        """By slot. They are worked out again only when the values or codes have changed."""
        made = self._hashed
        if not (made and made[0] is self.values and np.array_equal(made[1], self.code)):
            made = self._hashed = self.values, self.code, value_hashes(column, self.coded)
        return made[2]

    @property
    def sizes(self) -> Ints:
        """Bytes by value, reckoned from lengths so that no buffer's history plays a part."""
        if pa.types.is_primitive(self.values.type):
            return np.full(len(self.values), _OVERHEAD)
        lengths = pc.binary_length(self.values).fill_null(0).to_numpy()
        return np.asarray(lengths + _OVERHEAD, np.int64)

    def totals(self, code_totals: Floats) -> Floats:
        """Each value's weight, given the leaves' total for each code."""
        return self.pooled + np.where(self.code == OTHER_CODE, 0, code_totals[self.code])

    def learn(self, values: pa.Array, *weights: Floats) -> list[Floats]:
        """Add the new values, in sorted order. Gives each of `weights` summed by own value."""
        found = positions(values, self.values)
        if (new := found < 0).any():
            unknown = values.filter(new)
            added = pc.unique(unknown).sort()
            found[new] = len(self.values) + positions(unknown, added)
            self.values = pa.concat_arrays([self.values, added])
            self.code = np.pad(self.code, (0, len(added)))
            self.pooled = np.pad(self.pooled, (0, len(added)))
        return [sums_by(found, weight, len(self.values)) for weight in weights]

    def recode(self, code_totals: Floats, coming: Floats, most_codes: int, most_bytes: int) -> Ints:
        """Give the codes to the most frequent values, counting the rows that are `coming`.

        Gives the new code of each old one.
        """
        held, sizes = self.code != OTHER_CODE, self.sizes
        holds = np.ones(len(held), bool)
        if len(held) > most_codes or sizes.sum() > most_bytes:
            claim = (self.totals(code_totals) + coming) * np.where(held, HYSTERESIS, 1)
            holds = _strongest(claim, sizes, most_codes, most_bytes)
        code = (np.cumsum(holds) * holds).astype(np.uint16)
        moves = np.append(OTHER_CODE, code[held]).astype(np.int64)
        self.pooled = self.pooled + np.where(holds, 0, coming + held * code_totals[self.code])
        self.code = code
        if len(held) > MOST_VALUES or sizes.sum() > most_bytes:
            claim = np.where(holds, np.inf, self.pooled)
            kept = holds | _strongest(claim, sizes, MOST_VALUES * 3 // 4, most_bytes * 3 // 4)
            self.values, self.code, self.pooled = (
                self.values.filter(kept),
                code[kept],
                self.pooled[kept],
            )
        return moves


def _strongest(claim: Floats, sizes: Ints, most: int, most_bytes: int) -> np.ndarray:
    """Mark the values of the strongest claims that fit both limits; the earlier wins a tie."""
    order = np.arange(len(claim))
    if len(claim) > most:
        order = order[claim >= np.partition(claim, -most)[-most]]
    order = order[np.argsort(-claim[order], kind="stable")][:most]
    marks = np.zeros(len(claim), bool)
    marks[order[np.cumsum(sizes[order]) <= most_bytes]] = True
    return marks
