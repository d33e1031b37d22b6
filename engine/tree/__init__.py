"""The one tree behind CM-tree and CF-tree: nodes in flat arrays, and their kernels."""
