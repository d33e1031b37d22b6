"""A folder of label files that appears whole or not at all."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tallytree.errors import TallytreeError
from tallytree.runtime.atomic import check_output, locked, temporary_for, writing


def part_name(number: int) -> str:
    return f"part-{number:06}.parquet"


@contextmanager
def replacing_folder(folder: Path, overwrite: bool, inputs: Sequence[str]) -> Iterator[Path]:
    """Yield an empty folder, which takes the place of `folder` if the block succeeds."""
    target = folder.expanduser().resolve()
    new, old = temporary_for(target), temporary_for(target)
    with locked(folder), writing(folder):
        _check_replaceable(folder, target, overwrite, inputs)
        new.mkdir()
        try:
            yield new
            old.mkdir()
            # No system call puts one full folder in the place of another.
            if target.exists():
                target.rename(old / "replaced")
            new.rename(target)
            shutil.rmtree(old, ignore_errors=True)
        finally:
            shutil.rmtree(new, ignore_errors=True)


def _check_replaceable(folder: Path, target: Path, overwrite: bool, inputs: Sequence[str]) -> None:
    name = repr(str(folder))
    if not target.is_dir():
        check_output(folder, overwrite=overwrite, inputs=inputs)
    elif any(Path(path).resolve().is_relative_to(target) for path in inputs):
        raise TallytreeError(f"{name} holds an input. Choose another output path.")
    elif held := {entry.name for entry in target.iterdir()}:
        if held != set(map(part_name, range(len(held)))):
            raise TallytreeError(f"{name} holds more than labels. Choose another output path.")
        if not overwrite:
            raise TallytreeError(f"{name} is not empty. Pass --overwrite, or choose another path.")
