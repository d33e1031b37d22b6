"""Throwaway databases and object stores on the loopback interface, for benchmarks and tests."""

import base64
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

_MOTO = """
import logging, sys
from moto.server import ThreadedMotoServer
logging.getLogger("werkzeug").disabled = True
for line in sys.stdin:
    if line == "start\\n":
        server = ThreadedMotoServer("127.0.0.1", int(sys.argv[1]), verbose=False)
        server.start()
    else:
        server.stop()
        server._server.server_close()
    print(flush=True)
"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def request(address, **options):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(urllib.request.Request(address, **options)) as response:
        return response.read()


class S3Server:
    """moto, in a process of its own. It keeps its objects while it is stopped."""

    def __enter__(self):
        port = free_port()
        self.environment = {
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": f"dummy-{secrets.token_hex(16)}",
            "AWS_REGION": "us-east-1",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        """With it, a client reaches this server and nothing else."""
        self._process = subprocess.Popen(
            [sys.executable, "-c", _MOTO, str(port)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | self.environment,
        )
        self.tell("start")
        return self

    def tell(self, command):
        print(command, file=self._process.stdin, flush=True)
        assert self._process.stdout.readline(), "moto has ended"

    def bucket(self, name):
        request(f"{self.environment['AWS_ENDPOINT_URL']}/{name}", method="PUT")
        return f"s3://{name}"

    def __exit__(self, *_):
        self._process.kill()
        self._process.communicate()


@contextmanager
def _listening(command, port, **variables):
    with tempfile.TemporaryDirectory(prefix="tallytree-store-") as folder:
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = subprocess.Popen(command, cwd=folder, env=os.environ | variables, **quiet)
        try:
            while True:
                assert process.poll() is None, f"{command[0]} has ended"
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.1)
            yield
        finally:
            process.kill()
            process.wait()


def azurite_program():
    """None if it is not installed. `.ci/run` puts it in `.azurite`."""
    own = Path(__file__).parents[1] / ".azurite" / "node_modules" / ".bin"
    return shutil.which("azurite-blob", path=f"{own}{os.pathsep}{os.environ['PATH']}")


@contextmanager
def running_azurite():
    """Gives the environment in which a client reaches the account `tester` there."""
    port, key = free_port(), base64.b64encode(secrets.token_bytes(32)).decode()
    command = [azurite_program(), "--blobHost", "127.0.0.1", "--blobPort", str(port), "--silent"]
    command += ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck"]
    with _listening(command, port, AZURITE_ACCOUNTS=f"tester:{key}"):
        yield {
            "AZURE_STORAGE_ENDPOINT": f"http://127.0.0.1:{port}/tester",
            "AZURE_STORAGE_KEY": key,
        }


@contextmanager
def running_google_storage():
    """Gives the environment in which a client reaches the emulator, without credentials."""
    port = free_port()
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "--in-memory"]
    with _listening([*command, "--host", "127.0.0.1", "--port", str(port)], port):
        yield {"STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{port}"}


def postgres_binaries():
    """None if they are not installed. Debian keeps them off the PATH."""
    installed = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    found = shutil.which("initdb") or max(installed, default=None)
    return found and Path(found).resolve().parent


@contextmanager
def running_postgres():
    """Gives the address of a new, empty database."""
    binaries = postgres_binaries()
    # The server refuses to run as root, and another user cannot enter pytest's own folders.
    user = "nobody" if os.geteuid() == 0 else None
    switch = ["setpriv", f"--reuid={user}"] if user else []
    with tempfile.TemporaryDirectory(prefix="tallytree-postgres-") as folder:
        port, password = free_port(), secrets.token_hex(16)
        Path(folder, "password").write_text(password)
        for path in (folder, Path(folder, "password")) if user else ():
            shutil.chown(path, user)

        def run(program, *arguments):
            # With `user=`, Python forks, which fails once this process has reserved much memory.
            command = [*switch, binaries / program, "-D", "data", *arguments]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr

        login = "--username=tester", "--auth=scram-sha-256", "--pwfile=password"
        run("initdb", *login, "--encoding=UTF8", "--no-locale", "--no-sync")
        settings = f"-h 127.0.0.1 -p {port} -c unix_socket_directories= -c fsync=off"
        run("pg_ctl", "start", "--wait", "--log=log", "-o", settings)
        try:
            yield f"postgresql://tester:{password}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "--wait", "--mode=immediate")
