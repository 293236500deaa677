"""The date, as an agent is told it."""

from datetime import datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

from batonpass.errors import InputError
from batonpass.protocol.plan import Plan, Source
from batonpass.protocol.values import Json, pick


def zone_named(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise InputError("there is no such time zone. Give a name such as 'Europe/Paris'") from None


def zone_of(plan: Plan, input: Json) -> ZoneInfo:
    if isinstance(plan.timezone, Source):
        return zone_named(pick(input, plan.timezone.fields) or "UTC")
    return zone_named(plan.timezone or "UTC")


@lru_cache(maxsize=10_000)  # Every prompt needs the day of every message.
def day_of(moment: float, zone: ZoneInfo) -> str:
    return f"{datetime.fromtimestamp(moment, zone):%A %Y-%m-%d}"
