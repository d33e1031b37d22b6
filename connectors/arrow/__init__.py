"""Sources in this process: Arrow tables and streams, and data frames."""
