"""Labels, probabilities and outlier scores for batches of rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tallytree.cluster.family import posterior
from tallytree.cluster.scorer import Scorer
from tallytree.cluster.segments import Segments
from tallytree.encoding.codes import OTHER_CODE
from tallytree.label.rows import Batch
from tallytree.leaves.stats import membership
from tallytree.runtime.arrays import Floats, Ints, Mask, ratio

_SCORES_AT_ONCE = 1 << 19


@dataclass(frozen=True)
class Labeller:
    """Takes batches in the layout of `segments.active`."""

    segments: Segments
    scorer: Scorer

    @staticmethod
    def of(segments: Segments) -> "Labeller":
        return Labeller(segments, segments.scorer)

    def unknown_rows(self, batch: Batch) -> Mask | None:
        """The rows, if any, of which nothing is known: every category unseen, and no number."""
        if not len(batch.unseen) or not batch.unseen.all():
            return batch.empty
        unseen = (batch.rows.points.codes[:, : len(batch)] == OTHER_CODE).all(axis=0)
        unseen &= np.isnan(batch.rows.scaled[:, : len(batch)]).all(axis=0)
        return np.asarray(unseen if batch.empty is None else unseen | batch.empty)

    def components(self, batch: Batch) -> tuple[Ints, Floats]:
        """Each row's best component, -1 for an unknown row, and the best score."""
        rows, offsets = batch.rows, self.segments.active.layout.offsets
        best, top = self.scorer.best(offsets, rows.points.codes, rows.scaled, len(batch))
        if (unknown_rows := self.unknown_rows(batch)) is not None:
            best[unknown_rows] = -1
        return best, top

    def labels(self, batch: Batch) -> np.ndarray:
        return self.segments.label_of.astype(np.int32)[self.components(batch)[0]]

    def scores(self, batch: Batch) -> Iterator[tuple[slice, Floats]]:
        """Every component's score, a few rows at a time, so that any k fits in memory."""
        rows, offsets = batch.rows, self.segments.active.layout.offsets
        step = max(1, _SCORES_AT_ONCE // len(self.scorer))
        for start in range(0, len(batch), step):
            span = range(start, min(start + step, len(batch)))
            yield (
                slice(start, span.stop),
                self.scorer.scores(offsets, rows.points.codes, rows.scaled, span),
            )

    def probabilities(self, batch: Batch) -> Floats:
        """Of shape (rows, segments), the segments in the order of their numbers."""
        segments = self.segments
        ranks = np.argsort(np.argsort(segments.labels))
        into = membership(ranks[segments.owner], len(segments)).T
        shares = np.vstack([posterior(scores)[0] @ into for _, scores in self.scores(batch)])
        return shares if batch.empty is None else np.where(batch.empty[:, None], np.nan, shares)

    def confidence(self, batch: Batch) -> Floats:
        """From 0 to 1: a mixture's probability, else how far the runner-up segment lags."""
        confidence, owner = np.ones(len(batch)), self.segments.owner
        for span, scores in self.scores(batch):
            if self.segments.method.probabilistic:
                confidence[span] = posterior(scores)[0].max(axis=1)
            elif (owner != owner[0]).any():
                rivals = owner != owner[scores.argmax(axis=1)][:, None]
                first, second = scores.max(axis=1), np.where(rivals, scores, -np.inf).max(axis=1)
                confidence[span] = ratio(first - second, np.maximum(np.abs(second), first - second))
        if (unknown_rows := self.unknown_rows(batch)) is not None:
            confidence[unknown_rows] = 0
        return confidence
