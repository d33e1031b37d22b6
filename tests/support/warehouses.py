"""A table `sales` and a view `recent` of it, in each kind of database, behind one interface."""

import secrets
import shutil
import sqlite3
from contextlib import closing

import duckdb
from postgres import client, run

VIEW = "CREATE VIEW recent AS SELECT * FROM sales WHERE id >= 300"


class DuckDB:
    def __init__(self, folder, source=None):
        self.source = source or folder / f"{secrets.token_hex(4)}.duckdb"

    def execute(self, *statements):
        with duckdb.connect(self.source) as connection:
            for statement in statements:
                connection.execute(statement)

    def create(self, table):
        with duckdb.connect(self.source) as connection:
            connection.from_arrow(table).create("sales")
            connection.execute(VIEW)
        return self

    def insert(self, table):
        with duckdb.connect(self.source) as connection:
            connection.from_arrow(table).insert_into("sales")

    def copy(self):
        other = type(self)(self.source.parent)
        shutil.copy(self.source, other.source)
        return other


class SQLite(DuckDB):
    def __init__(self, folder):
        self.source = folder / f"{secrets.token_hex(4)}.sqlite"

    def execute(self, *statements):
        with closing(sqlite3.connect(self.source)) as connection:
            connection.executescript(";".join(statements))

    def create(self, table):
        self.insert(table)
        self.execute(VIEW)
        return self

    def insert(self, table):
        with closing(sqlite3.connect(self.source)) as connection:
            table.to_pandas().to_sql("sales", connection, index=False, if_exists="append")


class PostgreSQL:
    def __init__(self, server, options=""):
        """A new database on the server at that address."""
        self.server, self.name = server, f"db_{secrets.token_hex(4)}"
        self.source = f"{server.rpartition('/')[0]}/{self.name}"
        with client(server) as connection:
            run(connection, f"CREATE DATABASE {self.name} {options}")

    def execute(self, *statements):
        with client(self.source) as connection:
            run(connection, *statements)

    def create(self, table):
        self.insert(table)
        self.execute(VIEW)
        return self

    def insert(self, table):
        with client(self.source) as connection, connection.cursor() as cursor:
            cursor.adbc_ingest("sales", table, "create_append")

    def copy(self):
        return PostgreSQL(self.server, f"TEMPLATE {self.name}")


def database(kind, request, folder):
    if kind == "PostgreSQL":
        return PostgreSQL(request.getfixturevalue("postgres_address"))
    return {"DuckDB": DuckDB, "SQLite": SQLite}[kind](folder)
