"""A throwaway PostgreSQL server on the loopback interface, from the system's own binaries."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest


def _binaries():
    """Debian keeps them off the PATH."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    if found is None:
        pytest.skip("PostgreSQL is not installed")
    return Path(found).resolve().parent


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture(scope="module")
def postgres():
    """An ADBC connection to a new, empty database."""
    binaries, dbapi = _binaries(), pytest.importorskip("adbc_driver_postgresql.dbapi")
    # The server refuses to run as root, and another user cannot enter pytest's own folders.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="tallytree-postgres-") as folder:
        port, password = _free_port(), secrets.token_hex(16)
        Path(folder, "password").write_text(password)
        for path in (folder, Path(folder, "password")) if user else ():
            shutil.chown(path, user)

        def run(program, *arguments):
            command = [binaries / program, "-D", "data", *arguments]
            done = subprocess.run(command, cwd=folder, user=user, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr

        login = "--username=tester", "--auth=scram-sha-256", "--pwfile=password"
        run("initdb", *login, "--encoding=UTF8", "--no-locale", "--no-sync")
        settings = f"-h 127.0.0.1 -p {port} -c unix_socket_directories= -c fsync=off"
        run("pg_ctl", "start", "--wait", "--log=log", "-o", settings)
        try:
            address = f"postgresql://tester:{password}@127.0.0.1:{port}/postgres"
            with dbapi.connect(address, autocommit=True) as connection:
                yield connection
        finally:
            run("pg_ctl", "stop", "--wait", "--mode=immediate")


def store(connection, name, table):
    with connection.cursor() as cursor:
        cursor.adbc_ingest(name, table, mode="replace")


def fetch(connection, query):
    with connection.cursor() as cursor:
        cursor.execute(query)
        return cursor.fetch_arrow_table()
