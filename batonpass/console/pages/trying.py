"""Trying a conversational pipeline through the element that customers get."""

import json
from uuid import uuid4

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import JSONResponse

from batonpass.client.recovery import todays_plan
from batonpass.console.api import tokens as granting
from batonpass.console.api.addresses import Address
from batonpass.console.rendering import link
from batonpass.console.session import Session, SignedIn, redirect
from batonpass.errors import InputError
from batonpass.protocol.jobs import PIPELINE_FACT
from batonpass.protocol.threads import sides_of
from batonpass.protocol.values import why_unstorable
from batonpass.store import facts, tokens

router = APIRouter(prefix="/try")


def _grant(pipeline: str, user: str, input: str) -> granting.TokenBody:
    try:
        fields = json.loads(input.strip() or "{}")
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict) or why_unstorable(fields):
        raise InputError('Write the other input as a JSON object, such as {"plan": "pro"}.')
    return granting.TokenBody(user=user, pipeline=pipeline, input=fields)


async def _conversational(session: Session) -> list[str]:
    """Returns the pipelines that hold a conversation, the live ones first."""
    names = await session.database.read(facts.names, PIPELINE_FACT)
    plans = {name: await todays_plan(session.database, name) for name in names}
    found = [name for name, plan in plans.items() if sides_of(plan).user]
    return sorted(found, key=lambda name: not plans[name].live)


@router.get("")
async def show(
    session: SignedIn, pipeline: str = "", user: str = "", input: str = "", thread: str = ""
) -> Response:
    """Shows a trial chat. The thread's id is in the address, so that a reload keeps it."""
    session.needs("steer")
    pipelines = await _conversational(session)
    chosen = {"pipeline": pipeline or next(iter(pipelines), ""), "input": input}
    chosen["user"] = user.strip() or f"try-{session.account.name}"
    if pipelines and not thread:
        return redirect(link("/try", **chosen, thread=f"try-{uuid4().hex}"))
    problem = None
    try:
        await granting.check(session, _grant(**chosen))
    except InputError as error:
        problem = str(error)
    except HTTPException as refusal:
        problem = refusal.detail
    run = Address(thread, chosen["user"], chosen["pipeline"], is_trial=True).run_id
    return session.page(
        "try.html", pipelines=pipelines, chosen=chosen, thread=thread, run=run, problem=problem
    )


@router.get("/token")
async def token(session: SignedIn, pipeline: str = "", user: str = "", input: str = "") -> Response:
    session.needs("steer")
    return JSONResponse(
        await granting.issue(session, _grant(pipeline, user, input), tokens.CONSOLE)
    )
