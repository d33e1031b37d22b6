"""Several outputs in one folder that are replaced together."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from tallytree.runtime.atomic import locked, writing
from tallytree.runtime.signals import on_stop_signals

_STAGE, _OLD = ".tallytree-run", "old"


@contextmanager
def staged(folder: Path, names: Sequence[str], kept: str) -> Iterator[Path]:
    """Yield a hidden folder to write into. If the block succeeds, its files take their places.

    Otherwise only the file `kept` stays there, for the next run to go on from.
    """
    stage = folder / _STAGE
    with locked(folder / "outputs"), writing(folder):
        _put_back(folder, stage, names)
        stage.mkdir(exist_ok=True)
        try:
            yield stage
            with on_stop_signals(lambda _: None):
                _swap(folder, stage, names)
        finally:
            with suppress(OSError):
                _put_back(folder, stage, names)
                for name in {*names} - {kept}:
                    (stage / name).unlink(missing_ok=True)
                stage.rmdir()


def _swap(folder: Path, stage: Path, names: Sequence[str]) -> None:
    """No system call renames several files. So all the old leave before any new one comes, and a
    run that is killed in between is undone by the next."""
    (stage / _OLD).mkdir()
    for name in names:
        if (folder / name).exists():
            shutil.copymode(folder / name, stage / name)
            (folder / name).rename(stage / _OLD / name)
    for name in names:
        (stage / name).rename(folder / name)
    (stage / _OLD).rename(done := stage / "replaced")
    shutil.rmtree(done, ignore_errors=True)


def _put_back(folder: Path, stage: Path, names: Sequence[str]) -> None:
    shutil.rmtree(stage / "replaced", ignore_errors=True)
    if (stage / _OLD).exists():
        for name in names:
            if not (stage / name).exists() and (folder / name).exists():
                (folder / name).rename(stage / name)
        for old in (stage / _OLD).iterdir():
            old.rename(folder / old.name)
        (stage / _OLD).rmdir()
