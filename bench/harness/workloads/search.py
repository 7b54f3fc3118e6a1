"""The ten best rows of a large f16 matrix for a query: one pass over memory, or one for a batch."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from harness import serving, waves
from harness.bench import Bench, Measurement
from harness.load import Check, Endpoint
from harness.model import Model
from harness.peers import worker
from harness.peers.servers import Settings
from harness.peers.worker import Worker
from harness.report import WAVEGATE, Row
from harness.serving import Contest, row
from harness.timing import Array
from harness.workloads import score

WIDTH = 384
CHUNK_ROWS = 10_000
# The best scores lie near 90, where f16 has steps of 1/16, and the query is rounded as well.
SCORE_TOLERANCE = 0.2


def prepare(bench: Bench) -> Measurement:
    rows = bench.size(gpu=1_000_000, cpu=100_000)
    peers = Settings(answer_width=waves.TOP, triton_instances=2, cpu_processes=1)
    with ThreadPoolExecutor() as threads:
        copier = threads.submit(
            worker.start, bench, {} if bench.on_cpu else {"torch": ("pytorch", {})}
        )
        contest = serving.contest(bench, *_build(bench, rows), peers)
    scorer = serving.store(bench, *score.build(bench))
    return _measure(bench, contest, scorer, copier.result().get("torch"), rows)


def _build(bench: Bench, rows: int) -> tuple[Model, Check]:
    # Drawing from a table of normal values is several times quicker than making each.
    values = np.random.default_rng(0).standard_normal(1 << 16).astype(np.float16)
    queries = serving.queries(WIDTH).astype(np.float32)
    corpus = np.empty((rows, WIDTH), np.float16)
    scores = np.empty((len(queries), rows), np.float32)

    def fill(start: int) -> None:
        part = slice(start, start + CHUNK_ROWS)
        draws = np.random.default_rng(start).integers(0, 1 << 16, corpus[part].shape, np.uint16)
        corpus[part] = values[draws]
        scores[:, part] = np.einsum("qw,rw->qr", queries, corpus[part].astype(np.float32))

    with ThreadPoolExecutor() as threads:
        list(threads.map(fill, range(0, rows, CHUNK_ROWS)))
    best = -np.sort(np.partition(-scores, waves.TOP)[:, : waves.TOP])

    def check(query: int, answer: Array) -> None:
        np.testing.assert_equal(len(set(answer)), waves.TOP, "rows must differ")
        found = scores[query, answer.astype(np.int64)]
        np.testing.assert_allclose(found, best[query], rtol=0, atol=SCORE_TOLERANCE)

    model = Model("search", bench.folder / "search")
    model.save(waves.search(WIDTH), corpus=corpus)
    return model, check


def _measure(
    bench: Bench, contest: Contest, scorer: Endpoint, copier: Worker | None, rows: int
) -> Measurement:
    # A CPU takes too long over a queue of 256 such requests.
    if not bench.on_cpu:
        yield from contest.throughput(5, p99_target=None)
    loads = contest.latency()
    yield row(f"{bench.name} c=1 p50", "us", loads, "p50_us", 1 if bench.on_cpu else None)
    if copier and WAVEGATE in loads:
        read_us = copier.call("read_us", rows * WIDTH * 2)
        scorer.warm()
        score_us = bench.wrk.run(scorer, 1, 1).p50_us
        figures = {WAVEGATE: loads[WAVEGATE].p50_us, "limit": 1.15 * read_us + score_us}
        note = f"1.15 reads of {read_us:.0f} us, and score's {score_us:.0f} us"
        yield Row(f"{bench.name} c=1 to its limit", "us", figures, 1, note)
    yield from itertools.islice(serving.breakdown(contest.alone[WAVEGATE], 5), 1)
