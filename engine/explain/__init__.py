"""Segments for people and warehouses: descriptions, the report and SQL."""
