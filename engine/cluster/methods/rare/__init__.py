"""Rare groups: small sets of rows that are alike, and that the large segments do not explain.

A row is ordinary, with the label -1, if a mixture of large segments explains it best. `criterion`
says what counts as a group.
"""

from tallytree.cluster.method import RARE_GROUPS, Method
from tallytree.cluster.methods.rare.finding import Rarity, fit

METHOD = Method(RARE_GROUPS, fit, discounts_repeats=True, takes_k=False, rare=True, results=Rarity)
