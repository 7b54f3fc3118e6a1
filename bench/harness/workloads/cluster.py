"""Async jobs on one, two and three nodes; failing over; and `score` on a node of a cluster."""

import dataclasses
import itertools
import json
import statistics
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from harness import hogs, serving
from harness.bench import Bench, Measurement
from harness.client import Client, Json, encode
from harness.cluster import Cluster, roster, until
from harness.load import Endpoint
from harness.processes import Process, Processes
from harness.report import RATE, WAVEGATE, Row
from harness.service import JOBS, Service, Tenant
from harness.workloads import score

# Three of these, NATS and wrk share one machine.
SMALL_NODE = "workers = 2\ndevices = ['cpu']"
CONNECTIONS = 32
MANY_TENANTS = 9
ROUNDS = 3
SINGLE = "one node, no NATS"
TENANTS = itertools.count()


def negation(device: str) -> Json:
    wave = {"nodes": [{"op": "Neg", "in": ["x"], "out": ["y"]}], "outputs": ["y"]}
    x = {"dtype": "i32", "shape": [2], "data": [1, -2]}
    return {"wave": wave, "inputs": {"x": x}, "device": device}


def queuing(tenant: Tenant, node: Service) -> Client:
    return Client(node.operator.port, {**tenant.client.headers, "Prefer": "respond-async"})


def finish(client: Client, job: Json) -> Json:
    path = f"{JOBS}/{client.send('POST', JOBS, encode(job))['id']}"
    until("the job ends", lambda: client.send("GET", path)["status"] not in ("queued", "running"))
    return client.send("GET", path)


def listed(client: Client) -> Iterator[Json]:
    after: str | None = ""
    while after is not None:
        page = client.send("GET", f"{JOBS}?after={after}")
        yield from page["jobs"]
        after = page["next"]


@dataclass(frozen=True)
class Burst:
    """New tenants, who queue jobs on every node as fast as those take them."""

    bench: Bench
    node: Service
    endpoints: list[Endpoint]
    clients: list[Client]

    @classmethod
    def prepare(cls, bench: Bench, nodes: Sequence[Service], tenants: int, device: str) -> "Burst":
        job = negation(device)
        new = [nodes[0].tenant(f"burst-{next(TENANTS)}", device) for _ in range(tenants)]
        pairs = zip(itertools.cycle(new), itertools.cycle(nodes), range(max(tenants, len(nodes))))
        endpoints = [
            Endpoint(node.process, queuing(tenant, node), JOBS, [encode(job)])
            for tenant, node, _ in pairs
        ]
        for endpoint in endpoints:
            if finish(endpoint.client, job)["outputs"]["y"]["data"] != [-1, 2]:
                raise RuntimeError("a wrong answer")
        return cls(bench, nodes[0], endpoints, [tenant.client for tenant in new])

    def run(self) -> tuple[int, float]:
        """The jobs, and their rate from the first's submission to the last's end."""
        wrk, started_ms = dataclasses.replace(self.bench.wrk, threads=1), time.time() * 1e3

        def load(endpoint: Endpoint) -> None:
            connections = 1 if self.bench.small else CONNECTIONS
            wrk.run(endpoint, connections, self.bench.seconds, may_shed=True)

        with ThreadPoolExecutor(len(self.endpoints)) as threads:
            list(threads.map(load, self.endpoints))
        until("all have ended", lambda: self.node.metric("wavegate_async_jobs") == 0)
        jobs = [job for client in self.clients for job in listed(client)]
        if failed := [job for job in jobs if job["status"] != "succeeded"]:
            raise RuntimeError(f"{len(failed)} jobs did not succeed")
        jobs = [job for job in jobs if job["submitted_ms"] >= started_ms]
        first, last = min(it["submitted_ms"] for it in jobs), max(it["ended_ms"] for it in jobs)
        return len(jobs), len(jobs) * 1e3 / (last - first)


def cpu_seconds(processes: Sequence[Process]) -> float:
    return sum(process.cpu_seconds() for process in processes)


def ours(name: str, unit: str, figure: float, note: str = "") -> Row:
    return Row(name, unit, {WAVEGATE: figure}, note=note)


def prepare(bench: Bench) -> Measurement:
    yield from _alone(bench)
    # It starts only now, so that it disturbs no other workload.
    with Processes(bench.processes.logs) as processes:
        cluster = Cluster(processes, bench.service.binary, bench.folder)
        cluster.start_nats()
        for _ in range(3):
            cluster.join(SMALL_NODE)
            yield from _throughput(bench, cluster, 1)
        yield from _throughput(bench, cluster, MANY_TENANTS)
        yield _latency("cluster async job, alone", cluster.nodes[0])
        yield from _synchronous(bench, cluster)
        yield _lose_a_node(cluster)
        yield _lose_the_leader(cluster)


def _alone(bench: Bench) -> Measurement:
    burst, process = Burst.prepare(bench, [bench.service], 1, "cpu"), bench.service.process
    used = process.cpu_seconds()
    jobs, rate = burst.run()
    yield ours(f"async, {SINGLE}", RATE, rate)
    yield ours("  CPU a job", "us", (process.cpu_seconds() - used) * 1e6 / jobs)
    yield _latency("  one job, alone", bench.service)


