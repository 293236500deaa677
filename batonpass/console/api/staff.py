"""What staff do in a run's thread, under their token's own name."""

from typing import Annotated

from fastapi import APIRouter, Depends, Response

from batonpass.console.api.bodies import Body, GuardedRoute
from batonpass.console.api.callers import WithAccount
from batonpass.console.staffing import Desk

router = APIRouter(prefix="/runs", tags=["staff"], route_class=GuardedRoute)


class SayBody(Body):
    text: str
    id: str | None = None


class WithdrawBody(Body):
    call: str | None = None


async def _desk(caller: WithAccount, id: str) -> Desk:
    return await Desk.at(caller, id)


AtDesk = Annotated[Desk, Depends(_desk)]


def _answer(desk: Desk, response: Response, *, is_confirmed: bool) -> dict[str, str]:
    response.status_code = 200 if is_confirmed else 202
    return {"id": desk.now.run.id, "by": desk.viewer.account.name}


@router.post("/{id:path}/take_over")
async def take_over(desk: AtDesk, response: Response) -> dict[str, str]:
    """Takes the thread over. No agent speaks until it is handed back.

    Answers 202 if no worker has confirmed it yet.
    """
    return _answer(desk, response, is_confirmed=await desk.take_over())


@router.post("/{id:path}/say")
async def say(desk: AtDesk, response: Response, words: SayBody) -> dict[str, str]:
    """Writes to the user as staff. With an `id`, the request is safe to send again."""
    return _answer(desk, response, is_confirmed=await desk.say(words.text, words.id))


@router.post("/{id:path}/hand_back")
async def hand_back(desk: AtDesk, response: Response) -> dict[str, str]:
    return _answer(desk, response, is_confirmed=await desk.hand_back())


@router.post("/{id:path}/withdraw")
async def withdraw(
    desk: AtDesk, response: Response, withdrawal: WithdrawBody | None = None
) -> dict[str, str]:
    """Takes back a waiting call. Name it if several are waiting."""
    call = withdrawal.call if withdrawal else None
    return _answer(desk, response, is_confirmed=await desk.withdraw(call))
