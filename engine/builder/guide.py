"""What a builder publishes for an epoch, with which any thread can make a block ready for it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tallytree.builder.watch import Chances, Judged
from tallytree.builder.weights import WeightTotals
from tallytree.encoding.blocks import Block
from tallytree.encoding.codes import OTHER_CODE, Coding, translate
from tallytree.encoding.scale import Scale, scale_columns
from tallytree.encoding.sketch import Sketch
from tallytree.runtime.arrays import Codes, Floats, blank, sums_by
from tallytree.runtime.priorities import priorities
from tallytree.runtime.threads import ThreadPool
from tallytree.tree.points import Points, Rows
from tallytree.tree.route import Router, Routes

_PRESSING = 1 / 32


class Uncoded(NamedTuple):
    """A column of a block in which some row's value has no code."""

    values: pa.Array
    """Each only once, so that nothing depends on how the block was packed."""

    indices: Codes
    weight: Floats
    """By value."""

    pressing: bool
    """Whether such a value is so common in the block that the tree should tell it apart."""


@dataclass(frozen=True)
class Encoded:
    guide: "Guide"
    rows: Rows
    uncoded: dict[int, Uncoded]


@dataclass(frozen=True)
class Guide:
    codings: tuple[Coding, ...]
    scale: Scale
    stretch: Floats
    chances: Chances
    router: Router | None
    epoch: object
    """Guides of one epoch differ only in that the later ones know more values."""

    def encode(self, block: Block, thread_pool: ThreadPool) -> Encoded:
        codes, count, uncoded = block.indices, len(block), {}
        for j, (coding, values) in enumerate(zip(self.codings, block.values, strict=True)):
            if values is not coding.values:
                if codes is block.indices:
                    codes = blank(codes.shape, np.uint16)
                    codes[:] = block.indices
                if not translate(block.indices[j, :count], coding.lookup(values), codes[j]):
                    values, indices = block.distinct(j)
                    weight, without = sums_by(indices, block.weight), np.zeros(len(values), bool)
                    without[indices] = codes[j, :count] == OTHER_CODE
                    pressing = weight[without].max() > _PRESSING * weight.sum()
                    uncoded[j] = Uncoded(values, indices, weight, pressing)
        raw = block.numeric
        scaled, coords = blank(raw.shape, np.float64), blank(raw.shape, np.float32)
        if len(raw):
            thread_pool.split(
                scale_columns, len(raw), self.scale, self.stretch, raw, scaled, coords
            )
        return Encoded(self, Rows(block.weight, Points(codes, coords), raw, scaled), uncoded)

    def route(self, encoded: Encoded, thread_pool: ThreadPool) -> "Routed":
        weight, points, raw, _ = encoded.rows
        routes = self.router(points, len(weight), thread_pool) if self.router else None
        return Routed(encoded, routes, self.chances.judge(points.codes, raw, len(weight)))

    def holds_for(self, routed: "Routed") -> bool:
        """Whether this guide would route the block just as its own did."""
        own = routed.encoded.guide
        same = all(own.codings[j] is self.codings[j] for j in routed.encoded.uncoded)
        return same and own.epoch is self.epoch


class Routed(NamedTuple):
    encoded: Encoded
    routes: Routes | None
    judged: Judged


@dataclass(frozen=True)
class Arrival:
    """A block's rows of a weight above 0, and what can be known of them without a guide."""

    block: Block
    stop: int
    """The number of the row after the block."""

    priority: Floats
    weights: WeightTotals
    sketch: Sketch

    @staticmethod
    def of(block: Block, position: int) -> "Arrival":
        stop = position + len(block)
        if block.weight.min() == 0:
            block = block.take(np.flatnonzero(block.weight))
        priority = priorities(position, block.weight)
        sketch = Sketch.of(block.numeric[:, : len(block)], block.weight, priority)
        return Arrival(block, stop, priority, WeightTotals.of(block.weight), sketch)
