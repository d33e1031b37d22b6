"""The ways to get a summary: from a source, from a file, and from other summaries."""

import logging
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tallytree.atomic import check_output, locked
from tallytree.connectors import Request, Source, open_source
from tallytree.encoding.columns import CATEGORICAL, LEFT_OUT, NUMERIC, Plan
from tallytree.encoding.roles import ASKED, Names, make_plan
from tallytree.errors import TallytreeError, listing, no_rows
from tallytree.ledger import new_parts
from tallytree.merging import merged
from tallytree.model import Model
from tallytree.parallel import Team
from tallytree.scan.checkpoint import EVERY, Checkpoints
from tallytree.scan.reading import Progress
from tallytree.scan.run import Run
from tallytree.settings import MAX_LEAVES, MEMORY, Settings, parse_memory
from tallytree.state import State, Unfinished
from tallytree.storage import envelope
from tallytree.storage.models import segments_from
from tallytree.storage.summaries import load_state, save_state, state_from
from tallytree.summary import Summary
from tallytree.tally import Tally

log = logging.getLogger("tallytree")

PLANNING = ("columns", "exclude", "categorical", "numeric", "profile", "weight", "column_weights")


def inspect(source: Any, **options: Any) -> Plan:
    """The role that `summarize` would give each column, and why, from a sample of the rows.

    Takes the options of `summarize` that say how to read the source and which columns to use.
    """
    choices = {name: options.pop(name) for name in PLANNING if name in options}
    with open_source(source, **options) as opened:
        return make_plan(opened, mark_constants=True, **choices)


def summarize(
    source: Any,
    *,
    columns: Names = None,
    exclude: Names = None,
    categorical: Names = None,
    numeric: Names = None,
    profile: Names = None,
    weight: str | None = None,
    column_weights: Mapping[str, float] | None = None,
    memory: str | int = MEMORY,
    max_leaves: int | None = None,
    rule: str = "balanced",
    scale: str = "standard",
    branching: int | None = None,
    leaf_size: int | None = None,
    threads: int | None = None,
    executor: Executor | None = None,
    checkpoint: str | Path | None = None,
    checkpoint_every: float = EVERY,
    resume: bool = False,
    progress: Progress | None = None,
    **reading: Any,
) -> Summary:
    """Read a source once into a summary of at most `memory` bytes.

    `reading` is table=, query=, encoding=, delimiter= and header=. With `checkpoint`, the run
    saves itself to that file as it goes and when it ends, and `resume` goes on from there.
    docs/summaries.md describes every option.
    """
    leaves = MAX_LEAVES if max_leaves is None else max_leaves
    settings = Settings(parse_memory(memory), leaves, rule, scale, branching, leaf_size)
    path = None if checkpoint is None else Path(checkpoint).expanduser()
    if resume and path is None:
        raise TallytreeError("resume=True needs the file to go on from, as checkpoint=.")
    with ExitStack() as stack:
        opened = stack.enter_context(open_source(source, **reading))
        team = stack.enter_context(Team(threads))
        if path:
            check_output(path, overwrite=True, inputs=opened.paths)
            stack.enter_context(locked(path))
        plan = make_plan(
            opened,
            columns=columns,
            exclude=exclude,
            categorical=categorical,
            numeric=numeric,
            profile=profile,
            weight=weight,
            column_weights=column_weights,
        )
        _check_usable(plan, opened)
        resumed = None
        if path and resume and path.exists():
            start, resumed = load_state(path)
            _check_resumable(path, start, resumed, settings, plan, opened)
            if resumed is None:
                log.warning("%r is finished already.", str(path))
                return Summary(start)
        else:
            start = State(plan, Tally.empty(settings, plan))
        saver = stack.enter_context(Checkpoints(path, start, checkpoint_every)) if path else None
        state = Run(start, opened, resumed).finish(team, executor, progress, saver)
        del start
        if not state.view().weight:
            raise no_rows(opened.label, " of a weight above 0" if state.n_rows else "")
        if path:
            save_state(path, state)
    summary = Summary(state)
    _tell_what_was_left_out(summary)
    return summary


