"""Table names as users write them: `sales`, `shop.sales` or `shop."a.b"`."""

import csv

from tallytree.errors import TallytreeError


def split_name(name: str) -> list[str]:
    """SQL quotes the parts of a name as CSV quotes fields."""
    try:
        return next(csv.reader([name], delimiter="."), [])
    except csv.Error:
        return [name]


def checked_parts(name: object) -> list[str]:
    """The one to three parts of a name that is to be written into SQL."""
    usable = isinstance(name, str) and name.isprintable() and len(name) < 4096
    parts = split_name(str(name)) if usable else []
    if not 1 <= len(parts) <= 3 or not all(parts):
        raise TallytreeError(f"{name!r} is not a table's name. Give name or schema.name.")
    return parts


def identifier(*names: str) -> str:
    """A quoted name, qualified if it has several parts."""
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)
