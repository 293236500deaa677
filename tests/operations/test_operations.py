"""Moving, backing up, upgrading, watching, encrypting and pruning."""

import asyncio
import json
import shutil
import signal
import subprocess
import threading
from functools import partial

import httpx
import pytest
from sqlalchemy import func, select, text
from temporalio.client import (
    Client as Temporal,
    Schedule,
    ScheduleActionStartWorkflow,
    ScheduleOverlapPolicy,
    SchedulePolicy,
    ScheduleSpec,
)
from temporalio.worker import Worker

from batonpass import END, Agent, Application, Client, MachineError, Review, Settings, SetupError, Task
from batonpass.models.base import CallError
from batonpass.operations import pruning
from batonpass.stack.discovery import connect
from batonpass.stack.service import free_port
from batonpass.store import facts
from batonpass.store.migrations import READABLE_FACT, REVISIONS, VERSION_TABLE
from batonpass.store.tables import blobs
from batonpass.testing import ScriptedModel
from tests.support.content import BRIEF
from tests.support.model_server import usual
from tests.support.pipelines import ADA, OK, Answer, history, outcome, pipeline
from tests.support.processes import wait_for
from tests.support.stand_in import until
from tests.support.traces import Collector


def writing(**options):
    return pipeline({"writer": Agent("Write.", output=Answer, then=END, **options)})


def test_a_waiting_run_survives_a_backup_a_move_to_postgres_and_a_dump(project, postgres, tmp_path):
    stack = project.up()
    project.cli("memory", "set", "style.banned_word", "synergy", "--user", "ada")
    project.cli("run", "content", "--id", "post", "--detach", "--input", json.dumps(BRIEF | {"review": True}))
    [review] = wait_for(lambda: project.json("reviews"))
    moved, restored = postgres.new_database(), postgres.new_database()
    assert "Stop `batonpass up`" in project.error("migrate", "--to", moved)
    stack.terminate()
    stack.wait()
    shutil.copytree(project.home, tmp_path / "backup", ignore=shutil.ignore_patterns("chroma*"))
    shutil.rmtree(project.home)
    shutil.move(tmp_path / "backup", project.home)
    assert project.json("migrate", "--to", moved)["runs"] == 1
    assert "not empty" in project.error("migrate", "--to", moved)
    subprocess.run([postgres.programs / "pg_dump", "--format=custom", "--file", tmp_path / "dump", moved], check=True)
    subprocess.run([postgres.programs / "pg_restore", "--dbname", restored, tmp_path / "dump"], check=True)
    project.environment["BATONPASS_DATABASE_URL"] = restored
    project.cli("accounts", "add", "sam")  # Its row in the audit log needs an id that no copied row has.
    project.up()
    project.cli("review", review["id"], "approve")
    wait_for(lambda: project.json("show", "post")["status"] == "done")
    assert project.json("memory", "show", "--user", "ada")[0]["value"] == "synergy"


async def test_old_workers_go_on_beside_new_ones_after_a_migration_that_only_adds(serve, settings):
    chosen = {"home": settings.home, "database_url": settings.database_url, "task_queue": str(settings.home)}

    def as_the_next_release_would(connection):
        connection.execute(text("ALTER TABLE batonpass_runs ADD COLUMN novelty TEXT"))
        connection.execute(text(f"UPDATE {VERSION_TABLE} SET version_num = '9999'"))
        facts.put(connection, READABLE_FACT + "9999", REVISIONS[-1])

    async with serve(writing(review=Review()), ScriptedModel(writer=OK), settings=chosen) as running:
        review = await running.review(run := await running.start("example", ADA))
        await running.database.write(as_the_next_release_would)
        another = await connect(settings, address=running.temporal.service_client.config.target_host)
        async with serve(writing(), ScriptedModel(writer=OK), settings=chosen, temporal=another) as started_later:
            await started_later.decide(review.id, "approve", by="sam")
        assert (await running.result(run)).status == "done"


