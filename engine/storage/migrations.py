"""Bringing the document of an older file up to the current format, one version at a time."""

from typing import Any

_Document = dict[str, Any]


def migrated(document: _Document, version: int) -> _Document:
    """Changes the document in place."""
    for step in (_from_version_1,)[version - 1 :]:
        step(document)
    return document


def _from_version_1(document: _Document) -> None:
    for column in document["plan"]["columns"]:
        column["is_id"] = "it is an ID" in column["reason"]
    if document["kind"] == "model":
        _rename(document, numbers="labels")
        _rename(document["scorer"], bend="half_precision", peak="log_normalizer")
        return
    runs = [document, *filter(None, [document.get("unfinished")])]
    for run in runs:
        _rename(run, tally="builder")
    for builder in [run["builder"] for run in runs] + [*filter(None, [document.get("settled")])]:
        _rename(builder["sketch"], bar="priority_threshold")
    if "tail" in document:
        _rename(document["tail"], numbers="numeric")


def _rename(part: _Document, **new_names: str) -> None:
    for old, new in new_names.items():
        part[new] = part.pop(old)
