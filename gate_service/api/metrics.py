"""Counts in plain dicts, and renders them for Prometheus only when it asks.

Workers of one `gate serve` each keep their tally in a file of a folder that they share. Whichever is
scraped saves its own and adds up the files, so a counter never steps back, even when a worker has died.
"""

import asyncio
import secrets
import time
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

import msgspec
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from gate_service.actions.audit_checkpoints import unsigned_events
from gate_service.actions.indexes import DEADLINES
from gate_service.actions.outbox import QUEUE
from gate_service.actions.service import Service
from gate_service.core.sealing import SealError
from gate_service.store.contract import Unavailable

BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
MAX_COUNTED = 10_000
_SAVE_SECONDS, _ALIVE_SECONDS = 1, 5


class Tally(msgspec.Struct):
    saved_at: float = 0
    # By method, route, status, refusal code and bucket: how many requests, and their seconds.
    requests: dict[tuple[str, str, int, str, int], list[float]] = {}
    events: dict[tuple[str, str], int] = {}
    waiters: int = 0


class Metrics:
    def __init__(self, shared_folder: Path | None) -> None:
        self._own = Tally()
        self._of_store: asyncio.Task[list[Metric]] | None = None
        self._asked_at = 0.0
        self._file = shared_folder and shared_folder / f"{secrets.token_hex(8)}.tally"

    def count(self, method: str, route: str, status: int, code: str, seconds: float) -> None:
        key = (method, route, status, code, bisect_left(BUCKETS, seconds))
        if (cell := self._own.requests.get(key)) is None:
            cell = self._own.requests[key] = [0, 0]
        cell[0] += 1
        cell[1] += seconds

    async def keep_saving(self, service: Service) -> None:
        try:
            while True:
                with suppress(OSError):  # a scrape fails on the same error, and reports it
                    self._save(service)
                await asyncio.sleep(_SAVE_SECONDS)
        finally:
            with suppress(OSError):
                self._save(service)

    async def render(self, service: Service) -> bytes:
        # Anyone who can reach the port can scrape, so scrapes share one look at the store a second.
        if self._of_store is None or (self._of_store.done() and time.monotonic() > self._asked_at + 1):
            self._of_store, self._asked_at = asyncio.create_task(_store_gauges(service)), time.monotonic()
        of_store = await asyncio.shield(self._of_store)
        self._save(service)
        tallies = [self._own]
        if self._file:
            files = self._file.parent.glob("*.tally")
            tallies = [msgspec.msgpack.decode(file.read_bytes(), type=Tally) for file in files]
        return generate_latest(_Families([*_add_up(tallies), *of_store]))

    def _save(self, service: Service) -> None:
        own = self._own
        own.saved_at, own.events, own.waiters = time.time(), dict(service.steps), len(service.store.waiters)
        if self._file:
            draft = self._file.with_suffix(".draft")
            draft.write_bytes(msgspec.msgpack.encode(own))
            draft.replace(self._file)


class _Families(Collector):
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> list[Metric]:
        return self._families


def _add_up(tallies: list[Tally]) -> Iterator[Metric]:
    answers: Counter[tuple[str, ...]] = Counter()
    events: Counter[tuple[str, str]] = Counter()
    buckets: dict[tuple[str, str], list[int]] = defaultdict(lambda: [0] * (len(BUCKETS) + 1))
    seconds: dict[tuple[str, str], float] = defaultdict(float)
    for tally in tallies:
        events.update(tally.events)
        for (method, route, status, code, bucket), (count, spent) in tally.requests.items():
            answers[method, route, str(status), code] += int(count)
            buckets[method, route][bucket] += int(count)
            seconds[method, route] += spent

    requests = CounterMetricFamily(
        "gate_requests", "Requests, with the code of a refusal.", labels=["method", "route", "status", "code"]
    )
    for answer, count in sorted(answers.items()):
        requests.add_metric(answer, count)
    durations = HistogramMetricFamily(
        "gate_request_seconds", "Time to answer, a long poll's wait included.", labels=["method", "route"]
    )
    bounds = [*(str(float(bound)) for bound in BUCKETS), "+Inf"]
    for labels, counts in sorted(buckets.items()):
        durations.add_metric(labels, list(zip(bounds, accumulate(counts), strict=True)), seconds[labels])
    steps = CounterMetricFamily(
        "gate_events", "Audit events committed, with the state they left a call in.", labels=["kind", "state"]
    )
    for labels, count in sorted(events.items()):
        steps.add_metric(labels, count)
    yield from (requests, durations, steps)

    alive = [tally for tally in tallies if time.time() - tally.saved_at < _ALIVE_SECONDS]
    yield GaugeMetricFamily("gate_workers", "Processes of this replica that are running.", len(alive))
    yield GaugeMetricFamily(
        "gate_waiters",
        "Long polls and background tasks that wait for a change.",
        sum(t.waiters for t in alive),
    )


async def _store_gauges(service: Service) -> list[Metric]:
    store = service.store
    info = GaugeMetricFamily("gate_info", "What is in force.", labels=["policy", "primary_key"])
    info.add_metric([service.policy.version, service.ring.primary], 1)
    found: list[Metric] = [info]
    try:
        await store.sync()
        last_seq, unsigned = await store.last_seq(), await unsigned_events(service)
        live, unsent = [len(await store.scan(index, limit=MAX_COUNTED)) for index in (DEADLINES, QUEUE)]
    except (Unavailable, SealError):
        up = False
    else:
        up = True
        found += [
            GaugeMetricFamily("gate_audit_last_seq", "The number of the newest audit event.", last_seq),
            GaugeMetricFamily("gate_audit_unsigned_events", "Events that no checkpoint covers.", unsigned),
            GaugeMetricFamily("gate_live_calls", f"Calls open or running, up to {MAX_COUNTED}.", live),
            GaugeMetricFamily("gate_queued_notices", f"Notices yet to send, up to {MAX_COUNTED}.", unsent),
        ]
    return [*found, GaugeMetricFamily("gate_store_up", "Whether the store takes writes.", up)]
