"""`/metrics`, `/healthz` and `/readyz`, for a worker."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from sqlalchemy import Connection, func, select
from temporalio.client import Client

from batonpass import telemetry
from batonpass.errors import SetupError
from batonpass.settings import Settings
from batonpass.store import outbox, traffic
from batonpass.store.database import AWAY, Database
from batonpass.store.tables import reviews, runs

_PATIENCE = 5


@dataclass(frozen=True)
class _Gathered:
    families: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


def _gauge(name: str, about: str, labels: list[str], rows: Iterable[tuple[object, ...]]) -> Metric:
    family = GaugeMetricFamily(f"batonpass_{name}", about, labels=labels)
    for *values, figure in rows:
        family.add_metric([str(value or "") for value in values], float(str(figure)))
    return family


def _from_the_store(connection: Connection) -> bytes:
    """These are of the whole deployment, so every worker reports the same."""
    now, lags = time.time(), outbox.lags(connection)
    counted = select(runs.c.pipeline, runs.c.status, func.count()).group_by(runs.c.pipeline, runs.c.status)
    dead = select(runs.c.cause, func.count()).where(runs.c.cause.is_not(None)).group_by(runs.c.cause)
    waiting, oldest = connection.execute(
        select(func.count(), func.min(reviews.c.opened_at)).where(reviews.c.open)
    ).one()
    families = [
        _gauge("runs", "Runs.", ["pipeline", "status"], map(tuple, connection.execute(counted))),
        _gauge("dead_letters", "Runs that need attention.", ["cause"], map(tuple, connection.execute(dead))),
        _gauge("reviews_waiting", "Open reviews.", [], [(waiting,)]),
        _gauge("review_age_seconds", "Of the oldest open review.", [], [(now - (oldest or now),)]),
        _gauge(
            "breaker_open",
            "Breakers that are not closed.",
            ["name"],
            ((name, 1) for name in traffic.breakers(connection, now)),
        ),
        _gauge(
            "outbox_events", "Events that a mirror has not had.", ["mirror"], ((lag.mirror, lag.events) for lag in lags)
        ),
        _gauge(
            "outbox_lag_seconds",
            "How far behind a mirror is.",
            ["mirror"],
            ((lag.mirror, now - (lag.since or now)) for lag in lags),
        ),
    ]
    return generate_latest(_Gathered(families))


@dataclass(frozen=True)
class Monitor:
    settings: Settings
    database: Database
    temporal: Client

    async def listen(self) -> asyncio.Server:
        try:
            return await asyncio.start_server(self._connected, self.settings.metrics_host, self.settings.metrics_port)
        except OSError as error:
            raise SetupError(f"Cannot listen on BATONPASS_METRICS_PORT: {error.strerror}.") from None

    async def _connected(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, EOFError, asyncio.LimitOverrunError, IndexError):
            request = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), _PATIENCE)
            status, body = await self._answer(request.split()[1].partition(b"?")[0])
            head = (
                f"HTTP/1.0 {status}\r\nContent-Type: text/plain; version=0.0.4\r\nContent-Length: {len(body)}\r\n\r\n"
            )
            writer.write(head.encode() + body)
            await writer.drain()
        writer.close()

    async def _answer(self, path: bytes) -> tuple[str, bytes]:
        try:
            async with asyncio.timeout(_PATIENCE):
                if path == b"/metrics":
                    return "200 OK", generate_latest(telemetry.WORK) + await self.database.read(_from_the_store)
                if path == b"/readyz":
                    await self.database.read(lambda connection: connection.scalar(select(1)))
                    await self.temporal.service_client.check_health(timeout=timedelta(seconds=_PATIENCE - 1))
        except Exception as error:
            return "503 Service Unavailable", b"the database is away\n" if isinstance(error, AWAY) else b"not ready\n"
        return ("200 OK", b"ok\n") if path in (b"/healthz", b"/readyz") else ("404 Not Found", b"")
