"""JSON lines, Excel, Arrow, ORC, SQLite, lazy frames and functions give what Parquet gives."""

import gzip
import json
import sqlite3
from contextlib import closing
from datetime import datetime

import numpy as np
import openpyxl
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.orc
import pytest
from long_runs import SMALL, assert_holds, assert_same, customers, refused
from source_reading import read

import tallytree as tt

TABLE = customers(1500)


def workbook(path, **sheets):
    book = openpyxl.Workbook(write_only=True)
    for name, lines in sheets.items():
        sheet = book.create_sheet(name)
        for line in lines:
            sheet.append(line)
    book.save(path)
    return path


def to_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 400)


def to_sqlite(table, path):
    with closing(sqlite3.connect(path)) as connection:
        table.to_pandas().to_sql("sales", connection, index=False)


WRITERS = {
    "a.feather": lambda t, path: pyarrow.feather.write_feather(t, path, chunksize=400),
    "a.arrows": to_stream,
    "a.orc": pyarrow.orc.write_table,
    "a[1].jsonl": lambda t, path: pl.from_arrow(t).write_ndjson(path),
    "a.json": lambda t, path: pl.from_arrow(t).write_json(path),
    "a.xlsx": lambda t, path: workbook(
        path, one=[t.column_names, *zip(*t.to_pydict().values(), strict=True)]
    ),
    "a.sqlite": to_sqlite,
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_gives_the_roles_totals_and_labels_of_the_table(name, tmp_path):
    WRITERS[name](TABLE, path := str(tmp_path / name))
    summary, expected = tt.summarize(path, **SMALL), tt.summarize(TABLE, **SMALL)
    assert [c.role for c in summary.plan.columns] == [c.role for c in expected.plan.columns]
    assert_holds(summary.update(path), TABLE)
    model = expected.cluster(3, starts=1)
    assert model.predict(path).tolist() == model.predict(TABLE).tolist()
    assert read(path, ["id"], start=1498) == {"id": [1498, 1499]}
    assert model.assign(path, tmp_path / "labels.parquet").rows == 1500


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_that_is_cut_short_is_refused(name, tmp_path):
    WRITERS[name](TABLE, str(path := tmp_path / name))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 + 3])
    with refused("Cannot read"):
        tt.summarize(path)


def test_late_values_and_keys_of_json(tmp_path):
    lines = ['{"n": 1, "mixed": 1}'] * 30_000 + ["", '{"n": 1.5, "mixed": "one", "late": true}']
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    last = {"n": [1, 1.5], "mixed": ["1", "one"], "late": [None, True]}
    assert read(tmp_path, start=29_999) == last


def test_a_sheet_as_people_make_it(tmp_path):
    day = datetime(2026, 1, 31)
    lines = [["Sales 2026"], [], ["zip", "share", "day", "note"]]
    lines += [["01234", 1e-12, day, 1]] * 1200 + [[], ["9", 0.1234567890123, None, "late"]]
    path = workbook(tmp_path / "a.xlsx", notes=[["see the next"]], Sales=lines)
    with refused("several sheets"):
        read(path)
    with refused("Did you mean 'Sales'"):
        read(path, sheet="sale")
    assert read(path, sheet="sales", start=1199) == {
        "zip": ["01234", "9"],
        "share": [1e-12, 0.1234567890123],
        "day": [day.date(), None],
        "note": ["1", "late"],
    }


def test_two_sheets_are_two_inputs(tmp_path):
    path = workbook(tmp_path / "a.xlsx", a=[["x"], ["u"], ["v"]], b=[["x"], ["w"]])
    assert tt.summarize(path, sheet="a").update(path, sheet="b").update(path, sheet="a").n_rows == 3


def test_sqlite_columns_of_mixed_types_and_one_snapshot(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "a.db", isolation_level=None)) as connection:
        connection.executescript("""
            PRAGMA journal_mode = WAL;
            CREATE TABLE t (n, mixed, gaps, nothing_);
            INSERT INTO t VALUES (1, 1, 3, NULL), (2.5, 'one', '', NULL);
        """)
        expected = {"n": [1, 2.5], "mixed": ["1", "one"], "gaps": [3, None], "nothing_": [None] * 2}
        with tt.connectors.open_source(path) as opened:
            connection.execute("INSERT INTO t VALUES (1, 1, 1, 1)")
            assert read(opened) == expected
    assert read(path, query="SELECT max(n) AS m FROM t; -- all") == {"m": [2.5]}
    with refused("single SELECT"):
        read(path, query="SELECT 1; DELETE FROM t")


