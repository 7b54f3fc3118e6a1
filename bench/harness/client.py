"""HTTP to a server on this machine."""

import contextlib
import http.client
import json
import re
import socket
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

HOST = "127.0.0.1"
REPLY_SECONDS = 60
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
        connection = http.client.HTTPConnection(HOST, self.port, timeout=REPLY_SECONDS)
        with contextlib.closing(connection):
            connection.request(method, path, body, {"Content-Type": kind, **self.headers})
            reply = connection.getresponse()
            text = reply.read()
        if reply.status >= http.HTTPStatus.MULTIPLE_CHOICES:
            raise RuntimeError(f"{method} {path}: {reply.status} {text[:1000]!r}")
        return dict(json.loads(text or "{}"))

    @contextlib.contextmanager
    def repeater(self, path: str, body: bytes) -> Iterator[Callable[[], bytes]]:
        """A function that posts `body` on one connection and gives the reply's body.

        It is for timing, where `http.client` would take longer than the job.
        """
        headers = {"Host": HOST, "Content-Type": "application/json", "Content-Length": len(body)}
        lines = (f"{name}: {value}\r\n" for name, value in {**headers, **self.headers}.items())
        request = f"POST {path} HTTP/1.1\r\n{''.join(lines)}\r\n".encode() + body
        with socket.create_connection((HOST, self.port), REPLY_SECONDS) as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            yield lambda: _exchange(connection, request)


def _exchange(connection: socket.socket, request: bytes) -> bytes:
    connection.sendall(request)
    reply = b""
    while received := connection.recv(1 << 16):
        reply += received
        head, separator, body = reply.partition(b"\r\n\r\n")
        length = CONTENT_LENGTH.search(head)
        if separator and length and len(body) >= int(length[1]):
            if not head.startswith(b"HTTP/1.1 200"):
                raise RuntimeError(f"{head[9:12].decode()} {body[:1000]!r}")
            return body
    raise ConnectionError("the server closed the connection")
