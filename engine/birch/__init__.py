"""The numeric part of an entry: count, mean, squared deviations and their distances."""
