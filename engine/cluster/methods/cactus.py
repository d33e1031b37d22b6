"""CACTUS (Ganti, Gehrke and Ramakrishnan, "Clustering Categorical Data Using Summaries").

A cluster is a maximal box on all the columns, each two of whose values are strongly connected, and
which holds alpha times its expected rows. CLICK has the same definition, so its search for cliques
finds them. The paper builds them from sets of up to kappa values, and can miss some; this does not.
"""

from dataclasses import replace

from tallytree.cluster.methods import click
from tallytree.cluster.problem import Fit, Options, Problem


def fit(problem: Problem, k: None, options: Options, alpha: float | None = None) -> Fit:
    return click.METHOD.fit(problem, k, options, alpha, subspace=False, minsup=None)


METHOD = replace(click.METHOD, name="cactus", fit=fit)
