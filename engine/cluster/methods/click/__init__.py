"""CLICK (Zaki, Peters, Assent and Seidl): clusters as dense boxes of values."""

from tallytree.cluster.method import Method
from tallytree.cluster.methods.click.fitting import check, fit
from tallytree.cluster.methods.click.rules import rules_of

METHOD = Method("click", fit, skips_numeric=True, takes_k=False, rules=rules_of, check=check)
