"""HTTP to one service. Any thread may use it."""

import contextlib
import http.client
import json
import select
import ssl
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO
from urllib.parse import urlsplit

from .array import WavegateError

Json = dict[str, Any]
# Parts that are sent one after another, or an open file.
Body = list[bytes | memoryview] | BinaryIO


class Refusal(WavegateError):
    """The service's answer to a request that failed. `log` is what its guest had written."""

    def __init__(self, status: int, body: bytes) -> None:
        try:
            problem = json.loads(body)
            super().__init__(problem["detail"], problem["code"], problem.get("pointer"))
        except (ValueError, KeyError, TypeError):
            problem = {}
            super().__init__(f"the answer was {status}: {body[:200]!r}", "bad-gateway")
        self.status: int = status
        self.log: str = problem.get("log", "")


dumps = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


class Transport:
    def __init__(self, url: str, token: str, ca: str | None) -> None:
        self._url = urlsplit(url.rstrip("/"))
        if self._url.scheme not in ("http", "https") or not self._url.netloc:
            raise ValueError(f"{url!r} is not a service's URL, which is like http://127.0.0.1:8470")
        self._tls = ssl.create_default_context(cafile=ca) if self._url.scheme == "https" else None
        self._authorization = f"Bearer {token.strip()}"
        self._idle: list[http.client.HTTPConnection] = []

    def json(self, method: str, path: str, value: object = None, **headers: str) -> Json:
        body: Body | None = None if value is None else [dumps(value).encode()]
        return dict(json.loads(self.exchange(method, path, body, headers) or b"{}"))

    def exchange(
        self, method: str, path: str, body: Body | None, headers: Mapping[str, str]
    ) -> bytearray:
        """The reply's body. It is writable, so that arrays over it are."""
        with self.open(method, path, body, headers) as reply:
            if reply.length is None:
                return bytearray(reply.read())
            whole = bytearray(reply.length)
            if reply.readinto(whole) < len(whole):
                raise ConnectionError("the service broke off its reply")
            return whole

    @contextlib.contextmanager
    def open(
        self, method: str, path: str, body: Body | None, headers: Mapping[str, str]
    ) -> Iterator[http.client.HTTPResponse]:
        """A reply that is a success. Leaving before its end closes the connection."""
        headers = {"Authorization": self._authorization, **headers}
        if isinstance(body, list):
            headers["Content-Length"] = str(sum(map(len, body)))
        connection = self._connection()
        try:
            # A refusal can come before the whole body has been taken, and says more than this does.
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                connection.request(method, self._url.path + path, body, headers)
            reply = connection.getresponse()
            if reply.status >= http.HTTPStatus.MULTIPLE_CHOICES:
                raise Refusal(reply.status, reply.read())
            yield reply
            reply.read()
        except BaseException:
            connection.close()
            raise
        self._idle.append(connection)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _connection(self) -> http.client.HTTPConnection:
        try:
            connection = self._idle.pop()
        except IndexError:
            if self._tls:
                connection = http.client.HTTPSConnection(self._url.netloc, context=self._tls)
            else:
                connection = http.client.HTTPConnection(self._url.netloc)
            connection.blocksize = 1 << 20
        if connection.sock:
            # An idle connection has something to read only if the service has closed it.
            poll = select.poll()
            poll.register(connection.sock, select.POLLIN)
            if poll.poll(0):
                connection.close()
        return connection
