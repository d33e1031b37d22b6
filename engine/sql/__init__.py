"""A model as a SELECT."""

from typing import Literal

DialectName = Literal["duckdb", "postgres", "postgresql", "bigquery", "databricks", "snowflake"]
