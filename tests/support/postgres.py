"""Fixtures of a PostgreSQL server, and ways to fill and read it."""

from contextlib import contextmanager

import pytest

from benchmarks.servers import postgres_binaries, running_postgres


@pytest.fixture(scope="module")
def postgres(postgres_address):
    """An ADBC connection to a new, empty database."""
    dbapi = pytest.importorskip("adbc_driver_postgresql.dbapi")
    with dbapi.connect(postgres_address, autocommit=True) as connection:
        yield connection


@pytest.fixture(scope="module")
def postgres_address():
    if not postgres_binaries():
        pytest.skip("PostgreSQL is not installed")
    with running_postgres() as address:
        yield address


def store(connection, name, table):
    with connection.cursor() as cursor:
        cursor.adbc_ingest(name, table, mode="replace")


def fetch(connection, query):
    with connection.cursor() as cursor:
        cursor.execute(query)
        return cursor.fetch_arrow_table()


def run(connection, *statements):
    with connection.cursor() as cursor:
        for statement in statements:
            cursor.execute(statement)


def values(connection, query):
    """The rows, as tuples."""
    return [*zip(*(column.to_pylist() for column in fetch(connection, query)), strict=True)]


@contextmanager
def client(address):
    """Another client's connection."""
    from adbc_driver_postgresql import dbapi

    with dbapi.connect(address, autocommit=True) as connection:
        run(connection, "SET statement_timeout = '60s'")  # A hang then fails the test.
        yield connection
