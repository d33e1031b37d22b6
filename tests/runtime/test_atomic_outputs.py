import errno
import os
import subprocess
import sys

import pytest
from source_reading import refused

from tallytree.runtime.atomic import check_output, locked, replacing


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "out [1].tally"
    path.write_text("old")
    return path


def test_replacing_keeps_permissions_and_links(old, tmp_path):
    old.chmod(0o640)
    link = tmp_path / "link"
    link.symlink_to(old)
    with replacing(link) as temporary:
        temporary.write_text("new")
        assert old.read_text() == "old"
    assert link.is_symlink()
    assert (old.read_text(), old.stat().st_mode & 0o777) == ("new", 0o640)
    assert set(tmp_path.iterdir()) == {old, link}


def test_a_name_of_the_greatest_length(tmp_path):
    path = tmp_path / ("x" * 255)
    with locked(path), replacing(path) as temporary:
        temporary.write_text("new")
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("step", ["fsync", "replace"])
def test_a_full_disk_leaves_the_old_file(old, monkeypatch, step):
    def fail(*_):
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(os, step, fail)
    with refused("No space left"), replacing(old) as temporary:
        temporary.write_text("new")
    assert old.read_text() == "old"
    assert list(old.parent.iterdir()) == [old]


def test_outputs_are_checked_early(old, tmp_path):
    (tmp_path / "twin").hardlink_to(old)
    check_output(old, overwrite=True, inputs=[tmp_path / "gone"])
    for path, options, message in [
        (old, {"overwrite": False}, "--overwrite"),
        (old, {"overwrite": True, "inputs": [tmp_path / "twin"]}, "also an input"),
        (tmp_path, {"overwrite": True}, "is a folder"),
        (tmp_path / "no" / "out", {"overwrite": True}, "folder does not exist"),
        (old / "out", {"overwrite": True}, "folder does not exist"),
    ]:
        with refused(message):
            check_output(path, **options)


def test_a_killed_writer_leaves_nothing_that_lasts(old):
    script = """if True:
        import sys
        from tallytree.runtime.atomic import locked, replacing
        with locked(sys.argv[1]), replacing(sys.argv[1]):
            print(flush=True)
            sys.stdin.read()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, old], **pipes) as writer:
        writer.stdout.readline()
        with refused("Another run"), locked(old):
            pass
        writer.kill()
    assert len(list(old.parent.iterdir())) == 3
    with locked(old), refused("Another run"), locked(old):
        pass
    assert list(old.parent.iterdir()) == [old]
    assert old.read_text() == "old"
