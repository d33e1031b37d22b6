"""The whole job, as whole processes, beside the last release and beside a sample."""

import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from pathlib import Path

import duckdb

from benchmarks import page
from benchmarks.bench import ROOT, Bench, Result, in_turns
from benchmarks.contenders import ours, peers, readers
from benchmarks.tables import Grocer, Grown, Table, kept, scaled

RELEASE = "af2060a"
CENSUS, JOURNEY = Grown("census_income_kdd", 10_000_000, 811), Grocer("journey")
_MIXED = (
    'age, workclass, education, "marital-status", occupation, relationship, sex, fnlwgt, '
    '"capital-gain", "hours-per-week"'
)


@dataclass(frozen=True)
class Copy:
    """Some rows and columns of another table."""

    table: Table
    name: str
    rows: int
    columns: str = "* EXCLUDE (truth)"

    @property
    def warm_up(self) -> "Copy":
        return Copy(self.table, self.name, 3000, self.columns)

    def make(self, folder: Path, scale: float) -> Path:
        rows, source = scaled(self.rows, scale), self.table.make(folder, scale)
        query = f"SELECT {self.columns} FROM '{source}' LIMIT {rows}"
        return kept(
            folder / f"{rows}-{self.name}", lambda to: duckdb.sql(f"COPY ({query}) TO '{to}'")
        )


AS_CSV = Copy(CENSUS, "census.csv", 2_000_000)
JOBS: dict[str, Table] = {
    "census_income_kdd, 10M rows": CENSUS,
    "ten columns of adult, 10M rows": Copy(
        Grown("adult", 10**7, 811), "mixed.parquet", 10**7, _MIXED
    ),
    "journey": JOURNEY,
    "census_income_kdd as CSV, 2M rows": AS_CSV,
    "adult, 7,000 rows": Copy(Grown("adult", 10**7, 811), "small.parquet", 7000),
}
TABLES = tuple(JOBS.values())


def run(bench: Bench) -> Iterator[str]:
    before = {"PYTHONPATH": str(_released(bench.work))}
    yield page.table(
        ("table", "`run`, s", "0.2.0 ÷ this", "the rival ÷ this", "peak MB"),
        (_line(bench, name, table, before) for name, table in JOBS.items()),
    )
    figures = []
    for name, table in (("census_income_kdd", CENSUS), ("journey", JOURNEY)):
        old, new = (
            bench.measure(ours.choose_k, table, 1, 150, variables=own) for own in (before, {})
        )
        figures.append((f"`cluster()` on {name}: 0.2.0 ÷ this", old.seconds / new.seconds))
    few, many = (bench.measure(ours.choose_k, CENSUS, 1, 150, k=k) for k in (30, 300))
    parse, read = (
        bench.measure(own, AS_CSV, 1) for own in (readers.stream_csv, ours.summarize_file)
    )
    yield page.figures(
        *figures,
        ("`cluster(300)` ÷ `cluster(30)` on census_income_kdd", many.seconds / few.seconds),
        ("summarizing the CSV ÷ pyarrow's streaming read", read.seconds / parse.seconds),
    )


def _released(work: Path) -> Path:
    """A folder from which the last release is imported, with today's libraries."""

    def write(folder: Path) -> None:
        command = ["git", "archive", RELEASE, "engine", "connectors"]
        archive = subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout
        with tarfile.open(fileobj=BytesIO(archive)) as files:
            files.extractall(folder, filter="tar")
        (folder / "tallytree").symlink_to("engine")

    return kept(work / RELEASE, write)


def _line(bench: Bench, name: str, table: Table, before: dict[str, str]) -> tuple[object, ...]:
    def process(table: Table, variables: dict[str, str]) -> Result:
        path = bench.path(table)
        flags = ["--exclude", "truth"] if path.name.endswith("rings.parquet") else []
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", "benchmarks.command", "run", path, *flags]
            seconds = bench.whole_process(
                [*command, "-o", folder], 1, PEAK=f"{folder}/peak", **variables
            )
            peak = Path(folder, "peak")
            return Result(path, seconds, float(peak.read_text() if peak.exists() else "nan"))

    for variables in (before, {}):
        process(table.warm_up, variables)
    rounds = 3 if name.endswith("7,000 rows") else 1
    old, new = in_turns(rounds, *(partial(process, table, own) for own in (before, {})))
    rival = bench.measure(peers.sklearn_on_a_sample, table, 1, 150)["all_seconds"]
    return name, new.seconds, old.seconds / new.seconds, rival / new.seconds, new.peak_mb
