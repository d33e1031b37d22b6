"""moto's S3 server on the loopback interface, and an environment in which clients reach only it."""

import os
import secrets

import pytest

from benchmarks.servers import S3Server


@pytest.fixture(scope="session")
def s3_server():
    pytest.importorskip("moto")
    with S3Server() as server:
        yield server


@pytest.fixture
def s3(s3_server, monkeypatch):
    """The address of a new bucket."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in s3_server.environment.items():
        monkeypatch.setenv(name, value)
    return s3_server.bucket(f"lake-{secrets.token_hex(4)}")
