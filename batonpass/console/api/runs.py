"""Starting, reading, following, messaging and cancelling runs."""

import time
from collections.abc import AsyncGenerator
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Query, Response
from sse_starlette import ServerSentEvent

from batonpass.client.acceptance import require_accepted
from batonpass.client.recovery import todays_plan
from batonpass.console.api.addresses import ID_TAKEN
from batonpass.console.api.bodies import Body, GuardedRoute, wrong_fields
from batonpass.console.api.callers import Caller, WithAccount, needs
from batonpass.console.api.streams import EVENT_STREAM, Stream, server_event
from batonpass.console.viewer import Viewer
from batonpass.errors import NotFoundError, RefusedError, RunIdTakenError
from batonpass.memory.beliefs.masking import Mask
from batonpass.protocol.plan import Plan
from batonpass.protocol.values import Json, bad_name, field_error
from batonpass.store import audit, checkpoints, records
from batonpass.store.listing import RunFilter
from batonpass.store.records import Event, RunInfo

router = APIRouter(prefix="/runs", tags=["runs"], route_class=GuardedRoute)

Limit = Annotated[int, Query(ge=1, le=1000)]
Offset = Annotated[int, Query(ge=0, le=10**9)]
# Who may see a run, and what is sensitive, can change while it is followed. Both are checked again
# at these events, and at any other once the last check is this old.
_RECHECK_AT = ("learned", "review_opened", "review_escalated")
_RECHECK_SECONDS = 0.5
# The details of an event that batonpass itself writes, which are never masked.
_STRUCTURE = ("visit", "review", "run", "status", "usage", "briefing", "message_id", "serial")


class StartBody(Body):
    pipeline: str
    input: dict[str, Any]


class RunDetail(RunInfo):
    output: Any = None
    usage: dict[str, Any] = {}


async def _detail(caller: Caller, name: str) -> RunDetail:
    run = await caller.run(name)
    output = None
    if run.status == "done":
        mask = await caller.mask(run.user)
        result = await caller.database.read(records.get_result, run)
        output = mask.value(result.output)
    checkpoint = await caller.database.read(checkpoints.latest, run.key)
    usage = checkpoint.total_usage.model_dump() if checkpoint else {}
    return RunDetail(**dict(run), output=output, usage=usage)


@router.get("")
async def list_runs(
    caller: WithAccount,
    response: Response,
    chosen: Annotated[RunFilter, Depends()],
    limit: Limit = 100,
    offset: Offset = 0,
) -> list[RunInfo]:
    """Lists runs, newest first. `X-Total-Count` says how many match."""
    runs, count = await caller.runs(chosen, limit, offset)
    response.headers["X-Total-Count"] = str(count)
    return runs


@router.get("/{id:path}/events", response_class=Response, responses=EVENT_STREAM)
async def follow(
    caller: WithAccount,
    id: str,
    last_event_id: Annotated[int | None, Header(ge=0, lt=2**31)] = None,
    after: Offset = 0,
) -> Response:
    """Streams a run's events and deltas until it ends. 204 if it has ended and none is left."""
    run = await caller.run(id)
    if last_event_id is not None:
        after = last_event_id
    if not run.open and not await caller.database.read(records.list_events, run, after):
        return Response(status_code=204)  # Or a browser would connect again for ever.
    return Stream(caller, _events(caller, run, after))


async def _events(
    caller: Caller, run: RunInfo, after: int
) -> AsyncGenerator[ServerSentEvent, None]:
    mask = Mask()
    closed: set[str] = set()
    checked_at = 0.0
    async for event in caller.client.events(run.key, after=after, deltas=True):
        if event.kind in _RECHECK_AT or time.monotonic() - checked_at > _RECHECK_SECONDS:
            await caller.run(run.key)  # Raises if the account may not see the run.
            mask = await caller.mask(run.user)
            closed = await caller.closed_states(run.key)
            checked_at = time.monotonic()
        if event.state not in closed:
            yield server_event(event.kind, _masked(event, mask), event.number)


