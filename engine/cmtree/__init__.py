"""The categorical part of an entry: counts, mode and mismatch distance."""
