"""CLICK by trying every set of values, in exact fractions. A box is a set of (column, value)."""

from fractions import Fraction
from itertools import combinations
from math import prod


def columns_of(box):
    return {column for column, _ in box}


def failures(box, row):
    return sum((column, row[column]) not in box for column in columns_of(box))


def support(box, rows):
    return sum(not failures(box, row) for row in rows)


def lift(box, rows):
    volume = prod(
        Fraction(sum(c == column for c, _ in box), len({row[column] for row in rows}))
        for column in columns_of(box)
    )
    return Fraction(support(box, rows), len(rows)) / volume


def maximal(boxes):
    return {box for box in boxes if not any(box < other for other in boxes)}


def click(rows, alpha, subspace):
    """The number of edges, the maximal cliques, the dense ones, and the boxes after expansion."""
    alpha = Fraction(str(alpha))
    values = sorted({cell for row in rows for cell in row.items()})
    edges = {
        (u, v) for u, v in combinations(values, 2) if u[0] != v[0] and lift({u, v}, rows) >= alpha
    }
    vertices = sorted({vertex for edge in edges for vertex in edge})
    cliques = [
        frozenset(subset)
        for size in range(2, len(vertices) + 1)
        for subset in combinations(vertices, size)
        if all(u[0] == v[0] or (u, v) in edges for u, v in combinations(subset, 2))
        and len(columns_of(subset)) >= (2 if subspace else len(rows[0]))
    ]
    dense, largest = {box for box in cliques if lift(box, rows) >= alpha}, maximal(cliques)
    return len(edges), largest, largest & dense, maximal(dense)


def box_of(rule):
    return frozenset((name, value) for name, values in rule.conditions.items() for value in values)
