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
    URL,
    ColumnElement,
    Connection,
    Engine,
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
_MIGRATING = threading.Lock()  # Alembic keeps its context in a module global.
_BEGIN_READ = "BEGIN"
# On SQLite, a transaction that read first and then wrote would fail at once, without waiting.
_BEGIN_WRITE = "BEGIN IMMEDIATE"


class DatabaseAwayError(SetupError):
    """The database is locked, full, damaged or unreachable."""


class Database:
    def __init__(self, settings: Settings) -> None:
        url = _url_of(settings)
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self.engine = _create_engine(url, is_sqlite=self.is_sqlite)
        self._thread_connections: dict[int, Connection] = {}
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
        with self._translating_errors(DBAPIError):
            if not await self.read(migrations.is_current):
                await self.write(_migrate)

    @contextmanager
    def _translating_errors(self, *also: type[Exception]) -> Iterator[None]:
        """Raises `DatabaseAwayError` for errors that mean an outage, and for those in `also`."""
        try:
            yield
        except (DBAPIError, PoolTimeoutError) as error:
            is_away = isinstance(error, (OperationalError, InterfaceError, PoolTimeoutError, *also))
            is_damaged = type(error) is DatabaseError  # SQLite raises it for a damaged file.
            if not (is_away or is_damaged):
                raise
            message = str(getattr(error, "orig", error)).strip()
            reason = without_secrets(message.partition("\n")[0])
            raise DatabaseAwayError(
                f"Cannot open the database {self.engine.url}: {reason}"
            ) from None

    async def read(
        self, query: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kw: P.kwargs
    ) -> T:
        return await self._submit(
            self._readers, _BEGIN_READ, lambda connection: query(connection, *args, **kw)
        )

    async def peek(
        self, query: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kw: P.kwargs
    ) -> T:
        """As `read`, for one lookup by an index. On SQLite it runs in the caller's thread.

        No writer blocks a SQLite reader, so another thread would only add a millisecond.
        """
        if not self.is_sqlite:
            return await self.read(query, *args, **kw)
        with self._translating_errors(), self._connection() as connection, connection.begin():
            return query(connection, *args, **kw)

    async def write(
        self, change: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kw: P.kwargs
    ) -> T:
        """Runs a function in one transaction.

        Once started, it finishes even if its caller is cancelled.
        """
        return await self._submit(
            self._writers, _BEGIN_WRITE, lambda connection: change(connection, *args, **kw)
        )

    async def write_lightly(self, change: Callable[[Connection], T], /) -> T:
        """As `write`, without waiting for the disk.

        Use it for leases and counts, which may be lost in a power cut.
        """
        return await self._submit(self._writers, _BEGIN_WRITE, change, durable=False)

    async def _submit(
        self,
        pool: ThreadPoolExecutor,
        begin: str,
        work: Callable[[Connection], T],
        *,
        durable: bool = True,
    ) -> T:
        def transact() -> T:
            with self._translating_errors(), self._connection() as connection, connection.begin():
                if self.is_sqlite:
                    _begin_sqlite(connection, begin, durable=durable)
                elif not durable:
                    connection.exec_driver_sql("SET LOCAL synchronous_commit = off")
                return work(connection)

        return await asyncio.get_running_loop().run_in_executor(pool, copy_context().run, transact)

    def _connection(self) -> AbstractContextManager[Connection]:
        """A connection from the pool or, on SQLite, this thread's own.

        A SQLite connection cannot go stale, so keeping it spares the pool's bookkeeping.
        """
        if not self.is_sqlite:
            return self.engine.connect()
        thread = threading.get_ident()
        connection = self._thread_connections.get(thread)
        if connection is None or connection.invalidated:
            connection = self.engine.connect()
            self._thread_connections[thread] = connection
        return nullcontext(connection)

    async def scrub(self) -> bool:
        """Rewrites a SQLite file so that nothing deleted stays in it.

        Returns False if a reader kept the write-ahead log in use.
        """
        if not self.is_sqlite:
            return True

        def rewrite() -> bool:
            with self._translating_errors(), self.engine.connect() as connection:
                connection.exec_driver_sql("VACUUM")
                was_blocked = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]
                return not was_blocked

        return await asyncio.get_running_loop().run_in_executor(self._writers, rewrite)

    def close(self) -> None:
        self._readers.shutdown()
        self._writers.shutdown()
        while self._thread_connections:
            _, connection = self._thread_connections.popitem()
            connection.close()
        self.engine.dispose()


