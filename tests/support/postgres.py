"""Fixtures of a PostgreSQL server, and ways to fill and read it."""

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
