"""Choosing the number of segments."""
