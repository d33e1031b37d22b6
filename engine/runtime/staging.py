"""Several outputs in one folder that are replaced together."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from tallytree.runtime.atomic import Where, locked, writing
from tallytree.runtime.signals import on_stop_signals
from tallytree.runtime.stores import remove_tree

_STAGE, _OLD, _DONE = ".tallytree-run", "old", "done"


@contextmanager
def staged(folder: Where, names: Sequence[str], kept: str) -> Iterator[Where]:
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


def _swap(folder: Where, stage: Where, names: Sequence[str]) -> None:
    """No system call renames several files. So all the old leave before any new one comes, and a
    run that is killed in between is undone by the next."""
    (stage / _OLD).mkdir()
    for name in names:
        if (folder / name).exists():
            if isinstance(folder, Path):
                shutil.copymode(folder / name, stage / name)
            (folder / name).rename(stage / _OLD / name)
    for name in names:
        (stage / name).rename(folder / name)
    (stage / _DONE).mkdir()
    _clear(stage)


def _clear(stage: Where) -> None:
    """The mark of a finished swap goes only after the old files."""
    remove_tree(stage / _OLD)
    if not (stage / _OLD).exists():
        remove_tree(stage / _DONE)


def _put_back(folder: Where, stage: Where, names: Sequence[str]) -> None:
    if (stage / _DONE).exists():
        _clear(stage)
    elif (stage / _OLD).exists():
        for name in names:
            if not (stage / name).exists() and (folder / name).exists():
                (folder / name).rename(stage / name)
        for old in (stage / _OLD).iterdir():
            old.rename(folder / old.name)
        (stage / _OLD).rmdir()
