"""k-prototypes (Huang): K-Modes on the categorical columns plus k-means on the numeric ones."""

from tallytree.cluster.method import Method
from tallytree.cluster.prototypes import Prototypes, fit

METHOD = Method("kprototypes", fit, Prototypes, "cost")
