"""A folder of label files that appears whole or not at all."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tallytree.errors import TallytreeError
from tallytree.runtime.atomic import StrPath, Where, check_output, locked, temporary_for, writing
from tallytree.runtime.stores import Place, is_remote, place_of, remove_tree


def part_name(number: int) -> str:
    return f"part-{number:06}.parquet"


@contextmanager
def replacing_folder(folder: StrPath, overwrite: bool, inputs: Sequence[str]) -> Iterator[Place]:
    """Yield an empty folder, which takes the place of `folder` if the block succeeds."""
    with locked(folder), writing(folder):
        target = place_of(folder)
        _check_replaceable(folder, target, overwrite, inputs)
        with _swapped(target.resolve()) if isinstance(target, Path) else _swapped(target) as new:
            yield new


@contextmanager
def _swapped(target: Where) -> Iterator[Where]:
    new, old = temporary_for(target), temporary_for(target)
    new.mkdir()
    try:
        yield new
        old.mkdir()
        # No system call puts one full folder in the place of another.
        if target.exists():
            target.rename(old / "replaced")
        new.rename(target)
        remove_tree(old)
    finally:
        remove_tree(new)


def _real(path: StrPath) -> Place:
    return place_of(path) if is_remote(path) else Path(path).expanduser().resolve()


def _check_replaceable(
    folder: StrPath, target: Place, overwrite: bool, inputs: Sequence[str]
) -> None:
    name = repr(str(folder))
    if not target.is_dir():
        check_output(folder, overwrite=overwrite, inputs=inputs)
    elif any(_real(folder) in _real(path).parents for path in inputs):
        raise TallytreeError(f"{name} holds an input. Choose another output path.")
    elif held := {entry.name for entry in target.iterdir()}:
        if held != set(map(part_name, range(len(held)))):
            raise TallytreeError(f"{name} holds more than labels. Choose another output path.")
        if not overwrite:
            raise TallytreeError(f"{name} is not empty. Pass --overwrite, or choose another path.")
