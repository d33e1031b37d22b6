"""The made-up table of `tallytree demo`."""
