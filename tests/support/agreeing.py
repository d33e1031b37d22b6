"""Checks that every way to get a label gives the same one."""

import duckdb
import numpy as np
import pyarrow.parquet as pq
from postgres import fetch, store

import tallytree as tt


def labels_everywhere(model, table, folder, postgres=None):
    """The labels, if a saved copy, `assign` and SQL all give them."""
    labels = model.predict(table)
    model.save(folder / "agreeing.model")
    loaded = tt.load(folder / "agreeing.model")
    assert loaded.names == model.names
    loaded.assign(table, folder / "agreeing.parquet", keep=[], confidence=True, overwrite=True)
    written = pq.read_table(folder / "agreeing.parquet")
    assert 0 <= np.min(written["confidence"]) <= np.max(written["confidence"]) <= 1 + 1e-9
    numbered = table.append_column("place", [np.arange(len(table))])
    with duckdb.connect() as connection:
        connection.execute("SET TimeZone = 'Asia/Tokyo'").register("t", numbered)
        others = [written, connection.sql(loaded.to_sql("t")).order("place").to_arrow_table()]
    if postgres:
        store(postgres, "agreeing", numbered)
        query = loaded.to_sql("agreeing", "postgres")
        others.append(fetch(postgres, f"SELECT cluster FROM ({query}) AS own ORDER BY place"))
    for other in others:
        np.testing.assert_array_equal(other["cluster"], labels)
    return labels
