import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numba.core.caching

import tallytree
from tallytree.runtime.jit import kernel


def test_a_kernel_runs_where_no_cache_can_be_written(monkeypatch):
    monkeypatch.setattr(numba.core.caching.CacheImpl, "_locator_classes", [])

    def doubled(number):
        return 2 * number

    assert kernel(doubled)(21) == 42


def test_a_zipped_install_runs(tmp_path):
    package = Path(tallytree.__file__).parent
    with zipfile.ZipFile(tmp_path / "lib.zip", "w") as archive:
        for folder, name in (
            (package, "tallytree"),
            (package / "connectors", "tallytree/connectors"),
        ):
            for file in folder.rglob("*.py"):
                if "connectors" not in file.relative_to(folder).parts:
                    archive.write(file, f"{name}/{file.relative_to(folder)}")
    (tmp_path / "a.csv").write_text("a\nx\ny\n")
    script = "import tallytree as tt; print(tt.inspect('a.csv').columns[0].role, tt.__file__)"
    variables = os.environ | {"PYTHONPATH": "lib.zip", "HOME": os.devnull}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=variables, capture_output=True, text=True
    )
    assert done.stdout.startswith("categorical") and "lib.zip" in done.stdout, done.stderr