def test_lazy_frames_and_functions_are_read_again(tmp_path):
    expected = tt.summarize(TABLE, **SMALL)
    for source in (pl.from_arrow(TABLE).lazy(), lambda: TABLE.to_reader(400)):
        assert_same(tt.summarize(source, **SMALL), expected)
        model = tt.run(source, tmp_path, 3, overwrite=True, **SMALL)
        assert sum(model.sizes.values()) == 1500
    reader, sizes = TABLE.to_reader(), iter(range(1000, 1500))
    with refused("same reader twice"):
        tt.summarize(lambda: reader)
    with refused("same rows each time"):
        tt.run(lambda: TABLE[: next(sizes)].to_reader(), tmp_path, 3, overwrite=True, **SMALL)


def test_a_table_in_the_middle_of_a_sheet(tmp_path):
    lines = [[None, "a", "b", "x"], [None, 0, 46, 1.1234567890123], [None, 2, 9, 2.5]]
    found = read(workbook(tmp_path / "a.xlsx", one=lines))
    assert found == {"a": [0, 2], "b": [46, 9], "x": [1.1234567890123, 2.5]}


@pytest.mark.parametrize("storage", ["", "WITHOUT ROWID"])
def test_an_index_does_not_reorder_sqlite(tmp_path, storage):
    with closing(sqlite3.connect(path := tmp_path / "a.db")) as connection:
        connection.executescript(f"""
            CREATE TABLE t (id TEXT PRIMARY KEY, x INT, more TEXT) {storage};
            INSERT INTO t VALUES ('a', 3, ''), ('b', 1, ''), ('c', 2, '');
            CREATE INDEX i ON t (x);
        """)
    assert read(path, ["x"]) == read(path, ["x"], where='"X" > 0') == {"x": [3, 1, 2]}
    with refused("Did you mean 'more'"):
        read(path, where="\"mor\" != 'a'")


def test_json_as_it_was_written(tmp_path):
    line = '{"code": "12-03-01", "at": "2026-01-31 10:00:00", "doc": {"JSON": 1}}'
    (path := tmp_path / "a.json").write_text(f"[{line}, {line}]", "utf-8-sig")
    at = datetime(2026, 1, 31, 10)
    assert read(path, start=1) == {"code": ["12-03-01"], "at": [at], "doc": [{"JSON": 1}]}
    for orient in ("split", "columns", "table"):
        TABLE[:20].to_pandas().to_json(path, orient=orient)
        with refused("one object for each row"):
            read(path)


def test_orc_timestamps_of_any_year_and_any_precision(tmp_path):
    times = [datetime(9999, 12, 31), None, datetime(1, 1, 1), datetime(2026, 1, 31, 1, 2, 3, 4)]
    columns = {"n": [*range(4)], "until": times, "spans": [[{"to": time}] for time in times]}
    pyarrow.orc.write_table(pa.table(columns), tmp_path / "a.orc")
    pyarrow.orc.write_table(pa.table(columns)[3:], tmp_path / "b.orc")
    assert read(tmp_path, batch_rows=3) == {n: own + own[3:] for n, own in columns.items()}
    assert read(tmp_path / "a.orc", ["until"], start=2) == {"until": times[2:]}
    ticks = pa.table({"at": pa.array([10**18 + 1, 10**18 + 2], pa.timestamp("ns"))})
    pyarrow.orc.write_table(ticks, tmp_path / "c.orc")
    assert read(tmp_path / "c.orc") == ticks.to_pydict()


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx", "a.jsonl"])
def test_marks_of_no_answer_and_currencies_give_the_segments_of_a_clean_copy(name, tmp_path):
    rng = np.random.default_rng(0)
    income, spend = rng.normal(1000 * rng.integers(1, 4, 500), 100, (2, 500)).round(2).tolist()
    marks = rng.choice(["", ".", ".a", "#NULL!"], 500, p=[0.85, 0.05, 0.05, 0.05]).tolist()
    clean = pa.table({"income": pa.array(income, mask=np.array(marks) != ""), "spend": spend})
    rows = [(m or a, f"USD {b:,.2f}") for m, a, b in zip(marks, income, spend, strict=True)]
    if (path := tmp_path / name).suffix == ".xlsx":
        workbook(path, one=[clean.column_names, *rows])
    elif path.suffix == ".csv":
        path.write_text("income,spend\n" + "".join(f'{a},"{b}"\n' for a, b in rows))
    else:
        path.write_text("\n".join(json.dumps({"income": a, "spend": b}) for a, b in rows))
    assert read(path) == clean.to_pydict()
    found, expected = (tt.summarize(own).cluster(3, starts=1).predict(own) for own in (path, clean))
    assert found.tolist() == expected.tolist()
