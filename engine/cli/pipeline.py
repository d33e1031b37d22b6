"""The commands that do the whole job: from a raw table to labels and a report."""

import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import tallytree as tt
from tallytree.cli import models, options, places
from tallytree.cli.lookalikes import tell_of_lookalikes
from tallytree.errors import TallytreeError
from tallytree.runtime.atomic import check_output, writing
from tallytree.runtime.staging import staged

if TYPE_CHECKING:
    from tallytree.connectors import Source

OUTPUTS = "summary.tally", "segments.model", "rare.model", "labels.parquet", "report.html"

_DEMO_MARK = ".tallytree-demo"
"""A file that says that the outputs beside it are the demo's own, which it may replace."""

_SAMPLE_ROWS = 10_000
_SHOWN_GROUPS = 3

log = logging.getLogger("tallytree")


@options.threads
@options.checkpoints
@models.labelling
@models.fitting
@options.budget
@options.roles
@options.reading
@options.output("The folder to write into. It is made if need be.", "FOLDER")
@options.command()
@options.sources
def run(source: Sequence[str], output: str, overwrite: bool = False, **given: Any) -> None:
    """Go from a table to segments, rare groups, labels and a report.

    Writes summary.tally, segments.model, rare.model, labels.parquet and report.html. It leaves
    all the old or all the new. The labels say which row they are for, or carry what --keep names.
    """
    with _folder(output) as folder:
        _run(source, folder, overwrite, given)


@options.Flags(
    options.flag(
        "--rows",
        "N",
        "How many customers.",
        click.IntRange(1000, 10**9),
        default=3_000_000,
        show_default=True,
    ),
    options.switch("--overwrite", "Replace files that an earlier demo did not write."),
)
@options.command()
@click.argument("folder", default="tallytree-demo")
def demo(folder: str, rows: int, overwrite: bool = False) -> None:
    """Make up a shop's customers, and find their segments.

    Writes shop.duckdb and the outputs of `run` into FOLDER, which is tallytree-demo by default.
    """
    from tallytree.cli.demo.shop import write_customers
    from tallytree.cli.feedback import phase
    from tallytree.cli.printing import show

    with _folder(folder) as place:
        database, mark = place / "shop.duckdb", place / _DEMO_MARK
        for path in (database, *(place / name for name in OUTPUTS)):
            check_output(path, overwrite=overwrite or mark.exists())
        with writing(database):
            mark.touch()
            database.unlink(missing_ok=True)
        with phase("Making up customers") as progress:
            write_customers(database, "customers", rows, progress)
        log.info("Now as: tallytree run %s --profile churned -o %s", database, place)
        rare = _run([str(database)], place, True, {"profile": ["churned"]})
    if rare.k:
        size, sample = rare.sizes[0], min(_SAMPLE_ROWS, rows)
        show(
            f"Rare group 0 has {size:,} of the {rows:,} rows. On average, a random sample of "
            f"{sample:,} holds {size * sample / rows:,.1f} of them."
        )


@contextmanager
def _folder(name: str) -> Iterator[Path]:
    """The output folder. One that is made here and stays empty is removed again."""
    folder = Path(name).expanduser()
    if folder.exists() and not folder.is_dir():
        raise TallytreeError(f"{name!r} is a file. Give a folder to write into.")
    with writing(name):
        made = [path for path in (folder, *folder.parents) if not path.exists()]
        folder.mkdir(parents=True, exist_ok=True)
    try:
        yield folder
    finally:
        with suppress(OSError):
            for path in made:
                path.rmdir()


def _run(source: Sequence[str], folder: Path, overwrite: bool, given: options.Given) -> "tt.Model":
    """Gives the rare groups."""
    from tallytree.cli.feedback import phase
    from tallytree.cli.printing import show
    from tallytree.cluster.selection.choose_k import DRAFT
    from tallytree.encoding.planning import names_in
    from tallytree.explain.describe import First

    fitting, labelling = models.fitting.take(given), models.labelling.take(given)
    threads, match = options.threads.take(given), fitting.get("match")

    def check_outputs(inputs: Sequence[str]) -> None:
        for name in OUTPUTS[1:]:
            check_output(
                folder / name, overwrite=overwrite, inputs=[*inputs, *filter(None, [match])]
            )
        places.check_summary_output(folder / OUTPUTS[0], inputs, overwrite, "resume" in given)

    check_outputs(source)
    if match:
        fitting["match"] = places.model_at(match)
    with places.opened(source, given) as opened, staged(folder, OUTPUTS, OUTPUTS[0]) as stage:
        summary_path, model_path, rare_path, labels_path, report_path = (stage / n for n in OUTPUTS)
        check_outputs(opened.paths)
        names_in(labelling.get("keep"), opened.schema.names, opened.label)
        if fitting:
            models.check_fitting(tt.inspect(opened, **options.roles.take({**given})), **fitting)
        if "resume" in given and (folder / OUTPUTS[0]).exists() and not [*stage.iterdir()]:
            shutil.copy(folder / OUTPUTS[0], summary_path)
        with phase("Summarizing") as progress:
            summary = tt.summarize(
                opened, checkpoint=summary_path, progress=progress, **threads, **given
            )
        tell_of_lookalikes(summary)
        # The sample of the refining pass chooses k again, so the leaves need only a draft.
        draft = not {"k", "method", "match"} & {*fitting}
        model, rare = _refined(summary, opened, threads, fitting | {"draft": draft})
        if model._segments.why_k == DRAFT:
            model, rare = _refined(summary, opened, threads, fitting)
        del summary
        with phase("Labelling") as progress:
            model.assign(
                opened,
                labels_path,
                rare=rare,
                overwrite=True,
                progress=progress,
                **threads,
                **labelling,
            )
        with phase("Reporting"):
            model.report(report_path, rare=rare)
        model.save(model_path)
        rare.save(rare_path)
    models.show_segments(model)
    show("", First(rare.describe(), _SHOWN_GROUPS))
    show("", f"Wrote {', '.join(OUTPUTS)} in {folder}. Open {folder / OUTPUTS[-1]} in a browser.")
    return rare


def _refined(
    summary: "tt.Summary", source: "Source", threads: options.Given, fitting: options.Given
) -> "tuple[tt.Model, tt.Model]":
    """The segments and the rare groups."""
    from tallytree.cli.feedback import phase
    from tallytree.cluster.continuing import KEPT
    from tallytree.label.refinement import refined_together
    from tallytree.label.rows import scanning

    segments = models.fit(summary, **threads, **fitting)._segments
    with phase("Finding rare groups"):
        rare = summary._rare_groups(segments.leaves.layout.plan, fitting.get("seed", 0))._segments
    with phase("Refining") as progress, scanning(source, progress=progress, **threads) as scanner:
        passes = 0 if segments.details.get(KEPT) else 1
        segments, rare = refined_together(segments, rare, scanner, passes)
    return tt.Model(segments), tt.Model(rare)


COMMANDS = [demo, run]
