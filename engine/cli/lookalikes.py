"""A note on values that are probably one value typed in two ways."""

import logging
import unicodedata
from collections.abc import Iterable
from itertools import islice

import tallytree as tt

_MOST_NOTES = 5

log = logging.getLogger("tallytree")


def tell_of_lookalikes(found: "tt.Summary | tt.Model") -> None:
    """They stay apart, as they do in the database that the labels go back to."""
    layout = (
        found._segments.leaves if isinstance(found, tt.Model) else found._state.leaves()
    ).layout
    columns = zip(layout.categorical, layout.values, strict=True)
    texts = ((c.name, values.drop_null().to_pylist()) for c, values in columns if c.kind == "text")
    pairs = ((name, pair) for name, values in texts if (pair := _first_pair(values)))
    for name, pair in islice(pairs, _MOST_NOTES):
        log.warning("Column %r has values that look alike but count apart: %r and %r.", name, *pair)


def _first_pair(values: Iterable[str]) -> tuple[str, str] | None:
    seen: dict[str, str] = {}
    for value in values:
        folded = unicodedata.normalize("NFKC", value).casefold().strip(" \t\0").rstrip(".")
        if (first := seen.setdefault(folded, value)) != value:
            return first, value
    return None
