"""CLICK (Zaki, Peters, Assent and Seidl): clusters as dense boxes of values."""

from tallytree.cluster.method import Method
from tallytree.cluster.methods.click.fitting import fit
from tallytree.cluster.methods.click.mining import DenseBoxes
from tallytree.leaves.intervals import with_intervals

METHOD = Method("click", fit, takes_k=False, prepare=with_intervals, results=DenseBoxes)
