"""Each suite has TABLES, which `--prepare` makes, and `run`, which returns its Markdown."""
