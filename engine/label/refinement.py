"""Which passes refine a model, by its method."""

from collections.abc import Iterable

from threadpoolctl import threadpool_limits

from tallytree.cluster.methods.click.mining import DenseBoxes
from tallytree.cluster.segments import Segments
from tallytree.errors import TallytreeError
from tallytree.label.passes import Passes, Rider
from tallytree.label.rare import RareRefinement
from tallytree.label.refine import refined
from tallytree.label.rows import Scanner


def refined_by_method(
    segments: Segments, scanner: Scanner, most: int | None, riders: Iterable[Rider] = ()
) -> Segments:
    """With `most` steps of 0, the segments are only measured."""
    if most != 0 and not scanner.source.rereadable:
        raise TallytreeError(
            "refine reads its source several times, and this is a stream. Give a file or a table."
        )
    with threadpool_limits(1, "blas"):
        if segments.method.rare:
            rare = RareRefinement(segments, scanner, refit=most != 0)
            Passes(segments, scanner, rare).finish()
            return rare.groups
        passes = Passes(segments, scanner, riders)
        if isinstance(segments.results, DenseBoxes) and most != 0:
            from tallytree.label.boxes import refined_boxes

            segments = refined_boxes(segments, passes)
        else:
            family = segments.method.family_for(segments.problem, segments.results)
            segments = refined(segments, family if most != 0 else None, passes, most)
        passes.finish()
    return segments


def refined_together(
    segments: Segments, groups: Segments, scanner: Scanner, most: int
) -> tuple[Segments, Segments]:
    """Refine the rare groups of the same summary in the passes that the segments need anyway."""
    boxes, priced = isinstance(segments.results, DenseBoxes), segments.prices is not None
    twice = most != 0 and bool(segments.method.family or boxes or priced)
    rare = RareRefinement(groups, scanner, refit=twice)
    return refined_by_method(segments, scanner, most, rare), rare.groups
