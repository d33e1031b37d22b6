"""`run` leaves all the old outputs or all the new."""

import errno
from itertools import count
from pathlib import Path

import pytest
from long_runs import customers, write

import tallytree as tt
from tallytree.cli.main import execute
from tallytree.pipeline import OUTPUTS
from tallytree.runtime import staging

RUN = ["run", "-o", "out", "--exclude", "truth", "--max-leaves", "32", "--overwrite"]


def outputs(folder="out"):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


@pytest.fixture
def old(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(Path("old.parquet"), customers(900))
    write(Path("new.parquet"), customers(1100, 1))
    assert execute([*RUN, "old.parquet", "-k", "2"]) == 0
    return outputs()


def test_a_run_stopped_in_the_report_resumes_with_its_summary(old, monkeypatch, capsys):
    def stop(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(tt.Model, "report", stop)
        assert execute([*RUN, "new.parquet", "-k", "3"]) != 0
    assert outputs() == old
    assert execute([*RUN, "new.parquet", "-k", "3", "--resume"]) == 0
    assert "finished already" in capsys.readouterr().err
    assert (
        sorted(path.name for path in Path("out").iterdir()) == sorted(OUTPUTS)
        and tt.load("out/segments.model").k == 3
    )


def test_a_method_that_does_not_fit_is_refused_before_the_scan(old, monkeypatch, capsys):
    monkeypatch.delattr("tallytree.scan.run.Run.finish")
    assert execute([*RUN, "new.parquet", "--method", "kmeans"]) == 1
    assert "takes no categorical" in capsys.readouterr().err and outputs() == old


def fill(stage, content):
    for name in "abc":
        (stage / name).write_text(content)


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize("failing", range(6))
def test_each_rename_can_fail(tmp_path, monkeypatch, failing, killed):
    fill(tmp_path, "old")
    before, rename, calls = outputs(tmp_path), Path.rename, count()

    def flaky(path, target):
        if (call := next(calls)) == failing or (killed and call > failing):
            raise OSError(errno.EIO, "failed")
        return rename(path, target)

    with monkeypatch.context() as patch, pytest.raises(tt.TallytreeError):
        patch.setattr(Path, "rename", flaky)
        with staging.staged(tmp_path, "abc", "a") as stage:
            fill(stage, "new")
    assert len({*outputs(tmp_path).values()}) <= 1
    with pytest.raises(ZeroDivisionError), staging.staged(tmp_path, "abc", "a"):
        _ = 1 / 0
    assert outputs(tmp_path) == before
