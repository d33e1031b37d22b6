"""k-means: a segment is a centre, and a row costs its squared distance."""

from tallytree.cluster.method import Method
from tallytree.cluster.prototypes import Prototypes, fit

METHOD = Method("kmeans", fit, Prototypes, "cost", categorical=False)
