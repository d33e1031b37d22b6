"""python -m benchmarks.paper: the CM-tree paper's experiments, and CLICK on planted boxes."""

import logging
import os
import tempfile
from pathlib import Path
from statistics import mean

import click
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter
from threadpoolctl import threadpool_limits

import tallytree as tt
from benchmarks import page
from benchmarks.bench import ROOT
from benchmarks.boxes import Conditions, planted_boxes
from benchmarks.paper_claims import Runs, verdicts
from benchmarks.paper_runs import ARMS, DEFAULT, ENTIRE, PAPER, Experiment, timed
from benchmarks.planted import write
from benchmarks.tables import Public
from tallytree.builder.settings import MAX_LEAVES

TABLES = {"Mushroom": "mushroom", "Kr-vs-Kp": "kr_vs_kp", "Connect-4": "connect4"}
KS = range(2, 26)
ALPHAS = (1, 1.25, 1.5, 2, 2.5, 3, 4, 6, 8, 12, 16)
PLANTED_ROWS, PLANTED_SEEDS = 10_000_000, 3

DOCS, WORK = ROOT / "docs", ROOT / "benchmarks" / ".work"
_STYLES = {
    ENTIRE: {"color": "#a5adb5", "linewidth": 3.5},
    PAPER: {"color": "#d9822b", "linewidth": 1},
    DEFAULT: {"color": "#1f6fb2", "linewidth": 1},
}
_FIGURES = {
    "k": "clusters",
    "covered": "share of rows covered",
    "accuracy": "accuracy",
    "cost": "mismatches a row",
    "seconds": "seconds, tree counted",
}


def _plot(name: str, setting: str, tables: Runs, figures: list[str]) -> str:
    canvas = Figure((10, 2.1 * len(figures) + 0.5), layout="constrained")
    grid = canvas.subplots(len(figures), len(tables), sharex="col")
    for panels, (title, runs) in zip(grid.T, tables.items(), strict=True):
        for axes, figure in zip(panels, figures, strict=True):
            for arm, style in _STYLES.items():
                points = [(run.setting, getattr(run, figure)) for run in runs if run.arm == arm]
                axes.plot(*zip(*points, strict=True), ".-", label=arm, **style)
            axes.set_ylabel(_FIGURES[figure] if axes in grid[:, 0] else "")
            axes.spines[["top", "right"]].set_visible(False)
            if figure in ("k", "seconds"):
                axes.set_ylim(bottom=0)
        panels[0].set_title(title)
        panels[-1].set_xlabel(setting)
        if setting == "alpha":
            ticks = [a for a in (1, 2, 4, 8, 16) if a <= max(run.setting for run in runs)]
            panels[-1].set_xscale("log")
            panels[-1].set_xticks(ticks, map(str, ticks))
            panels[-1].xaxis.set_minor_formatter(NullFormatter())
    canvas.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    image = Path("images", f"paper-{name.lower()}.png")
    (DOCS / image).parent.mkdir(exist_ok=True)
    canvas.savefig(DOCS / image, dpi=80)
    return f"![{name}: {', '.join(map(_FIGURES.get, figures))}, by {setting}]({image.as_posix()})"


def _means(tables: Runs, figures: list[str]) -> str:
    """Over the settings at which every arm has a run."""
    rows = []
    for title, runs in tables.items():
        common = set.intersection(*({r.setting for r in runs if r.arm == arm} for arm in ARMS))
        for arm in ARMS:
            mine = [run for run in runs if run.arm == arm and run.setting in common]
            means = (mean(float(getattr(r, f)) for r in mine) for f in [*figures, "clustering"])
            rows.append((title, arm, *means))
    header = "table", "database", *map(_FIGURES.get, figures), "seconds, clusterer alone"
    return page.table(header, rows)


def repeat_the_paper() -> dict[str, str]:
    kmodes, boxes, sizes = {}, {}, []
    for title, name in TABLES.items():
        click.echo(f"{title} ...", err=True)
        experiment = Experiment(Public(name).make(WORK / "tables", 1.0))
        # BLAS's threads spin while they wait, which on a busy machine would slow only one arm.
        with threadpool_limits(1, "blas"):
            kmodes[title] = list(experiment.kmodes(KS))
        boxes[title] = list(experiment.click(ALPHAS))
        summary, seconds = experiment.summary, experiment.tree_seconds
        reductions = len(experiment.modes), seconds[PAPER], summary.n_leaves, seconds[DEFAULT]
        sizes.append((title, summary.n_rows, *reductions))
    header = "table", "rows", "paper: leaves", "seconds", "default: leaves", "seconds"
    parts = {
        "verdicts": page.table(("claim", PAPER, DEFAULT), verdicts(kmodes, boxes)),
        "trees": page.table(header, sizes),
    }
    for name, setting, tables, figures in (
        ("K-Modes", "k", kmodes, list(_FIGURES)[2:]),
        ("CLICK", "alpha", boxes, list(_FIGURES)),
    ):
        parts[name] = f"{_plot(name, setting, tables, figures)}\n\n{_means(tables, figures)}"
    return parts


def _recovery(path: Path, planted: list[Conditions], leaves: int) -> tuple[object, ...]:
    summary, summarizing = timed(lambda: tt.summarize(path, exclude=["truth"], max_leaves=leaves))
    model, clustering = timed(lambda: summary.cluster(method="click"))
    refined, refining = timed(lambda: model.refine(path), 1)

    def recovered(found: tt.Model) -> str:
        rules = [rule.conditions for rule in found.rules]
        return f"{sum(box in rules for box in planted)} of {len(planted)}, in {len(rules)} rules"

    alpha = f"{model.info()['alpha']:g}"
    return leaves, alpha, recovered(model), recovered(refined), summarizing, clustering, refining


def recover_planted_boxes() -> dict[str, str]:
    click.echo("Planted boxes ...", err=True)
    rows = []
    for seed in range(PLANTED_SEEDS):
        population, planted = planted_boxes(seed)
        with tempfile.TemporaryDirectory(dir=WORK) as folder:
            write(population, path := Path(folder, "boxes.parquet"), PLANTED_ROWS, seed)
            rows += [(seed, *_recovery(path, planted, n)) for n in (MAX_LEAVES, 4 * MAX_LEAVES)]
    found = "seed", "`max_leaves`", "alpha", "boxes found", "after `refine`"
    return {"planted": page.table((*found, "summarize, s", "CLICK, s", "`refine`, s"), rows)}


PARTS = {"paper": repeat_the_paper, "planted": recover_planted_boxes}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
def main(parts: tuple[str, ...]) -> None:
    """Run the parts, by default both, and write their results into docs/paper.md."""
    logging.getLogger("tallytree").setLevel(logging.ERROR)
    WORK.mkdir(exist_ok=True)
    for part in parts or PARTS:
        try:
            sections = PARTS[part]()
        except tt.TallytreeError as error:
            raise click.ClickException(str(error)) from None
        for name, text in sections.items():
            click.echo(f"\n{text}\n")
            page.rewrite(DOCS / "paper.md", name, text)
    page.rewrite(DOCS / "paper.md", "machine", f"Measured on {os.cpu_count()} cores.")


if __name__ == "__main__":
    main()