def _latency(name: str, node: Service) -> Row:
    client = queuing(node.tenant(f"lone-{next(TENANTS)}", "cpu"), node)

    def once() -> float:
        started = time.perf_counter()
        job = client.send("POST", JOBS, encode(negation("cpu")))["id"]
        if b"event: result" not in client.fetch("GET", f"{JOBS}/{job}/events"):
            raise RuntimeError("the job did not succeed")
        return (time.perf_counter() - started) * 1e3

    return ours(name, "ms", statistics.median(once() for _ in range(31)), "submitted to followed")


def _throughput(bench: Bench, cluster: Cluster, tenants: int) -> Measurement:
    burst = Burst.prepare(bench, cluster.nodes, tenants, "cpu")

    def counts() -> dict[tuple[str, str], float]:
        sent, received = cluster.messages()
        return {
            ("stream writes", ""): cluster.stored(),
            ("messages to NATS", ""): sent,
            ("messages from NATS", ""): received,
            ("NATS CPU", "us"): cpu_seconds([it.process for it in cluster.servers]) * 1e6,
            ("nodes' CPU", "us"): cpu_seconds([it.process for it in cluster.nodes]) * 1e6,
        }

    before = counts()
    jobs, rate = burst.run()
    after = counts()
    yield ours(f"async, nodes={len(cluster.nodes)} tenants={tenants}", RATE, rate, cluster.note)
    for (what, unit), count in after.items():
        yield ours(f"  {what} a job", unit, (count - before[what, unit]) / jobs)


def _synchronous(bench: Bench, cluster: Cluster) -> Measurement:
    """On a node like the single one, and through one that has only a CPU."""
    front, node, (model, check) = cluster.nodes[0], cluster.join(""), score.build(bench)
    tenant = node.tenant("score", bench.tenant.device)
    direct = serving.store(dataclasses.replace(bench, tenant=tenant, service=node), model, check)
    endpoints = {WAVEGATE: direct, SINGLE: serving.store(bench, model, check)}
    crowd = 4 if bench.small else serving.CONNECTIONS
    for endpoint in endpoints.values():
        endpoint.warm()
        bench.wrk.run(endpoint, crowd, 1)
        Tenant(endpoint.client, tenant.device).settle(json.loads(endpoint.bodies[0]))
    for connections, unit, field in (
        (1, "us", "p50_us"),
        (crowd, RATE, "requests_per_second"),
    ):
        loads = [
            {
                name: getattr(bench.wrk.run(it, connections, 1), field)
                for name, it in endpoints.items()
            }
            for _ in range(1 if bench.small else ROUNDS)
        ]
        medians = {name: statistics.median(load[name] for load in loads) for name in endpoints}
        yield Row(f"cluster score c={connections}", unit, medians, 0.9, detail={"rounds": loads})
    if bench.on_cpu:
        return
    client = dataclasses.replace(direct.client, port=front.operator.port)
    forwarded = dataclasses.replace(direct, process=front.process, client=client)
    forwarded.warm()
    yield ours("forwarded score c=1", "us", bench.wrk.run(forwarded, 1, 1).p50_us)
    rate = bench.wrk.run(forwarded, crowd, 1).requests_per_second
    yield ours(f"forwarded score c={crowd}", RATE, rate, "through 2 workers")

    burst = Burst.prepare(bench, [node], 1, bench.tenant.device)
    used = front.process.cpu_seconds()
    jobs, rate = burst.run()
    yield ours(f"async on {bench.tenant.device}, 1 of 4 nodes", RATE, rate)
    yield ours("  a bystander's CPU a job", "us", (front.process.cpu_seconds() - used) * 1e6 / jobs)


def _lose_a_node(cluster: Cluster) -> Row:
    def runner() -> Service | None:
        def runs(node: Service) -> bool:
            return any(it["answered"] and it["async_jobs"] for it in roster(node))

        return next(filter(runs, cluster.nodes), None)

    until("the last jobs are forgotten", lambda: runner() is None)
    tenant = cluster.nodes[0].tenant("orphan", "cpu")
    job = queuing(tenant, cluster.nodes[0]).send("POST", JOBS, encode(hogs.endless_loop("cpu")))
    until("it runs", lambda: runner() is not None)
    victim = runner() or cluster.nodes[0]
    cluster.nodes.remove(victim)
    victim.process.popen.kill()
    started = time.monotonic()
    until("it runs again", lambda: runner() is not None)
    seconds = time.monotonic() - started
    queuing(tenant, cluster.nodes[0]).send("DELETE", f"{JOBS}/{job['id']}")
    return ours("a dead node's job runs again", "s", seconds)


def _lose_the_leader(cluster: Cluster) -> Row:
    client = queuing(cluster.nodes[0].tenant("patient", "cpu"), cluster.nodes[0])
    finish(client, negation("cpu"))
    cluster.log_leader().process.popen.kill()
    started = time.monotonic()

    def succeeds() -> bool:
        with suppress(RuntimeError):
            return bool(finish(client, negation("cpu"))["status"] == "succeeded")
        return False

    until("a job succeeds", succeeds)
    return ours("a job after NATS's leader dies", "s", time.monotonic() - started)
