"""moto's S3 server on the loopback interface, and an environment in which clients reach only it."""

import http.client
import os
import secrets
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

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


def objects(address):
    """Through boto3, which shares no code with what is tested."""
    import boto3

    server = boto3.resource("s3", endpoint_url=os.environ["AWS_ENDPOINT_URL"])
    bucket = server.Bucket(address.removeprefix("s3://"))
    return {o.key: o.get()["Body"].read() for o in bucket.objects.all() if o.size}


class _Proxy(ThreadingHTTPServer):
    failing, seen = range(0), 0

    def fail(self, numbers):
        """Answer these of the coming requests, counted from 0, with an error."""
        self.failing, self.seen = numbers, 0

    def mend(self):
        """Stop failing, and say whether any request has failed."""
        failing, self.failing = self.failing, range(0)
        return self.seen > failing.start


class _Forwarder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while self.headers.get("Transfer-Encoding") == "chunked":
            size = int(line := self.rfile.readline(), 16)
            body += line + self.rfile.read(size + 2)
            if not size:
                break
        number, self.server.seen = self.server.seen, self.server.seen + 1
        status, headers, answer = 500, [("Content-Length", "0")], b""
        if number not in self.server.failing:
            with closing(http.client.HTTPConnection(self.server.upstream)) as connection:
                own = {name: value for name, value in self.headers.items() if name != "Expect"}
                connection.request(self.command, self.path, body, own)
                response = connection.getresponse()
                status, headers, answer = response.status, response.getheaders(), response.read()
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward


@contextmanager
def failing_proxy(endpoint):
    """A server on 127.0.0.1 that hands requests on to the endpoint, or fails them."""
    with _Proxy(("127.0.0.1", 0), _Forwarder) as proxy:
        proxy.upstream = endpoint.removeprefix("http://")
        proxy.address = f"http://127.0.0.1:{proxy.server_port}"
        threading.Thread(target=proxy.serve_forever).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
