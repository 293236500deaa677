"""The store's own promises, on SQLite and PostgreSQL."""

import asyncio
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import inspect, text

from batonpass import NotFoundError, Settings, SetupError
from batonpass.admission import breakers
from batonpass.protocol.commits import Change, Commit
from batonpass.protocol.results import Valid
from batonpass.store import facts, holds, journal, ledger, observations, records, suppression
from batonpass.store.blobs import BlobStore
from batonpass.store.database import Database
from batonpass.store.migrations import READABLE_FACT, REVISIONS, VERSION_TABLE
from batonpass.store.tables import metadata
from tests.support.freeze import RELEASES


def execute(connection, statement):
    connection.execute(text(statement))


async def test_migrations_build_exactly_the_declared_tables(database):
    def differences(connection):
        return compare_metadata(MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE}), metadata)

    assert await database.read(differences) == []
    assert all(name.startswith("batonpass_") for name in await database.read(lambda c: inspect(c).get_table_names()))


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
async def test_workers_that_start_together_migrate_once(kind, postgres, tmp_path):
    settings = Settings(home=tmp_path, database_url=postgres.new_database() if kind == "postgres" else None)
    databases = [Database(settings) for _ in range(4)]
    await asyncio.gather(*(database.migrate() for database in databases))
    for database in databases:
        assert await database.read(records.list_runs) == []
        database.close()


