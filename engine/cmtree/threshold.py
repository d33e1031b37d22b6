"""The CM-tree's absorption threshold, in mismatches.

The paper's T = (m - dec) / m is the share of the m columns that must match. That is the same as
allowing at most `dec` mismatches, so the threshold here is `dec`, and starts at 0.
"""


def raised(threshold: float) -> float:
    """The threshold of the next, smaller tree: one more mismatch."""
    return threshold + 1
