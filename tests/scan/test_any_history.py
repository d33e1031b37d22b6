"""After any history, a summary holds each row once, or the step was refused and changed nothing.

A history either copies and renames its data, or loads it again with new times. Rows that have had
both done to them lie in another place with other values, and nothing can know them again.
"""

import shutil
import signal
import tempfile
from collections import Counter
from contextlib import suppress
from itertools import count
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)
from long_runs import assert_holds, customers, write
from warehouses import DuckDB, PostgreSQL, SQLite

import tallytree as tt

pytestmark = pytest.mark.slow

OPTIONS = {"max_leaves": 16, "columns": ["c0", "c1", "c2", "x1"], "threads": 1}
picks = st.integers(0, 99)
bounds = st.sampled_from([300, 600, 1300, 2300])
conditions = st.one_of(
    st.builds("id {} {}".format, st.sampled_from(["<", "<=", ">", ">="]), bounds),
    st.builds("id % 2 = {}".format, st.integers(0, 1)),
    st.builds("c0 {} 'v1'".format, st.sampled_from(["=", "<>"])),
)
readings = st.tuples(
    st.sampled_from(["table", "table", "view", "query", "QUERY"]), st.none() | conditions
)


class Files:
    """A folder, with the interface of the databases."""

    names = count()

    def __init__(self, root):
        self.source = root / f"folder{next(self.names)}"

    def name(self):
        return self.source / f"{next(self.names)}.parquet"

    def insert(self, table):
        write(self.name(), table)
        return self

    create = insert

    def copy(self):
        """With other bytes."""
        other = Files(self.source.parent)
        other.source.mkdir()
        for path in {path.read_bytes(): path for path in sorted(self.source.iterdir())}.values():
            pq.write_table(pq.read_table(path), other.name(), compression="gzip")
        return other


