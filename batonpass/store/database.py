"""Connections and transactions. The rest of the store is plain functions of a connection."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import (
    AbstractContextManager,
    asynccontextmanager,
    closing,
    contextmanager,
    nullcontext,
)
from contextvars import copy_context
from functools import cache
from typing import Any, Concatenate, ParamSpec, Self, TypeVar
from urllib.parse import quote

from sqlalchemy import (
    ColumnElement,
    Connection,
    Table,
    Text,
    any_,
    create_engine,
    event,
    func,
    literal,
    make_url,
    select,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import (
    ArgumentError,
    DatabaseError,
    DBAPIError,
    InterfaceError,
    OperationalError,
    TimeoutError as PoolTimeoutError,
)

from batonpass.errors import SetupError
from batonpass.protocol.values import digest, encode
from batonpass.settings import Settings, without_secrets
from batonpass.store import migrations

P = ParamSpec("P")
T = TypeVar("T")

BUSY_SECONDS = 30
SQLITE_FILE = "batonpass.db"
_MIGRATING = threading.Lock()  # Alembic keeps its context in a module.


class DatabaseAwayError(SetupError):
    """The database is locked, full, damaged or unreachable."""


class Database:
    def __init__(self, settings: Settings) -> None:
        url = settings.database_url or f"sqlite:///{quote(str(settings.make_home() / SQLITE_FILE))}"
        try:
            address = make_url(url.replace("postgres://", "postgresql://", 1))
        except ArgumentError:
            raise SetupError(
                "BATONPASS_DATABASE_URL is not a URL like postgresql://USER@HOST/NAME."
            ) from None
        backend = address.get_backend_name()
        if backend not in ("sqlite", "postgresql"):
            raise SetupError(
                f"BATONPASS_DATABASE_URL names {backend}; the store runs on SQLite or PostgreSQL."
            )
        self.is_sqlite = backend == "sqlite"
        try:
            self.engine = create_engine(
                address if self.is_sqlite else address.set(drivername="postgresql+psycopg"),
                connect_args={"timeout": BUSY_SECONDS}
                if self.is_sqlite
                else {"connect_timeout": 10},
                json_serializer=encode,
                hide_parameters=True,
                pool_pre_ping=not self.is_sqlite,
                pool_size=10,
            )
        except ModuleNotFoundError:
            raise SetupError(
                "PostgreSQL needs a driver: install batonpass with the `postgres` extra."
            ) from None
        if self.is_sqlite:
            event.listen(self.engine, "connect", _prepare_sqlite)
        self._kept: dict[int, Connection] = {}
        self._readers = ThreadPoolExecutor(4, "batonpass-read")
        # SQLite takes one writer at a time, and a queue here is fairer than its own
        # sleep-and-retry.
        self._writers = ThreadPoolExecutor(1 if self.is_sqlite else 6, "batonpass-write")

    @classmethod
    @asynccontextmanager
    async def open(cls, settings: Settings) -> AsyncIterator[Self]:
        with closing(cls(settings)) as database:
            await database.migrate()
            yield database

    async def migrate(self) -> None:
        with self._sorted_errors(DBAPIError):
            if not await self.read(migrations.is_current):
                await self.write(_migrate)

    @contextmanager
    def _sorted_errors(self, *also: type[Exception]) -> Iterator[None]:
        try:
            yield
        except (DBAPIError, PoolTimeoutError) as error:
            away = isinstance(error, (OperationalError, InterfaceError, PoolTimeoutError, *also))
            if not (away or type(error) is DatabaseError):  # SQLite's for a damaged file.
                raise
            reason = without_secrets(str(getattr(error, "orig", error)).strip().partition("\n")[0])
            raise DatabaseAwayError(
                f"Cannot open the database {self.engine.url}: {reason}"
            ) from None

    async def read(
        self, query: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kw: P.kwargs
    ) -> T:
        return await self._submit(
            self._readers, "BEGIN", lambda connection: query(connection, *args, **kw)
        )

    async def peek(
        self, query: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kw: P.kwargs
    ) -> T:
        """For one lookup by an index.

        No writer blocks a SQLite reader, so a thread would only add a millisecond.
        """
        if not self.is_sqlite:
            return await self.read(query, *args, **kw)
        with self._sorted_errors(), self._connection() as connection, connection.begin():
            return query(connection, *args, **kw)

    async def write(
        self, change: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kw: P.kwargs
    ) -> T:
        """Runs a function in one transaction.

        Once started, it finishes even if its caller is cancelled.
        """
        begin = "BEGIN IMMEDIATE"  # A read that later upgrades would fail at once, without waiting.
        return await self._submit(
            self._writers, begin, lambda connection: change(connection, *args, **kw)
        )

    async def write_lightly(self, change: Callable[[Connection], T], /) -> T:
        """As `write`, without waiting for the disk.

        For leases and counts, which a power cut may take.
        """
        return await self._submit(self._writers, "BEGIN IMMEDIATE", change, durable=False)

    async def _submit(
        self,
        pool: ThreadPoolExecutor,
        begin: str,
        work: Callable[[Connection], T],
        *,
        durable: bool = True,
    ) -> T:
        def transact() -> T:
            with self._sorted_errors(), self._connection() as connection, connection.begin():
                if self.is_sqlite:
                    _begin_sqlite(connection, begin, durable=durable)
                elif not durable:
                    connection.exec_driver_sql("SET LOCAL synchronous_commit = off")
                return work(connection)

        return await asyncio.get_running_loop().run_in_executor(pool, copy_context().run, transact)

    def _connection(self) -> AbstractContextManager[Connection]:
        """A SQLite connection cannot go stale, so each thread keeps one and spares the pool's
        bookkeeping.
        """
        if not self.is_sqlite:
            return self.engine.connect()
        kept = self._kept.get(thread := threading.get_ident())
        if kept is None or kept.invalidated:
            self._kept[thread] = kept = self.engine.connect()
        return nullcontext(kept)

    async def scrub(self) -> bool:
        """Rewrites a SQLite file so that nothing deleted stays in it.

        False if a reader kept its log in use.
        """

        def rewrite() -> bool:
            with self._sorted_errors(), self.engine.connect() as connection:
                connection.exec_driver_sql("VACUUM")
                return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]

        return not self.is_sqlite or await asyncio.get_running_loop().run_in_executor(
            self._writers, rewrite
        )

    def close(self) -> None:
        self._readers.shutdown()
        self._writers.shutdown()
        while self._kept:
            self._kept.popitem()[1].close()
        self.engine.dispose()


def _prepare_sqlite(connection: Any, _record: Any) -> None:
    connection.isolation_level = None
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "secure_delete=ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin_sqlite(connection: Connection, begin: str, *, durable: bool) -> None:
    driver: Any = connection.connection.driver_connection
    if begin == "BEGIN":
        driver.execute(begin)
    else:
        if connection.info.get("durable", True) != durable:
            driver.execute(f"PRAGMA synchronous={'FULL' if durable else 'NORMAL'}")
            connection.info["durable"] = durable
        # This one can fail, and must do so with SQLAlchemy's error.
        connection.exec_driver_sql(begin)


def _migrate(connection: Connection) -> None:
    lock(connection, "migrations")
    with _MIGRATING:
        migrations.upgrade(connection)


def lock(connection: Connection, *name: str, shared: bool = False) -> None:
    """Serialises transactions that use the same name. SQLite's writers are serial already."""
    if connection.dialect.name == "postgresql":
        take = func.pg_advisory_xact_lock_shared if shared else func.pg_advisory_xact_lock
        connection.execute(select(take(int(digest("batonpass", *name)[:15], 16))))


