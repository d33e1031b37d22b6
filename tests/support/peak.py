"""The peak memory of a whole process, which counts the kernels' and Arrow's buffers too."""

import subprocess
import sys
from pathlib import Path

import pytest

needs_proc = pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs /proc")

_SCRIPT = """import os, re
os.environ["ARROW_DEFAULT_MEMORY_POOL"] = "jemalloc"
import tallytree as tt
def megabytes(field):
    return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024 / 1e6
{before}
open("/proc/self/clear_refs", "w").write("5")
start = megabytes("VmRSS")
{work}
print(megabytes("VmHWM") - start)
"""


def growth(before, work, folder):
    """By how many MB `work` raises a process's memory, once `before` has loaded its kernels."""
    script = _SCRIPT.format(before=before, work=work)
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return float(done.stdout.split()[-1])