async def test_a_newer_database_is_refused(database):
    await database.write(execute, f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
    with pytest.raises(SetupError, match="Upgrade batonpass"):
        await database.migrate()


async def test_a_home_may_have_any_name(tmp_path):
    async with Database.open(Settings(home=tmp_path / "a b?c%20#é")):
        assert (tmp_path / "a b?c%20#é" / "batonpass.db").exists()


def commit(execution, position, status, *ids):
    changes = [Change(id=id, event={"kind": "synced"}, at=1) for id in ids]
    run = {"key": "key", "user": "ada", "pipeline": "p", "began": 0}
    identity = {"run": run, "checkpoint": run | {"format": 1}, "id": "run", "task_queue": "q", "at": 1}
    return Commit(**identity, execution=execution, position=position, status=status, changes=changes)


async def test_a_repeated_commit_adds_nothing_and_a_late_one_overwrites_nothing(database):
    await asyncio.gather(*(database.write(journal.commit, commit("a", 1, "running", "x", "y")) for _ in range(3)))
    await database.write(journal.commit, commit("a", 3, "review", "y", "z"))
    await database.write(journal.commit, commit("a", 2, "running", "late"))
    assert (await database.read(records.get_run, "run")).status == "review"
    await database.write(journal.commit, commit("reset", 1, "waiting"))
    await database.write(journal.commit, commit("a", 9, "done", "superseded"))
    run = await database.read(records.get_run, "run")
    assert run.status == "waiting"
    assert [event.number for event in await database.read(records.list_events, run)] == [
        1,
        2,
        3,
    ]


async def test_a_reference_opens_only_for_its_user(database):
    reference = await BlobStore(database, "ada", 0).stash("secret", allowance=0)
    assert await BlobStore(database, "ada", 0).load(reference) == "secret"
    with pytest.raises(NotFoundError):
        await BlobStore(database, "bob", 0).load(reference)


CLAIM = ledger.Claim(keys=("visit", "order"), arguments="10", holder="first", seconds=5, user="ada", began=0)


async def test_of_many_claims_on_one_business_key_one_may_act(database):
    claims = [replace(CLAIM, keys=(f"visit-{n}", "order"), holder=str(n)) for n in range(8)]
    answers = await asyncio.gather(*(database.write(ledger.claim, claim, 0) for claim in claims))
    assert sorted(answer.verdict for answer in answers) == ["busy"] * 7 + ["go"]


async def test_a_lost_attempt_is_unknown_and_a_persons_word_counts_once(database):
    async def verdict(now, **changes):
        return (await database.write(ledger.claim, replace(CLAIM, **changes), now)).verdict

    assert [await verdict(0), await verdict(4), await verdict(6)] == ["go", "busy", "unknown"]
    assert [await verdict(6, override="review"), await verdict(12, override="review")] == ["go", "unknown"]
    await database.write(ledger.finish, CLAIM, Valid("paid"))
    assert (await database.write(ledger.claim, CLAIM, 13)).result == Valid("paid")
    assert await verdict(13, arguments="11") == "differs"


async def test_a_lookup_that_found_nothing_frees_only_the_attempt_it_looked_for(database):
    await database.write(ledger.claim, CLAIM, 0)
    assert (await database.write(ledger.claim, replace(CLAIM, holder="second"), 6, absent="first")).verdict == "go"
    assert (await database.write(ledger.claim, replace(CLAIM, holder="third"), 12, absent="first")).verdict == "unknown"


LANE = breakers.Destination("p:model", "p", concurrency=3, per_minute=None, threshold=2, cooldown=10)


async def verdicts(database, now, count=1, target=LANE):
    found = await asyncio.gather(*(database.write(breakers.admit, target, f"{now}-{n}", now) for n in range(count)))
    return [admission.verdict for admission in found]


async def test_a_breaker_opens_lets_one_probe_through_and_closes(database):
    for now in (0, 1):
        await verdicts(database, now)
        await database.write(breakers.leave, LANE, f"{now}-0", now, breakers.CallHealth(healthy=False))
    assert await verdicts(database, 2) == ["open"]
    found = await verdicts(database, 12, 3)
    assert sorted(found) == ["go", "probing", "probing"]
    await database.write(breakers.leave, LANE, f"12-{found.index('go')}", 12, breakers.CallHealth(healthy=False))
    assert [await verdicts(database, 13), await verdicts(database, 23)] == [["open"], ["go"]]
    await database.write(breakers.leave, LANE, "23-0", 23, breakers.CallHealth(healthy=True))
    assert await verdicts(database, 24, 2) == ["go", "go"]


async def test_slots_are_limited_and_a_dead_workers_run_out(database):
    assert sorted(await verdicts(database, 0, 5)) == ["go"] * 3 + ["queue"] * 2
    assert await verdicts(database, breakers.LEASE_SECONDS) == ["go"]


async def test_a_rate_limit_spaces_calls_out(database):
    paced = replace(LANE, per_minute=30)
    assert [await verdicts(database, now, target=paced) for now in (0, 1, 2)] == [["go"], ["queue"], ["go"]]


async def test_the_first_releases_observations_get_the_claims_that_new_ones_would(tmp_path):
    with closing(sqlite3.connect(tmp_path / "batonpass.db")) as old:
        old.executescript((RELEASES / "0.1.0" / "home.sql").read_text())
    async with Database.open(Settings(home=tmp_path)) as database:
        rows = await database.read(observations.of, "ada")
        await database.write(observations.add, "bo", [row._asdict() for row in rows])
        claims = await database.read(lambda c: c.execute(text("SELECT id, claim FROM batonpass_observations")).all())
    assert len(set(claims)) == len(rows) == 2


async def test_the_previous_release_may_use_the_tables_and_the_one_before_it_may_not(database):
    assert await database.read(facts.get, READABLE_FACT + REVISIONS[-1]) == "0004"


async def test_the_first_releases_opt_outs_wait_for_a_person(tmp_path):
    with closing(sqlite3.connect(tmp_path / "batonpass.db")) as old, old:
        old.executescript((RELEASES / "0.1.0" / "home.sql").read_text())
        old.executemany(
            "INSERT INTO batonpass_suppressed VALUES (?)", [[suppression.key_of(a)] for a in ("a@x", "b@x")]
        )
        old.execute("INSERT INTO batonpass_inbound VALUES ('m', 'ada', 'a@x', '', 1, '', 0)")
    async with Database.open(Settings(home=tmp_path)) as database:
        assert [hold.address for hold in await database.read(holds.listed)] == ["a@x", ""]
        assert "may have opted out" in await database.read(suppression.refusal, "b@x", "run", "token")
