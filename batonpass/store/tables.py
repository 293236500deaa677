"""Every table. Times are seconds since the epoch, and every row of content names its user."""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

PREFIX = "batonpass_"
metadata = MetaData(naming_convention={"pk": "%(table_name)s_pk", "ix": "%(table_name)s_%(column_0_N_name)s"})


def _table(name: str, *parts: Any, **options: Any) -> Table:
    return Table(PREFIX + name, metadata, *parts, **options)


def _key(name: str, kind: Any = Text) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


def _required(name: str, kind: Any = Text, *, index: bool = False) -> Column[Any]:
    return Column(name, kind, nullable=False, index=index)


def _serial() -> Column[Any]:
    return Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)


facts = _table("facts", _key("name"), _required("value", JSON))

plans = _table("plans", _key("digest"), _required("plan", JSON))

runs = _table(
    "runs",
    _key("key"),
    _required("id", index=True),
    _required("user_id", index=True),
    _required("pipeline"),
    _required("task_queue"),
    _required("status"),
    _required("states", JSON),
    _required("reason"),
    Column("cause", Text, index=True),  # Set while the run is a dead letter.
    _required("rehearsal", Boolean),
    _required("started_at", Double, index=True),
    _required("updated_at", Double),
    _required("executions", JSON),  # Temporal's run ids, oldest first.
    _required("position", BigInteger),
    _required("events", Integer),
    Column("input_digest", Text),
    Column("plan", Text),
    Column("result", JSON),
    Column("checkpoint", JSON),
    Column("unread_input", JSON),  # Only for a run that ended before any worker saw it.
    Index(None, "status", "started_at"),
)

events = _table(
    "events",
    _key("run"),
    _key("number", Integer),
    _required("id"),
    _required("user_id"),
    _required("kind"),
    Column("state", Text),
    _required("at", Double),
    _required("details", JSON),
    Index(None, "run", "id", unique=True),
)

checkpoints = _table(
    "checkpoints",
    _key("run"),
    _key("number", Integer),  # Of the last event that it includes.
    _required("user_id"),
    _required("state"),  # The state that the run had just entered.
    _required("checkpoint", JSON),
)

reviews = _table(
    "reviews",
    _key("id"),
    _required("run", index=True),
    _required("user_id"),
    _required("state"),
    _required("kind"),
    _required("open", Boolean),
    _required("opened_at", Double),
    Column("addressed_to", Text),
    Column("output", JSON),
    Column("confidence", Double),
    _required("reason"),
    _required("probability", Double),  # With which this output was chosen for review.
    Column("fingerprint", Text),
    Column("decision", Text),
    Column("decided_by", Text),
    Column("decided_at", Double),
    Column("timed_out", Boolean),
    Column("note", Text),
    Column("edit", JSON),
    Index(None, "open", "opened_at"),
)

blobs = _table("blobs", _key("user_id"), _key("digest"), _required("value"))

effects = _table(
    "effects",
    _key("key"),
    _required("arguments"),  # A digest.
    _required("status"),
    _required("holder"),
    _required("held_until", Double),
    Column("override", Text),
    Column("user_id", Text, index=True),
    Column("result", JSON),
)

services = _table(
    "services",
    _key("name"),
    _required("failures", Integer),
    _required("open_until", Double),
    Column("probe", Text),
    _required("next_call", Double),
)

slots = _table("slots", _key("id"), _required("provider", index=True), _required("held_until", Double))

erasures = _table("erasures", _key("user_digest"), _required("at", Double))

episodes = _table(
    "episodes",
    _key("run"),
    _required("user_id"),
    _required("at", Double),
    _required("summary"),
    Index(None, "user_id", "at"),
)

texts = _table(
    "texts",
    _serial(),
    _required("user_id"),
    _required("name"),
    _required("text"),
    _required("vector", LargeBinary),
    Index(None, "user_id", "name", unique=True),
)
