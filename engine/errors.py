"""The one error that users can cause, and the wording that its messages share."""

import difflib
from collections.abc import Collection, Iterable


class TallytreeError(Exception):
    """Bad input. The message is one line that names the cause and the cure."""


def listing(names: Iterable[object], most: int = 8) -> str:
    """Quote names for a message. `repr` keeps control characters out of the terminal."""
    quoted = [repr(name) for name in names]
    more = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more


def no_such(kind: str, name: object, where: str, known: Collection[str]) -> TallytreeError:
    """The error for a misspelt or absent name, with the likeliest cure."""
    folded = {option.casefold(): option for option in known}
    close = difflib.get_close_matches(str(name).casefold(), folded, n=1)
    cure = f"Did you mean {folded[close[0]]!r}?" if close else f"It has {listing(known) or 'none'}."
    return TallytreeError(f"There is no {kind} {name!r} in {where}. {cure}")
