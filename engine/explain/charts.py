"""The report's pictures, as data addresses. They hold numbers only, never a user's text."""

import base64
import io

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.cluster.hierarchy import dendrogram

from tallytree.cluster.segments import Segments
from tallytree.leaves.stats import membership
from tallytree.runtime.arrays import Floats, ratio

_COLOURS = (
    *("#2f6db5", "#c8570f", "#2a8548", "#c23349", "#7d54b3", "#8a5a3c", "#b8448f"),
    *("#0f8088", "#7c7a12", "#4a56a0", "#a3690a", "#4f7a6a"),
)
"""All dark enough to carry white digits."""

_GREY = "#8b929c"
_MOST_DOTS = 4000
_MOST_NUMBERS = 60


def colour(number: int) -> str:
    return _COLOURS[number % len(_COLOURS)] if number >= 0 else _GREY


def leaf_map(segments: Segments) -> str:
    """The leaves, seen from the side that shows the segments farthest apart."""
    weight = segments.leaves.stats.weight
    points = segments.problem.points
    members = membership(segments.group, len(segments)) * weight
    sizes = members.sum(axis=1)
    centres = ratio((members @ points).toarray(), sizes[:, None])
    middle = weight @ points / weight.sum()
    # Two segments span only a line, so a faint sample of the leaves supplies the other direction.
    sample = points[:: -(-len(weight) // 200)].toarray() - middle
    spanning = np.vstack([centres[sizes > 0][:500] - middle, 0.2 * sample / len(sample) ** 0.5])
    plane = np.linalg.svd(spanning, full_matrices=False)[2][:2].T
    plane = np.pad(plane, ((0, 0), (0, 2 - plane.shape[1])))

    dots = np.argsort(-weight, kind="stable")[:: -(-len(weight) // _MOST_DOTS)]
    labels = np.append(segments.labels, -1)[segments.group[dots]]
    axes = _axes(9, 5.2)
    x, y = (points[dots] @ plane).T
    areas = 3 + np.minimum(25_000 * weight[dots] / weight[dots].sum(), 500)
    axes.scatter(x, y, areas, [colour(n) for n in labels], alpha=0.45, linewidths=0)
    for segment in np.argsort(-sizes)[: min(np.count_nonzero(sizes), _MOST_NUMBERS)]:
        _badge(axes, centres[segment] @ plane, segments.labels[segment])
    axes.set_axis_off()
    return _address(axes)


def merges(segments: Segments, linkage: Floats) -> str:
    """A hierarchy's dendrogram, from its segments up."""
    k, owner = len(segments), segments.owner.tolist()
    for child in linkage[:, 0]:
        owner.append(owner[int(child)])
    axes = _axes(9, 3.6)
    dendrogram(
        linkage,
        k,
        "lastp",
        ax=axes,
        leaf_label_func=lambda node: str(segments.labels[owner[node]]),
        leaf_font_size=10 if k < 30 else 7,
        link_color_func=lambda _: _COLOURS[0],
        no_labels=k > 100,
    )
    axes.set(xlabel="segment", ylabel="loss from merging", yticks=[])
    return _address(axes)


def evidence(gains: Floats, k: int) -> str:
    axes, ks = _axes(9, 3), np.arange(len(gains)) + 1
    axes.plot(ks, gains, marker="o", markersize=4, color=_COLOURS[0])
    axes.axvline(k, color=_COLOURS[1], linestyle="--", linewidth=1)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_xlabel("number of segments")
    axes.set_ylabel("evidence, in nats a row", color=_COLOURS[0])
    return _address(axes)


def _axes(width: float, height: float) -> Axes:
    # A bare Figure leaves alone the backend and the open figures of the caller's own pyplot.
    axes = Figure((width, height), layout="constrained", facecolor="white").add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _badge(axes: Axes, place: Floats, number: int) -> None:
    box = {"boxstyle": "round,pad=0.3", "facecolor": colour(number), "edgecolor": "white"}
    x, y = place
    text = axes.text(
        x, y, str(number), c="white", weight="bold", ha="center", va="center", bbox=box
    )
    text.set_in_layout(False)


def _address(axes: Axes) -> str:
    figure, picture = axes.get_figure(root=True), io.BytesIO()
    assert figure is not None
    figure.savefig(picture, format="png", dpi=150, metadata={"Software": None})
    return f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"
