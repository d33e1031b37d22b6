"""Files on disk: finding them, joining them into one table, and Parquet."""