def append(
    path: str | Path,
    source: Any,
    *,
    threads: int | None = None,
    executor: Executor | None = None,
    checkpoint_every: float = EVERY,
    resume: bool = False,
    progress: Progress | None = None,
    **reading: Any,
) -> Summary:
    """`Summary.update` on a saved summary, with checkpoints into its file."""
    path = Path(path)
    with open_source(source, **reading) as opened, Team(threads) as team, locked(path):
        start, resumed = load_state(path)
        check_output(path, overwrite=True, inputs=opened.paths)
        if resumed and not start.n_rows:
            raise _unfinished(path, start, resumed)
        if resumed and not resume:
            log.warning("Dropped an unfinished append; --resume would have gone on from it.")
        run = Run(start, opened, resumed if resume else None)
        with Checkpoints(path, start, checkpoint_every) as saver:
            try:
                state = run.finish(team, executor, progress, saver)
            except TallytreeError:
                if saver.written:
                    save_state(path, start)
                raise
            if resumed or not run.nothing_new:
                save_state(path, state)
    return Summary(state)


def load(path: str | Path) -> Summary | Model:
    """Open a saved summary or model."""
    with envelope.reading(path) as document:
        if document["kind"] == "model":
            return Model(segments_from(document))
        state, unfinished = state_from(document)
    if unfinished:
        raise _unfinished(path, state, unfinished)
    return Summary(state)


def merge(summaries: Iterable[Summary]) -> Summary:
    """One summary of all the rows, with the first one's settings. The inputs stay as they are."""

    def state_of(summary: Summary) -> State:
        if not isinstance(summary, Summary):
            raise TallytreeError(f"merge takes summaries, not a {type(summary).__name__}.")
        return summary._state

    return Summary(merged(map(state_of, summaries)))


def _check_usable(plan: Plan, source: Source) -> None:
    if source.rows == 0 and not source.sample(Request(tuple(source.schema.names[:1])), 1):
        raise no_rows(source.label)
    if not (plan.weights(CATEGORICAL).any() or plan.weights(NUMERIC).any()):
        reasons = [
            f"{c.name!r}: {c.reason if c.role == LEFT_OUT else 'its weight is 0'}"
            for c in plan.columns
        ]
        raise TallytreeError(
            f"{source.label} has no usable column ({'; '.join(reasons[:4]) or 'it has none'}). "
            "Name some as categorical or numeric."
        )


def _check_resumable(
    path: Path, saved: State, run: Unfinished | None, settings: Settings, plan: Plan, source: Source
) -> None:
    def choices(plan: Plan) -> object:
        return [(c.name, c.role) for c in plan.columns], plan.weight, plan.column_weights

    if run and saved.n_rows:
        raise _unfinished(path, saved, run)
    if saved.settings != settings or choices(saved.plan) != choices(plan):
        raise TallytreeError(
            f"{str(path)!r} was started with other columns or settings, or the source has changed. "
            "Give the same options, or start again without --resume."
        )
    if not run and any(record.key for _, record in new_parts(saved.ledger, source, plan.read)):
        raise TallytreeError(
            f"{str(path)!r} is finished, but {source.label} has rows that it lacks. "
            "Add them with `append`, or start again without --resume."
        )


def _unfinished(path: str | Path, start: State, run: Unfinished) -> TallytreeError:
    command = "append" if start.n_rows else "summarize"
    return TallytreeError(
        f"{str(path)!r} is unfinished: it stopped after {run.tally.position:,} rows. "
        f"Run the same `{command}` with --resume."
    )


def _tell_what_was_left_out(summary: Summary) -> None:
    by_reason: dict[str, list[str]] = {}
    for column in summary.plan.having(LEFT_OUT):
        if column.reason not in ASKED:
            by_reason.setdefault(column.reason, []).append(column.name)
    for reason, names in by_reason.items():
        log.warning("Left out %s: %s.", listing(names), reason)
    if pooled := summary.pooled:
        log.warning("The leaves pool the rare values of %s.", listing(pooled))
