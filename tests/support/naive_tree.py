"""The CM-tree of Rendón et al. and classic BIRCH insertion, with an object for everything."""

from collections import Counter
from itertools import combinations

import numpy as np


class Entry:
    """A leaf, or a node if it has children. It keeps its rows, and works all else out."""

    def __init__(self, rows=(), children=None):
        self.rows, self.children = list(rows), children

    @property
    def mode(self):
        counts = map(Counter, zip(*self.rows, strict=True))
        return tuple(min(count, key=lambda v, count=count: (-count[v], v)) for count in counts)


class CMTree:
    def __init__(self, branching, leaf_size, max_leaves):
        self.branching, self.leaf_size, self.max_leaves = branching, leaf_size, max_leaves
        self.threshold = 0
        self.root, self.leaves = Entry(children=[]), []

    def distance(self, one, other):
        return sum(a != b for a, b in zip(one.mode, other.mode, strict=True))

    def absorbs(self, leaf, new):
        return self.distance(leaf, new) <= self.threshold

    def add(self, row):
        while not self.insert(Entry([row])):
            self.threshold += 1
            old, self.root, self.leaves = self.leaves, Entry(children=[]), []
            for leaf in old:
                self.insert(leaf)

    def insert(self, new):
        path = [self.root]
        while path[-1].children:
            path.append(min(path[-1].children, key=lambda child: self.distance(child, new)))
        closest = path.pop() if self.leaves else None
        if closest and self.absorbs(closest, new):
            closest.rows += new.rows
        elif len(self.leaves) == self.max_leaves:
            return False
        else:
            self.leaves.append(new)
            path[-1].children.append(new)
        for node in path:
            node.rows += new.rows
        self.split_upwards(path)
        return True

    def split_upwards(self, path):
        most = self.leaf_size
        while path and len((node := path.pop()).children) > most:
            seeds = max(combinations(node.children, 2), key=lambda pair: self.distance(*pair))
            halves = [], []
            for child in node.children:
                lead = self.distance(seeds[0], child) - self.distance(seeds[1], child)
                side = lead > 0 or (lead == 0 and len(halves[1]) < len(halves[0]))
                halves[seeds.index(child) if child in seeds else int(side)].append(child)
            sibling = Entry()
            for entry, half in zip((node, sibling), halves, strict=True):
                entry.children, entry.rows = half, [row for child in half for row in child.rows]
            if path:
                path[-1].children.append(sibling)
            else:
                self.root = Entry(node.rows + sibling.rows, [node, sibling])
            most = self.branching


class CFTree(CMTree):
    """The threshold bounds a leaf's squared radius, and stays as it is set."""

    def distance(self, one, other):
        return ((np.mean(one.rows, axis=0) - np.mean(other.rows, axis=0)) ** 2).sum()

    def absorbs(self, leaf, new):
        return np.var(leaf.rows + new.rows, axis=0).sum() <= self.threshold
