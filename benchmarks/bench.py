"""Running a contender in a process of its own, and what comes back."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from math import nan
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks.contenders.readers import files_of
from benchmarks.environments import PINS, python_for
from benchmarks.tables import Table, scaled
from benchmarks.worker import COMPILED, Facts

ROOT = Path(__file__).parents[1]
CORES = 2

Contender = Callable[..., Facts]
Case = tuple[Table, dict[str, Any]]


@dataclass(frozen=True)
class Result:
    """Figures are NaN, and `runs` is 0, where the contender failed or ran out of time."""

    path: Path
    seconds: float = nan
    peak_mb: float = nan
    runs: int = 0
    facts: Facts = field(default_factory=dict)
    labels: np.ndarray | None = None

    def __getitem__(self, name: str) -> Any:
        return self.facts.get(name, nan)


def in_turns(rounds: int, *measures: Callable[[], Result]) -> list[Result]:
    """A shared machine's speed drifts, so contenders whose ratio matters take turns."""
    turns = [[measure() for measure in measures] for _ in range(rounds)]
    return [
        replace(own[0], seconds=median(r.seconds for r in own), runs=sum(r.runs for r in own))
        for own in zip(*turns, strict=True)
    ]


def _bring_into_cache(paths: Sequence[Path]) -> None:
    buffer = bytearray(1 << 20)
    for file in {file for path in paths for file in files_of(path)}:
        with file.open("rb", buffering=0) as opened:
            while opened.readinto(buffer):
                pass


@dataclass
class Bench:
    work: Path
    docs: Path
    scale: float = 1.0
    failures: list[str] = field(default_factory=list)

    def path(self, table: Table) -> Path:
        return table.make(self.work / "tables", self.scale)

    def rows(self, rows: int) -> int:
        return scaled(rows, self.scale)

    @property
    def variables(self) -> dict[str, str]:
        pools = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS", "RAYON_NUM_THREADS")
        return {
            **os.environ,
            **dict.fromkeys(pools, str(CORES)),
            "ARROW_DEFAULT_MEMORY_POOL": "jemalloc",
            "PYTHONDONTWRITEBYTECODE": "",
            "XDG_DATA_HOME": str(self.work),  # FasterKModes keeps compiled C there.
        }

    def whole_process(self, command: list[Any], repeats: int = 3, **variables: str) -> float:
        """The median seconds from a command's start to its exit."""
        times = []
        for _ in range(repeats):
            start = time.perf_counter()
            if not self._run(str(command[1]), command, 120, variables):
                return nan
            times.append(time.perf_counter() - start)
        return median(times)

    def measure(
        self,
        contender: Contender,
        table: Table,
        repeats: int = 3,
        limit: float = 90,
        variables: dict[str, str] | None = None,
        **options: Any,
    ) -> Result:
        return self.series(contender, [(table, options)], repeats, limit, variables)[0]

    def series(
        self,
        contender: Contender,
        cases: Sequence[Case],
        repeats: int = 1,
        limit: float = 150,
        variables: dict[str, str] | None = None,
    ) -> list[Result]:
        """Run the cases in one process of at most `limit` seconds, after a warm-up."""
        paths = [self.path(table) for table, _ in cases]
        (first, options), name = cases[0], contender.__name__
        peer = next((peer for peer in PINS if name.startswith(peer)), None)
        warm_up = {**options, "path": self.path(first.warm_up)}
        if peer:
            warm_up["rows"] = 1000
        if "source" in options:
            warm_up["source"] = None
        if "copies" in options:
            warm_up["copies"] = 2
        order = {
            "module": contender.__module__,
            "function": name,
            "peer": peer,
            "warm_up": warm_up,
            "cases": [{**own, "path": path} for path, (_, own) in zip(paths, cases, strict=True)],
            "repeats": repeats,
        }
        _bring_into_cache(paths)
        python = python_for(peer, self.work) if peer else sys.executable
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            (folder / "order.json").write_text(json.dumps(order, default=str))
            command = [python, "-m", "benchmarks.worker", folder]
            if not self._run(f"{name} on {paths[0].name}", command, limit, variables or {}):
                return [Result(path) for path in paths]
            found = json.loads((folder / "results.json").read_text())
            labels = {int(file.stem): np.load(file) for file in folder.glob("*.npy")}
        return [Result(path, **found[n], labels=labels.get(n)) for n, path in enumerate(paths)]

    def _run(self, what: str, command: list[Any], limit: float, own: dict[str, str]) -> bool:
        """Whether the command succeeded. If not, `failures` says why."""
        problem, variables = "it compiles on every run", self.variables | own
        # The warm-up may compile some kernels and the run itself others; the third try has all.
        for _ in range(3):
            try:
                done = subprocess.run(
                    command, cwd=ROOT, env=variables, timeout=limit, capture_output=True, text=True
                )
            except subprocess.TimeoutExpired:
                problem = f"over the limit of {limit:g} s"
                break
            if done.returncode == 0:
                return True
            if done.returncode != COMPILED:
                problem = f"status {done.returncode}\n{done.stderr}"
                break
        self.failures.append(f"{what}: {problem}")
        print(self.failures[-1], file=sys.stderr)
        return False