def test_a_worker_reports_metrics_and_traces_and_finishes_its_step_when_stopped(project, model_server):
    asked, release, port = threading.Event(), threading.Event(), free_port()

    def slowly(request):
        if request.state == "strategist":
            asked.set()
            release.wait(60)
        return usual(request)

    model_server.answer = slowly
    project.up("--no-worker")
    with Collector() as collector:
        project.environment |= {"BATONPASS_METRICS_PORT": str(port), "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
        project.environment["BATONPASS_SHUTDOWN_SECONDS"] = "30"
        worker = project.worker()
        project.cli("run", "content", "--id", "post", "--detach", "--input", json.dumps(BRIEF))
        assert asked.wait(60)
        assert httpx.get(f"http://127.0.0.1:{port}/readyz").text == "ok\n"
        metrics = httpx.get(f"http://127.0.0.1:{port}/metrics").text
        worker.send_signal(signal.SIGTERM)
        threading.Timer(1, release.set).start()
        assert worker.wait(60) == 0
        traces = b"".join(call.content for call in collector.calls)
        project.worker()
        wait_for(lambda: project.json("show", "post")["status"] == "done")
    assert 'batonpass_runs{pipeline="content",status="running"} 1.0' in metrics
    assert "batonpass_state_seconds_bucket" in metrics
    assert 'batonpass_tokens_total{direction="input",pipeline="content",state="researcher"} 100.0' in metrics
    assert {"invoke_agent researcher", "chat main"} <= {span.name for span in collector.spans}
    assert b"slow queries" not in traces
    assert model_server.states().count("strategist") == 1


async def test_encrypted_history_holds_no_content_and_a_plain_signal_still_works(serve, temporal, tmp_path):
    chosen = {"home": tmp_path, "encrypt": True}
    sealed = await connect(Settings(**chosen), address=temporal.service_client.config.target_host)
    model = ScriptedModel(writer=[CallError("x", "zanzibar", transient=True), {"text": "zanzibar"}])
    async with serve(writing(review=Review()), model, temporal=sealed, settings=chosen) as test:
        await test.review(run := await test.start("example", ADA | {"text": "zanzibar"}))
        await temporal.get_workflow_handle(run).signal("review", {"decision": "approve", "by": "sam"})
        assert (await test.result(run)).output == {"text": "zanzibar"}
        assert not any(b"zanzibar" in event.SerializeToString() for event in await history(test, run))


async def test_what_was_encrypted_is_still_read_once_the_setting_is_removed(serve, temporal, tmp_path):
    chosen, address = {"home": tmp_path, "task_queue": tmp_path.name}, temporal.service_client.config.target_host
    subject, model = writing(review=Review()), ScriptedModel(writer=[CallError("x", "Down.", transient=True), OK])
    sealed = await connect(Settings(**chosen, encrypt=True), address=address)
    async with serve(subject, model, temporal=sealed, settings=chosen | {"encrypt": True}) as test:
        review = await test.review(run := await test.start("example", ADA))
    await sealed.get_workflow_handle(run).signal("message", {"text": "sent while no worker ran"})
    plain = await connect(Settings(**chosen), address=address)
    async with serve(subject, model, temporal=plain, settings=chosen) as test:
        await test.settle(run)
        assert "waits for no messages" in (await test.status(run))["refused"][0]["reason"]
        await test.decide(review.id, "approve", by="sam")
        assert (await outcome(plain.get_workflow_handle(run)))["output"] == OK


async def test_machines_that_share_a_database_must_share_a_secret(serve, postgres_url, tmp_path):
    def machine(name, **more):
        return serve(
            writing(), ScriptedModel(), settings={"home": tmp_path / name, "database_url": postgres_url} | more
        )

    async with machine("first") as first:
        with pytest.raises(SetupError, match="BATONPASS_SECRET is not set"):
            await machine("second").__aenter__()
        with pytest.raises(SetupError, match="another BATONPASS_SECRET"):
            await machine("second", secret="its own").__aenter__()
        async with machine("second", secret=first.settings.signing_secret().decode()):
            pass
    async with machine("second", secret="a new one"):
        with pytest.raises(SetupError, match="BATONPASS_SECRET is not set"):
            await machine("first").__aenter__()


async def test_pruning_takes_old_detail_and_leaves_what_is_in_use(serve, settings):
    model = ScriptedModel(writer=[{"text": letter * 20_000} for letter in "ab"])
    async with serve(writing(review=Review()), model, settings={"database_url": settings.database_url}) as test:
        await test.decide((await test.review(old := await test.start("example", ADA))).id, "approve", by="sam")
        await test.result(old)
        await test.review(waiting := await test.start("example", ADA))
        assert await test.database.write(pruning.prune_some, 2e9) == {"runs": 1, "stored values": 1}
        assert (
            await test.database.read(lambda connection: connection.scalar(select(func.count()).select_from(blobs))) == 1
        )
        assert (await test.review(waiting)).output["text"][0] == "b"
        assert len((await test.memory.look_back("ada")).episodes) == 1
        assert not await test.start_if_new("example", ADA, id=old)
        assert (await test.result(old)).output is None


@pytest.mark.parametrize(("policy", "runs"), [(ScheduleOverlapPolicy.SKIP, 1), (ScheduleOverlapPolicy.ALLOW_ALL, 2)])
async def test_a_schedule_skips_while_a_run_waits_unless_overlap_is_allowed(serve, policy, runs):
    async with serve(writing(review=Review()), ScriptedModel(writer=OK)) as test:
        name = test.settings.task_queue
        action = ScheduleActionStartWorkflow("example", ADA, id=name, task_queue=name)
        schedule = await test.temporal.create_schedule(
            name, Schedule(action, ScheduleSpec(), SchedulePolicy(overlap=policy))
        )

        async def fired(count):
            info = (await schedule.describe()).info
            return (
                info.num_actions + info.num_actions_skipped_overlap == count
                and len(await test.reviews()) == info.num_actions
            )

        for count in (1, 2):
            await asyncio.sleep(1.1)  # A run's id has the time to the second.
            await schedule.trigger()
            await until(partial(fired, count))
        assert len(await test.reviews()) == runs


async def test_local_states_add_few_events_and_fail_like_any_other(serve):
    model = ScriptedModel(writer=[ConnectionError("down"), OK])
    async with serve(writing(local=True), model) as test:
        assert (await test.result(run := await test.start("example", ADA))).output == OK
        assert not any(event.HasField("activity_task_scheduled_event_attributes") for event in await history(test, run))

    def act() -> None: ...

    with pytest.raises(MachineError, match='needs `effect="none"`'):
        pipeline({"act": Task(act, local=True, then=END)})


async def test_a_worker_of_your_own_cannot_leave_encryption_out(temporal, tmp_path):
    settings = Settings(home=tmp_path, encrypt=True, secret="hunter2hunter2")
    with pytest.raises(SetupError, match="BATONPASS_ENCRYPT"):
        Worker(temporal, task_queue="own", plugins=[Application([writing()]).plugin(settings)])
    assert "hunter2" not in repr(settings)
    address = temporal.service_client.config.target_host
    async with Client.connect(settings) as client:
        encrypting = await Temporal.connect(address, data_converter=client.temporal.data_converter)
    async with Worker(encrypting, task_queue="own", plugins=[Application([writing()]).plugin(settings)]) as worker:
        assert worker.client.data_converter.payload_codec
