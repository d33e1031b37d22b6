"""What is measured. A contender takes a clock, a table's path and options, and returns facts.

It runs in a process of its own, perhaps in a peer's environment, so it does its own imports.
"""
