"""The process in which one contender runs. It needs only numpy, which every environment has."""

import json
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

Facts = dict[str, Any]
"""Plain data, and under "labels" an array of them."""

COMPILED = 75
"""The exit status of a process whose figures are spoilt because it had to compile a kernel."""


class Clock:
    """Times a `with clock():` block, and notes the peak memory at its end."""

    def __init__(self) -> None:
        self.seconds = self.peak_mb = 0.0

    @contextmanager
    def __call__(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds = time.perf_counter() - start
        # Unlike ru_maxrss, VmHWM starts afresh at exec and so owes nothing to the parent.
        status = Path("/proc/self/status").read_text()
        self.peak_mb = int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6


class _WithoutPandas:
    def find_spec(self, name: str, *_: Any, **__: Any) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name, name=name)


def hide_pandas() -> None:
    """pyarrow imports pandas wherever it is installed, and tallytree does not install it."""
    sys.meta_path.insert(0, _WithoutPandas())


def _measure(contender: Any, case: Facts, repeats: int, labels: Path) -> Facts:
    clocks = [Clock() for _ in range(repeats)]
    facts = contender(clocks[0], **case)
    if "labels" in facts:
        np.save(labels, facts.pop("labels"))
    for clock in clocks[1:]:
        contender(clock, **case)
    return {
        "seconds": median(clock.seconds for clock in clocks),
        "peak_mb": clocks[0].peak_mb,
        "runs": len(clocks),
        "facts": facts,
    }


def main(folder: Path) -> None:
    order = json.loads((folder / "order.json").read_text())
    compilations: list[Any] = []
    if not order["peer"]:
        hide_pandas()
    if order["module"].endswith(".ours"):
        events = import_module("numba.core.event")
        recorder = events.RecordingListener()
        events.register("numba:compile", recorder)
        compilations = recorder.buffer
    contender = getattr(import_module(order["module"]), order["function"])
    contender(Clock(), **order["warm_up"])
    results = []
    for number, case in enumerate([] if compilations else order["cases"]):
        labels = folder / f"{number}.npy"
        results.append(_measure(contender, case, order["repeats"], labels))
    if compilations:
        sys.exit(COMPILED)
    (folder / "results.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
