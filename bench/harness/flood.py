"""An open-loop load: requests leave at a fixed rate, whatever has become of the earlier ones.

wrk cannot do that, since each of its connections waits for a reply before it asks again.
"""

import collections
import json
import resource
import select
import socket
import time
from contextlib import ExitStack
from dataclasses import dataclass
from http import HTTPStatus

import numpy as np

from harness.client import READ_BYTES, parse_reply
from harness.load import Endpoint

# Queues fill and connections open before anything is counted.
LEAD_SECONDS = 0.7
# The most that is sent between two looks for replies, if the client has fallen behind.
BURST = 16


@dataclass(frozen=True)
class Flood:
    """Each is for a second."""

    offered: float
    answered: float
    shed: float
    late: float


class _Connections:
    """Sends on an idle connection, or else on a new one."""

    def __init__(self, endpoint: Endpoint, cleanup: ExitStack) -> None:
        self._client, self._cleanup = endpoint.client, cleanup
        self._request = endpoint.client.post(endpoint.path, endpoint.bodies[0])
        self._epoll = cleanup.enter_context(select.epoll())
        self._open: dict[int, tuple[socket.socket, bytearray]] = {}
        self._idle: list[socket.socket] = []

    def send(self) -> None:
        if self._idle:
            connection = self._idle.pop()
        else:
            connection = self._cleanup.enter_context(self._client.connect())
            self._open[connection.fileno()] = (connection, bytearray())
            self._epoll.register(connection, select.EPOLLIN)
        connection.sendall(self._request)

    def replies(self, wait_seconds: float) -> list[tuple[int, bytes]]:
        whole = []
        for descriptor, _ in self._epoll.poll(wait_seconds):
            connection, received = self._open[descriptor]
            if not (more := connection.recv(READ_BYTES)):
                raise ConnectionError("the server closed a connection")
            received += more
            if reply := parse_reply(bytes(received)):
                whole.append(reply)
                received.clear()
                self._idle.append(connection)
        return whole


def run(endpoint: Endpoint, per_second: float, seconds: float) -> Flood:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    sent, uncounted = 0, 0
    replies: list[tuple[int, bytes]] = []
    with ExitStack() as cleanup:
        connections, start = _Connections(endpoint, cleanup), time.monotonic()
        while (age := time.monotonic() - start) < LEAD_SECONDS + seconds:
            due = min(int(age * per_second) - sent, BURST)
            for _ in range(due):
                connections.send()
            sent += due
            arrived = connections.replies(0 if due else 1 / per_second)
            if age < LEAD_SECONDS:
                uncounted = sent
            else:
                replies += arrived
    fates = collections.Counter(_fate(endpoint, *reply) for reply in replies)
    counts = (sent - uncounted, fates["answered"], fates["shed"], fates["late"])
    return Flood(*(count / seconds for count in counts))


def _fate(endpoint: Endpoint, status: int, body: bytes) -> str:
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        return "shed"
    if status == HTTPStatus.UNPROCESSABLE_ENTITY and b"deadline-exceeded" in body:
        return "late"
    if status != HTTPStatus.OK:
        raise RuntimeError(f"a request was refused: {status} {body[:1000]!r}")
    if endpoint.check:
        endpoint.check(0, np.array(json.loads(body)["outputs"]["y"]["data"], np.float64))
    return "answered"
