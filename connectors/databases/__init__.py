"""PostgreSQL and SQLite, each read in one snapshot by a query for every pass."""
