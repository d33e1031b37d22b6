"""Columns that repeat each other and have nothing to do with the segments, in several forms."""

import numpy as np
import pyarrow as pa


def text(codes, null=None):
    return pa.array(np.char.add("v", np.asarray(codes).astype(str)), mask=null)


def segments_in(rng, truth, columns, values=6, redrawn=0.35):
    """Each segment has its own value in every column, but for a share of redrawn cells."""
    habits = np.stack([rng.permutation(values) for _ in range(columns)], axis=1)[truth]
    codes = np.where(
        rng.random(habits.shape) < redrawn, rng.integers(values, size=habits.shape), habits
    )
    return {f"c{j}": text(line) for j, line in enumerate(codes.T)}


def uneven(rng, values, rows):
    return rng.choice(values, rows, p=(chance := 1 / np.arange(2, values + 2)) / chance.sum())


def places(rng, rows):
    city = uneven(rng, 60, rows)
    return {"city": text(city), "state": text(city % 12), "region": text(city % 3)}


def products(rng, rows):
    """Two hierarchies over one key, with a few rows filed wrongly."""
    item = uneven(rng, 200, rows)
    shelf = np.where(rng.random(rows) < 0.03, rng.integers(20, size=rows), item % 20)
    maker = rng.integers(15, size=200)[item]
    return {
        "item": text(item),
        "shelf": text(shelf),
        "aisle": text(shelf % 4),
        "maker": text(maker),
        "country": text(maker % 2),
    }


def codes_and_names(rng, rows):
    plan = rng.integers(4, size=rows)
    return {"plan_code": plan * 10, "plan": text(plan), "plan_in_french": text(3 - plan)}


def number_and_band(rng, rows):
    age = rng.integers(18, 90, rows)
    return {"age": age, "born": 2026 - age, "band": text(age // 18), "retired": age > 65}


def dummies(rng, rows):
    channel = uneven(rng, 6, rows)
    return {f"channel_{value}": (channel == value).astype(int) for value in range(6)}


def dummies_and_their_column(rng, rows):
    """Without the first dummy, as for a regression."""
    colour = uneven(rng, 5, rows)
    return {"colour": text(colour)} | {f"is_{value}": colour == value for value in range(1, 5)}


def loose_measures(rng, rows):
    size = rng.normal(size=rows)
    return {f"size{j}": rng.normal(size * (-1) ** j, 0.6) for j in range(5)}


def skewed_amounts(rng, rows):
    net = rng.lognormal(3, 1, rows)
    return {
        "net": net,
        "tax": 0.19 * net,
        "gross": 1.19 * net,
        "weight": net * rng.lognormal(0, 0.4, rows),
    }


def two_left_joins(rng, rows):
    lacking = rng.random((2, rows)) < [[0.3], [0.6]]
    extra = rng.random((8, rows)) < 0.05
    return {
        f"joined{j}": text(rng.integers(3, size=rows), lacking[j % 2] | extra[j]) for j in range(8)
    }


def filled_in_join(rng, rows):
    """As after COALESCE, and with a flag that says whether the join found a row."""
    found = rng.random(rows) < 0.55
    answers = np.where(found, rng.integers(4, size=(5, rows)), -1)
    return {"found": found} | {f"answer{j}": text(line) for j, line in enumerate(answers)}


FORMS = [
    places,
    products,
    codes_and_names,
    number_and_band,
    dummies,
    dummies_and_their_column,
    loose_measures,
    skewed_amounts,
    two_left_joins,
    filled_in_join,
]