def _masked(event: Event, mask: Mask) -> Json:
    details = {
        name: item if name in _STRUCTURE else mask.value(item)
        for name, item in event.details.items()
    }
    details.pop("observations", None)
    return event.model_dump(mode="json") | {"details": details}


@router.post("/{id:path}/messages", status_code=202, dependencies=[needs("steer")])
async def send(caller: WithAccount, id: str, message: dict[str, Any]) -> dict[str, str]:
    """Sends a run the body, as a message.

    The run keeps it until a Wait takes it, and ignores a repeat of its `id`.
    """
    run = await caller.run(id)
    plan = await caller.database.read(records.plan_of, run.key)
    if not plan.steps:
        plan = await todays_plan(caller.database, run.pipeline)
    _check_message(plan, message)
    await caller.client.send(run.key, message)
    return {"id": run.id}


def _check_message(plan: Plan, message: dict[str, Json]) -> None:
    """Refuses a message that fits none of the plan's Waits, with the closest one's problems."""
    found = [
        wrong_fields(step.output, message, "id")
        for step in plan.steps.values()
        if step.kind == "wait" and step.output
    ]
    if message.get("files") and "text" not in message:  # A `Message` needs only one of the two.
        for wrong in found:
            wrong.pop("text", None)
    if not found:
        raise RefusedError("This pipeline waits for no messages.")
    if all(found):
        raise field_error(min(found, key=len))


@router.post("/{id:path}/cancel", status_code=202, dependencies=[needs("steer")])
async def cancel(caller: WithAccount, id: str) -> dict[str, str]:
    run = await caller.run(id)
    await caller.client.cancel(run.key)
    return {"id": run.id}


@router.get("/{id:path}")
async def get_run(caller: WithAccount, id: str) -> RunDetail:
    """Returns a run, with its `usage` so far, and its `output` once it is done."""
    return await _detail(caller, id)


async def plan_named(viewer: Viewer, pipeline: str) -> Plan:
    try:
        return await todays_plan(viewer.database, pipeline)
    except NotFoundError as error:
        raise field_error({"pipeline": str(error)}) from None


async def _require_free(viewer: Viewer, id: str) -> None:
    """Refuses an id that a run of another team has."""
    if viewer.account.team is None:
        return
    run = await viewer.database.read(records.find_run, id)
    if run and not await viewer.reaches_run(run.key):
        raise RunIdTakenError(ID_TAKEN)


async def start_run(viewer: Viewer, pipeline: str, input: Json, **options: Any) -> bool:
    """Calls `start_if_new`, but tells an account with a team no more than that an id is taken.

    The client's own refusal describes the run that has the id, which may be another team's.
    """
    try:
        return await viewer.client.start_if_new(pipeline, input, **options)
    except RunIdTakenError:
        if viewer.account.team:
            raise RunIdTakenError(ID_TAKEN) from None
        raise


@router.put("/{id:path}", status_code=201, dependencies=[needs("steer")])
async def start(caller: WithAccount, response: Response, id: str, body: StartBody) -> RunDetail:
    """Starts a run under this id.

    Answers 201 for a new run, 200 for a repeat, 409 if the id has other input, and 422 if the input
    does not fit.
    """
    plan = await plan_named(caller, body.pipeline)
    wrong = wrong_fields(plan.input, body.input, "user")
    if problem := bad_name(body.input.get("user")):
        wrong["user"] = problem
    if wrong:
        raise field_error({f"input.{path}".rstrip("."): why for path, why in wrong.items()})
    await _require_free(caller, id)
    await caller.admit(body.input["user"])
    if await start_run(caller, body.pipeline, body.input, id=id):
        run = await caller.run(id)
        await caller.database.write(audit.about_run, "started", run.key)
    else:
        response.status_code = 200
    await require_accepted(caller.client, id, wait=caller.site.has_worker)
    return await _detail(caller, id)
