"""K-Modes (Huang): a segment is one value in each column, and a row costs its mismatches."""

from tallytree.cluster.method import Method
from tallytree.cluster.prototypes import Prototypes, fit

METHOD = Method("kmodes", fit, Prototypes, "cost", numeric=False)
