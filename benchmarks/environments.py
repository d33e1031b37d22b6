"""An environment for each peer, so that its dependencies cannot clash with another's."""

import subprocess
import sys
import tempfile
from pathlib import Path

_READING = ("numpy==2.4.6", "pyarrow==27.0.0")
_LEARNING = ("scikit-learn==1.9.1", "scipy==1.17.1")

PINS = {
    "kmodes": ("kmodes==0.12.2", *_LEARNING),
    "kluster_fudge": ("kluster-fudge==0.3.1", "numba==0.68.1", "pandas==3.1.2"),
    "faster_kmodes": ("FasterKModes==0.1.2", "scipy==1.17.1"),
    "stepmix": ("stepmix==3.0.0", "pandas==3.1.2", *_LEARNING),
    "betula": ("betula-cluster==1.4.0",),
    "sklearn": (*_LEARNING, "duckdb==2.0.1", "pandas==3.1.2"),
}
"""A peer's contenders are the functions in contenders/peers.py whose names start with its key."""


def python_for(peer: str, work: Path) -> Path:
    """The peer's interpreter. Its environment is built on first use, and when its pins change."""
    folder, pins = work / "environments" / peer, [*PINS[peer], *_READING]
    built = folder / "pins.txt"
    if not built.exists() or built.read_text().split() != pins:
        for command in (
            ["venv", "--clear", "--python", sys.executable, str(folder)],
            ["pip", "install", "--python", str(folder), *pins],
        ):
            # Inside the checkout, uv would apply tallytree's own pins too.
            subprocess.run(["uv", "--quiet", *command], cwd=tempfile.gettempdir(), check=True)
        built.write_text("\n".join(pins))
    return folder / "bin" / "python"
