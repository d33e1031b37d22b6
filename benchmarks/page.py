"""Results as Markdown and plots, and their place in the manual."""

from collections.abc import Iterable, Mapping, Sequence
from math import floor, isnan, log10
from pathlib import Path

from matplotlib.figure import Figure


def shown(value: object) -> str:
    """Floats to three digits. NaN is a figure that could not be taken."""
    if isinstance(value, float):
        if isnan(value):
            return "n/a"
        return f"{value:,.{max(0, 2 - floor(log10(abs(value) or 1)))}f}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def fixed(value: float, places: int = 3) -> str:
    return "n/a" if isnan(value) else f"{value:,.{places}f}"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *([*map(shown, row)] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def figures(*rows: tuple[str, float]) -> str:
    """A table of what each figure is, and its value."""
    return table(
        ("figure", "measured"),
        (
            (what, fixed(value) if isinstance(value, float) and 0.8 < value < 1.2 else value)
            for what, value in rows
        ),
    )


def bars(docs: Path, name: str, unit: str, panels: Mapping[str, Mapping[str, float]]) -> str:
    """Draw a bar for each figure, tallytree's in colour, and give the Markdown that shows them."""
    heights = [len(values) + 1 for values in panels.values()]
    figure = Figure((8, 0.3 * sum(heights) + 0.5 * len(panels)), layout="constrained")
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (title, values) in zip(grid, panels.items(), strict=True):
        ranked = sorted((value, who) for who, value in values.items() if not isnan(value))
        colours = ["#1f6fb2" if who.startswith("tallytree") else "#a5adb5" for _, who in ranked]
        names, lengths = [who for _, who in ranked], [value for value, _ in ranked]
        drawn = axes.barh(names, lengths, color=colours, log=True)
        axes.bar_label(drawn, [*map(shown, lengths)], padding=3)
        axes.set_title(title, loc="left")
        axes.margins(x=0.12)
        axes.spines[["top", "right"]].set_visible(False)
    grid[-1].set_xlabel(f"{unit}, on a log scale")
    image = Path("images", f"benchmark-{name}.png")
    (docs / image).parent.mkdir(exist_ok=True)
    figure.savefig(docs / image, dpi=100)
    return f"![Bar chart of {unit}]({image.as_posix()})"


def rewrite(page: Path, name: str, text: str) -> None:
    """Replace what stands between the markers of `name`."""
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    before, rest = page.read_text(encoding="utf-8").split(start)
    page.write_text(f"{before}{start}\n{text}\n{end}{rest.split(end)[1]}", encoding="utf-8")
