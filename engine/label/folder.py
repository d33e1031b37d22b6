"""A folder of label files that appears whole or not at all."""

import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tallytree.atomic import check_output, locked
from tallytree.errors import TallytreeError


def part_name(number: int) -> str:
    return f"part-{number:06}.parquet"


@contextmanager
def replacing_folder(folder: Path, overwrite: bool, inputs: Sequence[str]) -> Iterator[Path]:
    """Yield an empty folder, which takes the place of `folder` if the block succeeds."""
    name, folder = repr(str(folder)), folder.expanduser().resolve()
    if not folder.is_dir():
        check_output(folder, overwrite=overwrite, inputs=inputs)
    elif any(Path(path).resolve().is_relative_to(folder) for path in inputs):
        raise TallytreeError(f"{name} holds an input. Choose another output path.")
    elif held := {entry.name for entry in folder.iterdir()}:
        if not overwrite:
            raise TallytreeError(f"{name} is not empty. Pass --overwrite, or choose another path.")
        if held != set(map(part_name, range(len(held)))):
            raise TallytreeError(f"{name} holds more than labels. Choose another output path.")
    new, old = (folder.with_name(f".labels-{secrets.token_hex(4)}") for _ in range(2))
    with locked(folder):
        new.mkdir()
        try:
            yield new
            if folder.exists():
                old.mkdir()
                folder.rename(old / "replaced")
            new.rename(folder)
            shutil.rmtree(old, ignore_errors=True)
        finally:
            shutil.rmtree(new, ignore_errors=True)
