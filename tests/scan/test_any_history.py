"""After any history, a summary holds each row once, or the step was refused and changed nothing."""

import shutil
import signal
import tempfile
from contextlib import suppress
from itertools import count
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule
from long_runs import assert_holds, customers, execute, write

import tallytree as tt

pytestmark = pytest.mark.slow

OPTIONS = {"max_leaves": 16, "exclude": ["id", "truth"], "threads": 1}
picks, sources = st.integers(0, 99), st.sampled_from(["files", "t.duckdb"])


class History(RuleBasedStateMachine):
    """Every row has an ID of its own, so `held` is what the summary must hold."""

    @initialize()
    def start(self):
        self.root, self.numbers = Path(tempfile.mkdtemp()), count()
        self.folder, self.saved = self.root / "files", self.root / "s.tally"
        self.add_file()
        write(self.root / "t.duckdb", self.fresh())
        self.summarize("files")

    def teardown(self):
        if hasattr(self, "root"):
            shutil.rmtree(self.root)

    def fresh(self):
        number = next(self.numbers)
        return customers(700, number, 1000 * number)

    def name(self):
        return self.folder / f"{next(self.numbers)}.parquet"

    def file(self, pick):
        files = sorted(self.folder.iterdir())
        return files[pick % len(files)]

    def rows(self, source):
        if source == "files":
            return pa.concat_tables(map(pq.read_table, self.folder.iterdir()))
        with duckdb.connect(self.root / source) as connection:
            return connection.sql("FROM sales").to_arrow_table()

    def expect(self, *tables):
        both = pa.concat_tables(tables, promote_options="permissive")
        self.held = duckdb.from_arrow(both).distinct().to_arrow_table()
        summary = tt.load(self.saved)
        assert_holds(summary, self.held)
        assert sum(record["rows"] for record in summary.info()["inputs"]) == len(self.held)

    def attempt(self, action, source):
        before = self.saved.read_bytes()
        try:
            action()
        except tt.TallytreeError:
            assert self.saved.read_bytes() == before
        else:
            self.expect(self.held, self.rows(source))

    @rule()
    def add_file(self):
        write(self.name(), self.fresh())

    @rule(pick=picks, renamed=st.booleans())
    def rewrite(self, pick, renamed):
        table = pa.concat_tables([pq.read_table(old := self.file(pick)), self.fresh()])
        old.unlink()
        write(self.name() if renamed else old, table)

    @rule(pick=picks)
    def rename(self, pick):
        self.file(pick).rename(self.name())

    @rule(pick=picks)
    def copy(self, pick):
        shutil.copy(self.file(pick), self.name())

    @precondition(lambda self: len([*self.folder.iterdir()]) > 1)
    @rule(pick=picks)
    def delete(self, pick):
        self.file(pick).unlink()

    @rule()
    def insert(self):
        rows = write(self.root / "more.parquet", self.fresh())
        execute(self.root / "t.duckdb", f"INSERT INTO sales FROM '{rows}'")

    @rule(source=sources)
    def summarize(self, source):
        with suppress(tt.TallytreeError):
            tt.summarize(self.root / source, checkpoint=self.saved, **OPTIONS)
            self.expect(self.rows(source))

    @rule(source=sources)
    def append(self, source):
        self.attempt(lambda: tt.append(self.saved, self.root / source, threads=1), source)

    @rule(source=sources, resume=st.booleans())
    def interrupt(self, source, resume):
        def press(done, _):
            if 0 < done < 600:
                signal.raise_signal(signal.SIGINT)

        def twice():
            with suppress(KeyboardInterrupt):
                tt.append(self.saved, self.root / source, threads=1, progress=press)
            tt.append(self.saved, self.root / source, threads=1, resume=resume)

        self.attempt(twice, source)

    @rule(source=sources)
    def merge(self, source):
        def merge():
            tt.merge([tt.load(self.saved), tt.summarize(self.root / source, **OPTIONS)]).save(
                self.saved
            )

        self.attempt(merge, source)


TestHistory = History.TestCase
TestHistory.settings = settings(max_examples=20, stateful_step_count=14)
