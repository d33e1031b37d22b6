"""DuckDB files, connections and relations."""
