"""Names for the array types that kernels exchange."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Ints = NDArray[np.int64]
Codes = NDArray[np.uint16]
Mask = NDArray[np.bool_]
Labels = NDArray[np.int32]


def grid(columns: int, rows: int, dtype: Any) -> NDArray[Any]:
    """Zeros of shape (columns, rows or a few more).

    Kernels walk down all columns at once. The padding keeps the columns from starting a power of
    two apart, where they would compete for one cache set.
    """
    return np.zeros((columns, padded(rows)), dtype)


def padded(rows: int) -> int:
    return rows + 40 if rows % 256 == 0 else rows


def ratio(top: Any, bottom: Any) -> Floats:
    """top / bottom, and 0 where bottom is 0."""
    return np.asarray(top / np.where(bottom == 0, np.inf, bottom))
