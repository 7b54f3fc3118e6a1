"""Three NATS servers, and nodes that join them."""

import re
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from harness import service
from harness.client import HOST, Client, Json, free_port
from harness.processes import START_SECONDS, Process, Processes
from harness.service import Service

SERVERS = 3
# Earlier versions cannot sync before they acknowledge.
SYNCING_VERSION = (2, 10, 23)


def until(what: str, holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + START_SECONDS
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting until {what}")
        time.sleep(0.01)


@dataclass(frozen=True)
class Nats:
    process: Process
    port: int
    monitor: Client


@dataclass
class Cluster:
    processes: Processes
    binary: Path
    folder: Path
    # What the figures were taken with, in a few words.
    note: str = ""
    servers: list[Nats] = field(default_factory=list)
    nodes: list[Service] = field(default_factory=list)

    def start_nats(self) -> None:
        program = shutil.which("nats-server") or "/usr/sbin/nats-server"
        version = subprocess.run([program, "-v"], capture_output=True, text=True, check=True).stdout
        numbers = tuple(map(int, re.findall(r"\d+", version)[:3]))
        syncs = numbers >= SYNCING_VERSION
        self.note = f"NATS {'.'.join(map(str, numbers))}, {'syncing' if syncs else 'not syncing'}"
        routes = [free_port() for _ in range(SERVERS)]
        others = ", ".join(f'"nats://{HOST}:{port}"' for port in routes)
        for index, route in enumerate(routes):
            name, port, monitor = f"nats-{index}", free_port(), free_port()
            sync = ", sync_interval: always" if syncs else ""
            config = self.folder / f"{name}.conf"
            config.write_text(
                f'server_name: {name}\nlisten: "{HOST}:{port}"\nhttp: "{HOST}:{monitor}"\n'
                f'jetstream {{ store_dir: "{self.folder / name}"{sync} }}\n'
                f'cluster {{ name: bench, listen: "{HOST}:{route}", routes: [{others}] }}\n'
            )
            process = self.processes.start(name, [program, "-c", config], {})
            self.servers.append(Nats(process, port, Client(monitor)))

    def join(self, settings: str) -> Service:
        """Starts a node with these lines of configuration, and waits until all have heard of it."""
        name = f"node-{len(self.nodes)}"
        (self.folder / name).mkdir()
        config = self.folder / name / "wavegate.toml"
        config.write_text(f"{settings}\n[limits]\ndrain_notice_ms = 0\n")
        urls = ",".join(f"nats://{HOST}:{server.port}" for server in self.servers)
        arguments = ["--cluster", urls, "--config", str(config)]
        token = self.nodes[0].token if self.nodes else None
        node = service.serve(
            self.processes, self.binary, self.folder / name, arguments, name, token
        )
        self.nodes.append(node)
        count = len(self.nodes)
        until("all have met", lambda: all(len(roster(each)) == count for each in self.nodes))
        return node

    def messages(self) -> tuple[int, int]:
        """Those that nodes have sent to NATS, and those that it has sent to nodes."""
        links = [
            it for each in self.servers for it in each.monitor.send("GET", "/connz")["connections"]
        ]
        return sum(it["in_msgs"] for it in links), sum(it["out_msgs"] for it in links)

    def stored(self) -> int:
        """The messages that have been written to streams."""
        return sum(stream["state"]["last_seq"] for stream in self._streams())

    def log_leader(self) -> Nats:
        log = next(stream for stream in self._streams() if stream["name"] == "WAVEGATE_LOG")
        return self.servers[int(log["cluster"]["leader"].removeprefix("nats-"))]

    def _streams(self) -> Iterator[Json]:
        for account in self.servers[0].monitor.send("GET", "/jsz?streams=true")["account_details"]:
            yield from account.get("stream_detail", [])


def roster(node: Service) -> list[Json]:
    return list(node.operator.send("GET", "/v1/admin/nodes")["nodes"])
