"""Clustering methods, one a file. They see leaves, never rows."""
