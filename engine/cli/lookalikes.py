"""A note on values that are probably one value typed in two ways."""

import logging
import unicodedata
from itertools import islice

import tallytree as tt

_COMMONEST = 1000
_MOST_NOTES = 5

log = logging.getLogger("tallytree")


def tell_of_lookalikes(summary: "tt.Summary") -> None:
    """They stay apart, as they do in the database that the labels go back to."""
    names = (c.name for c in summary.plan.having("categorical") if c.kind == "text")
    pairs = ((name, pair) for name in names if (pair := _first_pair(summary, name)))
    for name, pair in islice(pairs, _MOST_NOTES):
        log.warning("Column %r has values that look alike but count apart: %r and %r.", name, *pair)


def _first_pair(summary: "tt.Summary", column: str) -> tuple[str, str] | None:
    seen: dict[str, str] = {}
    for value in islice(summary.value_counts(column), _COMMONEST):
        if isinstance(value, str):
            folded = unicodedata.normalize("NFKC", value).casefold().strip(" \t\0").rstrip(".")
            if (first := seen.setdefault(folded, value)) != value:
                return first, value
    return None
