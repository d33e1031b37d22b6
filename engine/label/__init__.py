"""Passes over rows with a model: labelling, refining and evaluating."""