class History(RuleBasedStateMachine):
    """Every row has an ID of its own, so `held` is what the summary must hold."""

    def __init__(self, make, outcomes):
        super().__init__()
        self.root, self.numbers = Path(tempfile.mkdtemp()), count()
        self.make, self.outcomes, self.saved = make, outcomes, self.root / "s.tally"

    def teardown(self):
        shutil.rmtree(self.root)

    @initialize(reloads=st.booleans(), watermark=st.booleans(), reading=readings)
    def start(self, reloads, watermark, reading):
        self.reloads, self.watermark = reloads, "loaded" if watermark else None
        self.stores = {}
        """The rows that each has now."""
        self.add_store()
        self.add_store()
        self.summarize(0, ("table", None))
        self.summarize(0, reading)

    def fresh(self):
        number = next(self.numbers)
        return self.stamped(customers(700, number, 1000 * number), number)

    def stamped(self, table, time):
        return table.append_column("loaded", pa.array(np.full(len(table), time)))

    def store(self, pick):
        return [*self.stores][pick % len(self.stores)]

    def file(self, pick):
        files = sorted(self.store(0).source.iterdir())
        return files[pick % len(files)]

    def read(self, pick, reading):
        """A source, the options that read it, and the rows that it must give."""
        store, (form, where) = self.store(pick), reading
        name = "data" if isinstance(store, Files) else "sales"
        options = {"where": where, "table": None if isinstance(store, Files) else "sales"}
        rows = duckdb.from_arrow(self.stores[store]).filter(where or "true")
        if form == "view":
            rows = rows.filter("id >= 300")
            view = {"query": "FROM data WHERE id >= 300"} if name == "data" else {"table": "recent"}
            options |= view
        elif form != "table":
            query = f"select * from {name} where {where or 'true'}"
            options = {"query": query.replace("select", "SELECT") if form.isupper() else query}
        return store.source, options, rows.to_arrow_table()

    def expect(self, *tables):
        both = pa.concat_tables(
            [t.select(["id", *OPTIONS["columns"]]) for t in tables], promote_options="permissive"
        )
        self.held = duckdb.from_arrow(both).distinct().to_arrow_table()
        summary = tt.load(self.saved)
        assert_holds(summary, self.held)
        assert sum(record["rows"] for record in summary.info()["inputs"]) == len(self.held)

    def attempt(self, action, rows):
        before, held = self.saved.read_bytes(), len(self.held)
        try:
            action()
        except tt.TallytreeError:
            assert self.saved.read_bytes() == before
            self.outcomes["refused"] += 1
        else:
            self.expect(self.held, rows)
            self.outcomes["added" if len(self.held) > held else "skipped"] += 1

    def has_files(self):
        return isinstance(self.store(0), Files)

    @precondition(lambda self: len(self.stores) < 3)
    @rule()
    def add_store(self):
        rows = self.fresh()
        self.stores[self.make(self.root).create(rows)] = rows

    @precondition(lambda self: not self.reloads and len(self.stores) < 4)
    @rule(pick=picks)
    def copy_store(self, pick):
        self.stores[self.store(pick).copy()] = self.stores[self.store(pick)]

    @rule(pick=picks)
    def insert(self, pick):
        (store := self.store(pick)).insert(rows := self.fresh())
        self.stores[store] = pa.concat_tables([self.stores[store], rows])

    @precondition(lambda self: self.reloads)
    @rule(pick=picks)
    def reload(self, pick):
        store, time = self.store(pick), next(self.numbers)
        if isinstance(store, Files):
            for path in store.source.iterdir():
                write(path, self.stamped(pq.read_table(path).drop_columns("loaded"), time))
        else:
            store.execute(f"UPDATE sales SET loaded = {time}")

    @precondition(lambda self: self.has_files() and not self.reloads)
    @rule(pick=picks, change=st.sampled_from(["rename", "copy", "grow", "rewrite", "delete"]))
    def change_a_file(self, pick, change):
        store, old = self.store(0), self.file(pick)
        twins = [path for path in store.source.iterdir() if path.read_bytes() == old.read_bytes()]
        if change == "rename":
            old.rename(store.name())
        elif change == "copy":
            shutil.copy(old, store.name())
        elif change == "delete" and len([*store.source.iterdir()]) > 1:
            old.unlink()
        elif change != "delete":
            table = pa.concat_tables([pq.read_table(old), self.fresh()])
            for path in twins:
                path.unlink()
            write(old if change == "grow" else store.name(), table)
        every = pa.concat_tables(map(pq.read_table, store.source.iterdir()))
        self.stores[store] = duckdb.from_arrow(every).distinct().to_arrow_table().cast(every.schema)

    @rule(pick=picks, reading=readings)
    def summarize(self, pick, reading):
        source, options, rows = self.read(pick, reading)
        if len(rows) > 1:
            tt.summarize(
                source, checkpoint=self.saved, watermark=self.watermark, **options, **OPTIONS
            )
            self.expect(rows)
            self.reading = reading

    @rule(pick=picks, again=st.booleans(), merging=st.booleans())
    def go_on(self, pick, again, merging):
        """What users do most: the table grows, and they read it as before or above the last ID."""
        self.insert(pick)
        last = max(self.held["id"].to_pylist())
        reading = self.reading if again else (self.reading[0], f"id > {last}")
        (self.merge if merging and not self.watermark else self.append)(pick, reading)

    @rule(pick=picks, reading=readings)
    def append(self, pick, reading):
        source, options, rows = self.read(pick, reading)
        self.attempt(lambda: tt.append(self.saved, source, threads=1, **options), rows)

    @precondition(lambda self: not self.watermark)
    @rule(pick=picks, reading=readings)
    def vouch(self, pick, reading):
        """The user's word is taken, where it is true."""
        source, options, rows = self.read(pick, reading)
        if not np.isin(rows["id"], self.held["id"]).any():
            tt.append(self.saved, source, threads=1, assume_new=True, **options)
            self.expect(self.held, rows)

    @rule(pick=picks, reading=readings, resume=st.booleans())
    def interrupt(self, pick, reading, resume):
        source, options, rows = self.read(pick, reading)

        def press(done, _):
            if 0 < done < 600:
                signal.raise_signal(signal.SIGINT)

        def twice():
            with suppress(KeyboardInterrupt):
                tt.append(self.saved, source, threads=1, progress=press, **options)
            tt.append(self.saved, source, threads=1, resume=resume, **options)

        self.attempt(twice, rows)

    @precondition(lambda self: not self.watermark)
    @rule(pick=picks, reading=readings)
    def merge(self, pick, reading):
        source, options, rows = self.read(pick, reading)

        def merge():
            other = tt.summarize(source, **options, **OPTIONS)
            tt.merge([tt.load(self.saved), other]).save(self.saved)

        self.attempt(merge, rows)


@pytest.mark.parametrize("kind", [Files, DuckDB, SQLite, PostgreSQL])
def test_any_history(kind, request):
    server = request.getfixturevalue("postgres_address") if kind is PostgreSQL else None
    outcomes = Counter()
    run_state_machine_as_test(
        lambda: History(lambda root: kind(server or root), outcomes),
        # Shrinking a failure would take many minutes, and a history of 14 steps can be read.
        settings=settings(
            max_examples=20 if kind is PostgreSQL else 40,
            stateful_step_count=14,
            phases=[Phase.generate],
        ),
    )
    assert min(outcomes[name] for name in ("added", "skipped", "refused")) >= 3, outcomes
