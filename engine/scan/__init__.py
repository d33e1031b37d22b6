"""Passes over a source: reading it, knowing what was read, and carrying on after a stop."""