def _url_of(settings: Settings) -> URL:
    given = settings.database_url or f"sqlite:///{quote(str(settings.make_home() / SQLITE_FILE))}"
    try:
        url = make_url(given.replace("postgres://", "postgresql://", 1))
    except ArgumentError:
        raise SetupError(
            "BATONPASS_DATABASE_URL is not a URL like postgresql://USER@HOST/NAME."
        ) from None
    backend = url.get_backend_name()
    if backend not in ("sqlite", "postgresql"):
        raise SetupError(
            f"BATONPASS_DATABASE_URL names {backend}; the store runs on SQLite or PostgreSQL."
        )
    return url


def _create_engine(url: URL, *, is_sqlite: bool) -> Engine:
    if is_sqlite:
        connect_args = {"timeout": BUSY_SECONDS}
    else:
        url = url.set(drivername="postgresql+psycopg")
        connect_args = {"connect_timeout": 10}
    try:
        engine = create_engine(
            url,
            connect_args=connect_args,
            json_serializer=encode,
            hide_parameters=True,
            pool_pre_ping=not is_sqlite,
            pool_size=10,
        )
    except ModuleNotFoundError:
        raise SetupError(
            "PostgreSQL needs a driver: install batonpass with the `postgres` extra."
        ) from None
    if is_sqlite:
        event.listen(engine, "connect", _prepare_sqlite)
    return engine


def _prepare_sqlite(connection: Any, _record: Any) -> None:
    connection.isolation_level = None
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "secure_delete=ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin_sqlite(connection: Connection, begin: str, *, durable: bool) -> None:
    driver: Any = connection.connection.driver_connection
    if begin == _BEGIN_READ:
        driver.execute(begin)
    else:
        if connection.info.get("durable", True) != durable:
            driver.execute(f"PRAGMA synchronous={'FULL' if durable else 'NORMAL'}")
            connection.info["durable"] = durable
        # Taking the write lock can fail, and callers expect SQLAlchemy's error, not the driver's.
        connection.exec_driver_sql(begin)


def _migrate(connection: Connection) -> None:
    lock(connection, "migrations")
    with _MIGRATING:
        migrations.upgrade(connection)


def lock(connection: Connection, *name: str, shared: bool = False) -> None:
    """Serialises transactions that use the same name. SQLite's writers are serial already."""
    if connection.dialect.name == "postgresql":
        take = func.pg_advisory_xact_lock_shared if shared else func.pg_advisory_xact_lock
        lock_id = int(digest("batonpass", *name)[:15], 16)
        connection.execute(select(take(lock_id)))


def insert_for(dialect: str, table: Table) -> postgresql.Insert | sqlite.Insert:
    """The dialect's own insert, which can say what to do on a conflict."""
    if dialect == "postgresql":
        return postgresql.insert(table)
    return sqlite.insert(table)


@cache
def _on_conflict(
    dialect: str, table: Table, changed: tuple[str, ...], *, adding: bool = False
) -> Any:
    """An insert that, if the row exists, overwrites the `changed` columns or adds to them.

    It is cached, since building a statement takes longer than running it.
    """
    statement = insert_for(dialect, table)
    keys = [column.name for column in table.primary_key]
    changes = {}
    for name in changed:
        if name not in keys:
            new = statement.excluded[name]
            changes[name] = table.c[name] + new if adding else new
    if not changes:
        return statement.on_conflict_do_nothing(index_elements=keys)
    return statement.on_conflict_do_update(index_elements=keys, set_=changes)


def upsert(
    connection: Connection, table: Table, row: Mapping[str, Any], *, overwrite: bool = True
) -> None:
    """Inserts a row. If its key exists, `overwrite` says whether to write the columns given."""
    changed = tuple(row) if overwrite else ()
    connection.execute(_on_conflict(connection.dialect.name, table, changed), row)


def upsert_all(
    connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]], *, overwrite: bool
) -> None:
    if rows:
        changed = tuple(rows[0]) if overwrite else ()
        connection.execute(_on_conflict(connection.dialect.name, table, changed), rows)


def increase(
    connection: Connection, table: Table, key: Mapping[str, Any], amounts: Mapping[str, float]
) -> None:
    """Adds amounts to a row's columns, or inserts the row if there is none."""
    statement = _on_conflict(connection.dialect.name, table, tuple(amounts), adding=True)
    connection.execute(statement, {**key, **amounts})


def among(
    connection: Connection, column: ColumnElement[str], values: Collection[str]
) -> ColumnElement[bool]:
    """As `column.in_(values)`, with one parameter for them all.

    A thousand parameters take longer than their query.
    """
    if connection.dialect.name == "postgresql":
        return column == any_(literal(list(values), postgresql.ARRAY(Text)))
    items = func.json_each(encode(list(values))).table_valued("value")
    return column.in_(select(items.c.value))
