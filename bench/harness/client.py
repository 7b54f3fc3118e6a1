"""HTTP to a server on this machine."""

import contextlib
import http.client
import json
import re
import select
import socket
import struct
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

HOST = "127.0.0.1"
REPLY_SECONDS = 60
POLL_SECONDS = 0.1
READ_BYTES = 1 << 16
OK = http.HTTPStatus.OK.value
CONTENT_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)

Json = dict[str, Any]


def encode(value: Json) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


@dataclass(frozen=True)
class Client:
    port: int
    headers: Mapping[str, str] = field(default_factory=dict)

    def send(
        self, method: str, path: str, body: bytes | None = None, kind: str = "application/json"
    ) -> Json:
        return dict(json.loads(self.fetch(method, path, body, kind) or "{}"))

    def fetch(
        self, method: str, path: str, body: bytes | None = None, kind: str = "application/json"
    ) -> bytes:
        connection = http.client.HTTPConnection(HOST, self.port, timeout=REPLY_SECONDS)
        with contextlib.closing(connection):
            connection.request(method, path, body, {"Content-Type": kind, **self.headers})
            reply = connection.getresponse()
            text = reply.read()
        if reply.status >= http.HTTPStatus.MULTIPLE_CHOICES:
            raise RuntimeError(f"{method} {path}: {reply.status} {text[:1000]!r}")
        return text

    def connect(self) -> socket.socket:
        """Its calls block, and the kernel times them out: Python's way costs a call more each."""
        connection = socket.create_connection((HOST, self.port))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for option in (socket.SO_SNDTIMEO, socket.SO_RCVTIMEO):
            connection.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", REPLY_SECONDS, 0))
        return connection

    def post(self, path: str, body: bytes) -> bytes:
        """A request, as it is sent."""
        headers = {"Host": HOST, "Content-Type": "application/json", "Content-Length": len(body)}
        lines = (f"{name}: {value}\r\n" for name, value in {**headers, **self.headers}.items())
        return f"POST {path} HTTP/1.1\r\n{''.join(lines)}\r\n".encode() + body

    @contextlib.contextmanager
    def repeater(
        self, path: str, body: bytes, *, polls: bool = False
    ) -> Iterator[Callable[[], bytes]]:
        """A function that posts `body` on one connection and gives the reply's body.

        It is for timing, where `http.client` would take longer than the job. With `polls` it
        stays awake for the reply, as CUDA does for a kernel.
        """
        request = self.post(path, body)
        with self.connect() as connection:
            readiness = select.poll()
            readiness.register(connection, select.POLLIN)
            yield lambda: _exchange(connection, request, readiness if polls else None)


def parse_reply(received: bytes) -> tuple[int, bytes] | None:
    """Its status and body, once it is whole."""
    head, separator, body = received.partition(b"\r\n\r\n")
    length = CONTENT_LENGTH.search(head)
    if separator and length and len(body) >= int(length[1]):
        return int(head[9:12]), body
    return None


def _exchange(connection: socket.socket, request: bytes, readiness: "select.poll | None") -> bytes:
    connection.sendall(request)
    if readiness:
        end = time.monotonic() + POLL_SECONDS
        while not readiness.poll(0) and time.monotonic() < end:
            pass
    received = b""
    while more := connection.recv(READ_BYTES):
        received += more
        if reply := parse_reply(received):
            status, body = reply
            if status != OK:
                raise RuntimeError(f"{status} {body[:1000]!r}")
            return body
    raise ConnectionError("the server closed the connection")
