"""The demo's table: the customers of an online shop, in six common segments and a rare one."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from tallytree.cli.demo.population import Draw, Population, Random, usual
from tallytree.connectors import open_sink
from tallytree.runtime.arrays import Ints
from tallytree.scan.reading import Progress

# Families, students, bargain hunters, retired regulars, offices, gadget lovers, and one customer in
# 20,000 who empties gift cards at night.
_SHARES = np.array([0.29, 0.21, 0.18, 0.14, 0.07, 0.11, 0.00005])
_NOISE = np.array([0.3, 0.3, 0.3, 0.25, 0.2, 0.3, 0.05])

_HABITS: dict[str, tuple[str, Sequence[int]]] = {
    "age": ("18-24, 25-34, 35-49, 50-64, 65+", (2, 0, 3, 4, 2, 1, 0)),
    "home": ("city, suburb, small town, countryside, abroad", (1, 0, 2, 3, 0, 0, 4)),
    "plan": ("free, student, plus, family, business, guest", (3, 1, 0, 0, 4, 2, 5)),
    "came_from": (
        "search, social media, friend, price comparison, catalogue, sales call, unknown",
        (2, 1, 3, 4, 5, 0, 6),
    ),
    "device": ("iPhone, Android, laptop, tablet, desktop, emulator", (1, 0, 2, 3, 4, 0, 5)),
    "buys_most": (
        "groceries, fashion, household, garden, office supplies, electronics, books, gift cards",
        (0, 1, 2, 3, 4, 5, 7),
    ),
    "payment": (
        "credit card, debit card, wallet, pay later, invoice, bank transfer, prepaid card",
        (1, 3, 2, 5, 4, 0, 6),
    ),
    "delivery": ("standard, next day, locker, pick-up, pallet, e-mail", (1, 2, 3, 0, 4, 1, 5)),
    "shops_at": ("morning, midday, afternoon, evening, night", (3, 3, 2, 0, 1, 3, 4)),
    "coupons": ("never, sometimes, always", (1, 1, 2, 0, 0, 0, 0)),
    "support": ("none, chat, phone, account manager, chargeback", (0, 1, 0, 2, 3, 1, 4)),
    "newsletter": ("subscribed, unsubscribed, bounced", (0, 1, 0, 0, 0, 0, 2)),
}


def _amount(medians: Sequence[float], decimals: int) -> Draw:
    return lambda rng, truth: pa.array(
        (np.take(medians, truth) * rng.normal(1, 0.22, len(truth)).clip(0.1)).round(decimals)
    )


def _chance(shares: Sequence[float]) -> Draw:
    return lambda rng, truth: pa.array(rng.random(len(truth)) < np.take(shares, truth))


def _day(rng: Random, truth: Ints) -> pa.Array:
    return pa.array(np.datetime64("2019-01-01") + rng.integers(2500, size=len(truth)))


CUSTOMERS = Population(
    _SHARES,
    {
        "signed_up": _day,
        **{name: usual(text.split(", "), at, _NOISE) for name, (text, at) in _HABITS.items()},
        "basket_eur": _amount((85, 32, 24, 48, 310, 190, 480), 2),
        "orders_a_month": _amount((4.2, 1.4, 2.3, 0.9, 6.0, 1.1, 19), 1),
        "churned": _chance((0.06, 0.24, 0.31, 0.04, 0.09, 0.13, 0.92)),
    },
)


def write_customers(database: Path, table: str, rows: int, progress: Progress) -> None:
    """Write the table with an ID, and without the segment that each row was drawn from."""
    schema = CUSTOMERS.table(1).drop_columns("truth").schema
    schema, done = schema.insert(0, pa.field("customer_id", pa.int64())), 0
    with open_sink(database, schema, table=table) as sink:
        for batch in CUSTOMERS.batches(rows):
            ids = pa.array(np.arange(done, done + len(batch)) + 10_000_001)
            sink.write(batch.drop_columns("truth").add_column(0, "customer_id", ids))
            done += len(batch)
            progress(done, rows)
