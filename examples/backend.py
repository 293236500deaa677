"""A web backend that writes posts. With `batonpass up` running: `uvicorn examples.backend:api`.

It has no login of its own: put it behind yours, and take `user` and `by` from the session.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any, Literal

from fastapi import Depends, FastAPI, Header, Request
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel

from batonpass import BatonpassError, Client, InputError, NotFoundError, SetupError


@asynccontextmanager
async def lifespan(api: FastAPI) -> AsyncIterator[None]:
    async with Client.connect() as api.state.client:
        yield


def connected(request: Request) -> Any:
    return request.app.state.client


api = FastAPI(lifespan=lifespan)
Batonpass = Annotated[Client, Depends(connected)]


class PostRequest(BaseModel):
    user: str
    brief: str


class Decision(BaseModel):
    decision: Literal["approve", "edit", "reject"]
    by: str
    output: dict[str, Any] | None = None
    note: str | None = None


@api.exception_handler(BatonpassError)
async def explain(request: Request, error: BatonpassError) -> JSONResponse:
    codes: dict[type, int] = {InputError: 422, NotFoundError: 404, SetupError: 503}
    return JSONResponse({"error": str(error)}, codes.get(type(error), 409))


@api.put("/posts/{id}", status_code=202)
async def start(id: str, request: PostRequest, client: Batonpass) -> dict[str, str]:
    """A retried request starts nothing twice, and other input under the same id gets a 409."""
    return {"id": await client.start("content", request, id=id)}


@api.get("/posts")
async def posts(user: str, client: Batonpass) -> Any:
    return await client.runs(user=user, pipeline="content")


@api.get("/posts/{id}")
async def post(id: str, client: Batonpass) -> Any:
    run = await client.get_run(id)
    return run if run.open else await client.result(id)


@api.get("/posts/{id}/events")
async def events(
    id: str, client: Batonpass, last_event_id: Annotated[int, Header()] = 0
) -> StreamingResponse:
    """Server-sent events. A browser that reconnects carries on from where it was."""
    found = client.events(id, after=last_event_id)
    lines = (f"id: {event.number}\ndata: {event.model_dump_json()}\n\n" async for event in found)
    return StreamingResponse(lines, media_type="text/event-stream")


@api.delete("/posts/{id}", status_code=202)
async def cancel(id: str, client: Batonpass) -> None:
    await client.cancel(id)


@api.get("/reviews")
async def reviews(client: Batonpass) -> Any:
    return await client.reviews()


@api.post("/reviews/{id}", status_code=204)
async def decide(id: str, body: Decision, client: Batonpass) -> None:
    await client.decide(id, body.decision, by=body.by, output=body.output, note=body.note)
