"""From Arrow columns to arrays: column roles, value dictionaries and numeric scaling."""
