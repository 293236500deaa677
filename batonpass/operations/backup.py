"""A copy of a home that is consistent though its stack is running, and that is marked as a copy."""

import asyncio
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from batonpass.errors import InputError, SetupError
from batonpass.operations.moving import copy_store
from batonpass.settings import Settings
from batonpass.stack.embedded import TEMPORAL_FILE
from batonpass.store import restores
from batonpass.store.database import BUSY_SECONDS, SQLITE_FILE, Database

# The databases are copied separately, Chroma is rebuilt from SQL, and the rest is about the stack
# that is running now.
_LEFT_OUT = (
    f"{SQLITE_FILE}*",
    f"{TEMPORAL_FILE}*",
    "chroma",
    "chroma.*",
    "stack.*",
    "temporal.log",
)


async def back_up(settings: Settings, target: Path) -> None:
    """Makes `target` a home of its own, whatever database the store is in.

    It appears whole or not at all.
    """
    target = target.expanduser().resolve()
    _require_usable(settings, target)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(
            prefix=f"{target.name}.partial-", dir=target.parent
        ) as scratch:
            copy = Path(scratch, "home")
            copy.mkdir(mode=0o700)
            await _copy_databases(settings, copy)
            _copy_files(settings.home, copy)
            copy.replace(target)
    except (OSError, sqlite3.Error) as error:
        raise SetupError(f"No backup was made in {target}: {error}") from None


def _require_usable(settings: Settings, target: Path) -> None:
    if not (settings.database_url or (settings.home / SQLITE_FILE).exists()):
        raise InputError(
            f"There is nothing to back up in {settings.home}. "
            "Set BATONPASS_HOME to the right folder."
        )
    if target.is_relative_to(settings.home):
        raise InputError(
            f"{target} is inside the home that is to be copied. Choose a folder outside it."
        )
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{target} exists and is not an empty folder. Choose another.")


async def _copy_databases(settings: Settings, copy: Path) -> None:
    in_the_copy = settings.model_copy(update={"home": copy, "database_url": None})
    temporal_file = settings.home / TEMPORAL_FILE
    temporal = temporal_file if temporal_file.exists() else None
    async with Database.open(settings) as database:
        if database.is_sqlite:
            store = Path(database.engine.url.database or "")
            await asyncio.to_thread(_copy_sqlite, store, temporal, copy)
        else:
            # Temporal comes first, since a run can catch up with a store that is ahead of it.
            if temporal:
                with _snapshot(temporal) as snapshot:
                    _save(snapshot, copy / TEMPORAL_FILE)
            await _copy_postgres(database, in_the_copy)
    async with Database.open(in_the_copy) as file:
        await file.write(restores.note_restore)


async def _copy_postgres(database: Database, in_the_copy: Settings) -> None:
    async with Database.open(in_the_copy) as file:
        with database.engine.connect() as connection:
            source = connection.execution_options(isolation_level="REPEATABLE READ")
            await file.write(lambda target: copy_store(source, target))


def _copy_sqlite(store: Path, temporal: Path | None, copy: Path) -> None:
    """Copies the store's file and Temporal's, as of one instant.

    Workers cannot commit while the snapshots are being opened, but carry on while they are saved.
    """
    names = {store: SQLITE_FILE}
    if temporal:
        names[temporal] = TEMPORAL_FILE
    with ExitStack() as stack:
        with closing(sqlite3.connect(store, timeout=BUSY_SECONDS, isolation_level=None)) as writer:
            writer.execute("BEGIN IMMEDIATE")
            snapshots = {name: stack.enter_context(_snapshot(path)) for path, name in names.items()}
        for name, snapshot in snapshots.items():
            _save(snapshot, copy / name)


@contextmanager
def _snapshot(path: Path) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(path, timeout=BUSY_SECONDS, isolation_level=None)) as connection:
        connection.execute("BEGIN")
        # The first read fixes what the transaction sees.
        connection.execute("SELECT count(*) FROM sqlite_master").fetchone()
        yield connection


def _save(snapshot: sqlite3.Connection, path: Path) -> None:
    with closing(sqlite3.connect(path)) as file:
        snapshot.backup(file)


def _copy_files(home: Path, copy: Path) -> None:
    """Copies the secret, and whatever the application keeps in its home."""

    def left_out(folder: str, names: list[str]) -> set[str]:
        if Path(folder) != home:
            return set()
        return shutil.ignore_patterns(*_LEFT_OUT)(folder, names)

    if home.exists():
        shutil.copytree(home, copy, symlinks=True, ignore=left_out, dirs_exist_ok=True)
