"""CLICK (Zaki, Peters, Assent and Seidl): clusters as dense boxes of values."""

from tallytree.cluster.method import Method
from tallytree.cluster.methods.click.fitting import check, fit
from tallytree.cluster.methods.click.rules import rules_of
from tallytree.leaves.intervals import with_intervals

METHOD = Method("click", fit, takes_k=False, prepare=with_intervals, rules=rules_of, check=check)