@cache
def _on_conflict(
    dialect: str, table: Table, changed: tuple[str, ...], *, adding: bool = False
) -> Any:
    """Built once, since building a statement takes longer than running it."""
    statement = (postgresql if dialect == "postgresql" else sqlite).insert(table)
    keys, new = [column.name for column in table.primary_key], statement.excluded
    changes = {
        name: table.c[name] + new[name] if adding else new[name]
        for name in changed
        if name not in keys
    }
    if not changes:
        return statement.on_conflict_do_nothing(index_elements=keys)
    return statement.on_conflict_do_update(index_elements=keys, set_=changes)


def upsert(
    connection: Connection, table: Table, row: Mapping[str, Any], *, overwrite: bool = True
) -> None:
    """Inserts a row, or else overwrites the columns given, or leaves it."""
    connection.execute(
        _on_conflict(connection.dialect.name, table, tuple(row) if overwrite else ()), row
    )


def upsert_all(
    connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]], *, overwrite: bool
) -> None:
    if rows:
        connection.execute(
            _on_conflict(connection.dialect.name, table, tuple(rows[0]) if overwrite else ()), rows
        )


def increase(
    connection: Connection, table: Table, key: Mapping[str, Any], amounts: Mapping[str, float]
) -> None:
    connection.execute(
        _on_conflict(connection.dialect.name, table, tuple(amounts), adding=True),
        {**key, **amounts},
    )


def among(
    connection: Connection, column: ColumnElement[str], values: Collection[str]
) -> ColumnElement[bool]:
    """As `column.in_(values)`, with one parameter for them all.

    A thousand parameters take longer than their query.
    """
    if connection.dialect.name == "postgresql":
        return column == any_(literal(list(values), postgresql.ARRAY(Text)))
    return column.in_(select(func.json_each(encode(list(values))).table_valued("value").c.value))
