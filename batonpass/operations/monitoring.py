"""`/metrics`, `/healthz` and `/readyz`, for a worker."""

import asyncio
import socket
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import partial

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from sqlalchemy import Connection, func, select
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from temporalio.client import Client

from batonpass.admission import breakers
from batonpass.stack.web import served
from batonpass.store import outbox
from batonpass.store.database import Database, DatabaseAwayError
from batonpass.store.tables import reviews, runs
from batonpass.telemetry import metrics

_TIMEOUT_SECONDS = 5


@dataclass(frozen=True)
class _Gathered:
    """A Prometheus collector of metrics that have been read already."""

    families: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


def _gauge(name: str, about: str, labels: list[str], rows: Iterable[Iterable[object]]) -> Metric:
    """A gauge. Each row has a value for each label, and then the figure."""
    family = GaugeMetricFamily(f"batonpass_{name}", about, labels=labels)
    for *values, figure in rows:
        family.add_metric([str(value or "") for value in values], float(str(figure)))
    return family


def _from_the_store(connection: Connection) -> bytes:
    """The metrics of the whole deployment, which are the same from every worker."""
    now = time.time()
    lags = outbox.lags(connection)
    open_reviews = select(func.count(), func.min(reviews.c.opened_at)).where(reviews.c.open)
    waiting, oldest = connection.execute(open_reviews).one()
    review_age = now - (oldest or now)
    by_status = runs.c.pipeline, runs.c.status
    counted = connection.execute(select(*by_status, func.count()).group_by(*by_status)).all()
    dead = connection.execute(
        select(runs.c.cause, func.count()).where(runs.c.cause.is_not(None)).group_by(runs.c.cause)
    ).all()
    not_closed = [(name, 1) for name in breakers.not_closed(connection, now)]
    events_behind = [(lag.mirror, lag.events) for lag in lags]
    seconds_behind = [(lag.mirror, now - (lag.since or now)) for lag in lags]
    families = [
        _gauge("runs", "Runs.", ["pipeline", "status"], counted),
        _gauge("dead_letters", "Runs that need attention.", ["cause"], dead),
        _gauge("reviews_waiting", "Open reviews.", [], [(waiting,)]),
        _gauge("review_age_seconds", "Of the oldest open review.", [], [(review_age,)]),
        _gauge("breaker_open", "Breakers that are not closed.", ["name"], not_closed),
        _gauge("outbox_events", "Events that a mirror has not had.", ["mirror"], events_behind),
        _gauge("outbox_lag_seconds", "How far behind a mirror is.", ["mirror"], seconds_behind),
    ]
    return generate_latest(_Gathered(families))


@dataclass(frozen=True)
class Monitor:
    database: Database
    temporal: Client

    async def serve(self, listening: socket.socket) -> None:
        answers = {"/metrics": self._metrics, "/healthz": self._alive, "/readyz": self._ready}
        routes = [Route(path, partial(_respond, answer)) for path, answer in answers.items()]
        async with served(Starlette(routes=routes), listening):
            await asyncio.Event().wait()

    async def _metrics(self) -> bytes:
        return generate_latest(metrics.WORK) + await self.database.read(_from_the_store)

    async def _alive(self) -> bytes:
        return b"ok\n"

    async def _ready(self) -> bytes:
        await self.database.read(lambda connection: connection.scalar(select(1)))
        await self.temporal.service_client.check_health(retry=True)
        return b"ok\n"


async def _respond(answer: Callable[[], Awaitable[bytes]], _request: Request) -> Response:
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            return Response(await answer(), media_type="text/plain; version=0.0.4")
    except DatabaseAwayError:
        return PlainTextResponse("the database is away\n", 503)
    except Exception:
        return PlainTextResponse("not ready\n", 503)
