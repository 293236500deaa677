"""Redis as a mirror, for fast reads: each run's latest checkpoint, and a stream of transitions."""

from typing import Any

from batonpass.admission.limiter import Limiter
from batonpass.errors import SetupError
from batonpass.integrations.mirroring.relay import Delivery
from batonpass.integrations.mirroring.snapshots import is_handoff, snapshot_at
from batonpass.models.base import CallError
from batonpass.protocol.values import encode
from batonpass.settings import Settings
from batonpass.store.database import Database
from batonpass.store.records import Event, RunInfo

STREAM = "batonpass:transitions"
RUN = "batonpass:run:"  # Followed by a run's key.
ID = "batonpass:id:"  # Followed by a run's id. It points to the latest run with that id.
_KEPT_SECONDS = 30 * 86400
_KEPT_TRANSITIONS = 100_000
_STATUS = {"review_opened": "review", "parked": "parked"}
# One script, so that a repeated or late event changes nothing.
_APPLY = f"""
local number, started = tonumber(ARGV[1]), tonumber(ARGV[2])
if number <= tonumber(redis.call('HGET', KEYS[1], 'number') or 0) then return 0 end
local fields = {{'number', ARGV[1], 'key', ARGV[3], unpack(ARGV, 5)}}
redis.call('XADD', KEYS[3], 'MAXLEN', '~', {_KEPT_TRANSITIONS}, '*', unpack(fields))
redis.call('HSET', KEYS[1], unpack(fields))
if ARGV[4] ~= '' then redis.call('HSET', KEYS[1], 'checkpoint', ARGV[4]) end
if started >= tonumber(redis.call('HGET', KEYS[2], 'started') or 0) then
  redis.call('HSET', KEYS[2], 'started', ARGV[2], 'key', ARGV[3])
end
redis.call('EXPIRE', KEYS[1], {_KEPT_SECONDS})
redis.call('EXPIRE', KEYS[2], {_KEPT_SECONDS})
return 1
"""


class Redis:
    name = "redis"

    def __init__(self, settings: Settings, database: Database) -> None:
        try:
            from redis.asyncio import Redis
        except ModuleNotFoundError:
            raise SetupError(
                "BATONPASS_REDIS_URL needs a driver: install batonpass with the `redis` extra."
            ) from None
        self._database = database
        self._limiter = Limiter(settings, database)
        self._redis: Any = Redis.from_url(
            settings.redis_url or "", socket_timeout=10, socket_connect_timeout=10, retry=None
        )

    async def _command(self, *words: object) -> Any:
        from redis.exceptions import AuthenticationError, RedisError

        async with self._limiter.calling(self.name):
            try:
                return await self._redis.execute_command(*words)
            except RedisError as error:
                refused = isinstance(error, AuthenticationError)
                raise CallError(
                    "key_refused" if refused else "service_unavailable",
                    f"Redis: {error}",
                    transient=not refused,
                ) from None

    async def check(self) -> str:
        await self._command("PING")
        return "it answers"

    def wants(self, run: RunInfo, event: Event) -> bool:
        return is_handoff(event) or event.kind in (*_STATUS, "decided", "retried", "revived")

    async def deliver(self, delivery: Delivery) -> None:
        run, event = delivery.run, delivery.event
        snapshot = await self._database.read(snapshot_at, delivery) if is_handoff(event) else None
        step = snapshot and snapshot.plan.steps.get(event.state or "")
        usual = "waiting" if step and step.kind == "wait" else "running"
        status = event.details.get("status") or _STATUS.get(event.kind, usual)
        fields = {
            "id": run.id,
            "pipeline": run.pipeline,
            "user": run.user,
            "kind": event.kind,
            "state": event.state or "",
            "status": status,
            "at": event.at.isoformat(),
        }
        checkpoint = encode(snapshot.checkpoint.data()) if snapshot else ""
        keys = (RUN + run.key, ID + run.id, STREAM)
        arguments: list[object] = [event.number, run.started_at.timestamp(), run.key, checkpoint]
        for name, value in fields.items():
            arguments += [name, value]
        await self._command("EVAL", _APPLY, len(keys), *keys, *arguments)
