"""The methods by name. A new method is one file, and one line here."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tallytree.arrays import Ints
from tallytree.cluster import hierarchy, mixture, prototypes
from tallytree.cluster.click import method as click
from tallytree.cluster.family import Family
from tallytree.cluster.problem import Fit, Problem
from tallytree.leaves import Leaves


@dataclass(frozen=True)
class Method:
    fit: Callable[..., Fit]
    """Takes the problem, k, the shared options, and the method's own as keywords."""

    family: Callable[[Problem], Family] | None
    """How `refine` estimates its parameters from rows."""

    texts: bool = True
    numbers: bool = True
    """Which kinds of column it takes."""

    skips_numbers: bool = False
    """Whether it only profiles numeric columns, as if their column weights were 0."""

    takes_k: bool = True
    check: Callable[[dict[str, Any], Leaves, Ints], None] | None = None
    """Raises if the details in a file do not fit the leaves and the components' owners."""


METHODS = {
    "mixture": Method(mixture.fit, mixture.Mixture),
    "kmodes": Method(prototypes.fit, prototypes.Prototypes, numbers=False),
    "kmeans": Method(prototypes.fit, prototypes.Prototypes, texts=False),
    "kprototypes": Method(prototypes.fit, prototypes.Prototypes),
    "hierarchical": Method(hierarchy.fit, hierarchy.family, check=hierarchy.check),
    "click": Method(click.fit, None, skips_numbers=True, takes_k=False, check=click.check),
}

EXTERNAL = "scikit-learn"
"""The method of a model whose leaves a scikit-learn clusterer has labelled."""
