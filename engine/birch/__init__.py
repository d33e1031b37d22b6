"""The numeric part of an entry: count, mean and squared deviations, distances and threshold.

From Zhang, Ramakrishnan and Livny, "BIRCH: An Efficient Data Clustering Method for Very Large
Databases". The nodes are shared with the CM-tree, and so live in `tallytree.tree`.
"""
