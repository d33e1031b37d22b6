"""CSV files, which DuckDB parses."""
