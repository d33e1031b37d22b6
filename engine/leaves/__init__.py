"""The reduced database: the statistics that methods see, and the table that users see."""
