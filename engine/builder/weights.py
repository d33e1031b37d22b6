"""What row weights mean: counts of rows, or sampling weights."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from tallytree.runtime.arrays import Floats

WeightKind = Literal["frequency", "sampling"]


@dataclass(frozen=True)
class WeightTotals:
    total: float = 0.0
    squares: float = 0.0
    whole: bool = True

    @staticmethod
    def of(weight: Floats) -> "WeightTotals":
        whole = bool((weight == np.floor(weight)).all())
        return WeightTotals(float(weight.sum()), float(np.einsum("i,i", weight, weight)), whole)

    def __add__(self, other: "WeightTotals") -> "WeightTotals":
        whole = self.whole and other.whole
        return WeightTotals(self.total + other.total, self.squares + other.squares, whole)

    def evidence(self, kind: str | None) -> float:
        """How many independent rows the table is worth.

        Frequency weights count rows. Sampling weights only say how many others a row stands for,
        so there it is Kish's effective sample size, sum(w)^2 / sum(w^2). Unless the kind is given,
        whole numbers are frequencies.
        """
        if kind == "frequency" or (kind is None and self.whole):
            return self.total
        return self.total**2 / self.squares
