"""Which passes refine a model, by its method."""

from threadpoolctl import threadpool_limits

from tallytree.cluster.methods.click.mining import DenseBoxes
from tallytree.cluster.segments import Segments
from tallytree.errors import TallytreeError
from tallytree.label.passes import Passes
from tallytree.label.rare import refined_groups
from tallytree.label.refine import refined
from tallytree.label.rows import Scanner


def refined_by_method(segments: Segments, scanner: Scanner, most: int | None) -> Segments:
    """With `most` steps of 0, the segments are only measured."""
    if most != 0 and not scanner.source.rereadable:
        raise TallytreeError(
            "refine reads its source several times, and this is a stream. Give a file or a table."
        )
    passes = Passes(segments, scanner)
    with threadpool_limits(1, "blas"):
        if segments.method.rare:
            return refined_groups(segments, most != 0, passes, scanner.thread_pool)
        if isinstance(segments.results, DenseBoxes) and most != 0:
            from tallytree.label.boxes import refined_boxes

            return refined_boxes(segments, passes)
        family = segments.method.family_for(segments.problem, segments.results)
        return refined(segments, family if most != 0 else None, passes, most)


def needs_rows(segments: Segments) -> bool:
    """Whether the leaves alone cannot keep its promise: the boxes' supports, or max_size."""
    return isinstance(segments.results, DenseBoxes) or segments.prices is not None
