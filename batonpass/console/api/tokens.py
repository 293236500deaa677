"""End users' tokens."""

import time
from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel, Field

from batonpass.client import writing
from batonpass.console.api import uploads
from batonpass.console.api.bodies import Body, GuardedRoute, wrong_fields
from batonpass.console.api.callers import EndUser, WithAccount, needs
from batonpass.console.api.runs import plan_named
from batonpass.console.security import MAX_UPLOAD_BYTES
from batonpass.console.viewer import Viewer
from batonpass.machine.messages import MAX_FILES
from batonpass.protocol.values import bad_name, field_error
from batonpass.store import tokens

router = APIRouter(tags=["threads"], route_class=GuardedRoute)


class TokenBody(Body):
    user: str
    pipeline: str
    input: dict[str, Any] = Field(
        {}, description="Other fields of the input of each run that the user starts."
    )
    seconds: int = Field(3600, ge=1, le=24 * 3600)


class Chat(BaseModel):
    user: str
    pipeline: str
    file_types: list[str] = Field(
        description="Suffixes. There are none if the pipeline takes no files."
    )
    max_files: int = MAX_FILES
    max_bytes: int = Field(MAX_UPLOAD_BYTES, description="Of all the files of one message.")


async def check(viewer: Viewer, grant: TokenBody) -> None:
    """Refuses a token whose user, pipeline or input could not start a run."""
    if problem := bad_name(grant.user):
        raise field_error({"user": problem})
    await viewer.may_serve(grant.user)
    plan = await plan_named(viewer, grant.pipeline)
    opening = writing.opening(plan, "") or {}
    filled_later = {"user", *opening}
    wrong = {
        f"input.{name}": why
        for name, why in wrong_fields(plan.input, grant.input, "user").items()
        if name not in filled_later
    }
    if wrong:
        raise field_error(wrong)


async def issue(viewer: Viewer, grant: TokenBody, issuer: str) -> dict[str, str | int]:
    await check(viewer, grant)
    scope = {"user_id": grant.user, "pipeline": grant.pipeline, "input": grant.input}
    expires = time.time() + grant.seconds
    token = await viewer.database.write(
        tokens.issue, viewer.account.name, issuer=issuer, expires=expires, **scope
    )
    return {"token": token, "expires_in": grant.seconds}


@router.post("/tokens", status_code=201, dependencies=[needs("delegate")])
async def grant(caller: WithAccount, body: TokenBody) -> dict[str, str | int]:
    """Issues a short-lived token for one end user's browser.

    It opens only their threads of that pipeline.
    """
    return await issue(caller, body, caller.token.digest)


@router.get("/chat")
async def describe_chat(caller: EndUser) -> Chat:
    """Whose token this is, and what they may send."""
    user, pipeline = caller.scope
    takes_files = writing.takes_files(await plan_named(caller, pipeline))
    return Chat(user=user, pipeline=pipeline, file_types=uploads.SUFFIXES if takes_files else [])
