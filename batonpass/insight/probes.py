"""A few small, real requests that show what a model can do."""

from dataclasses import replace

from batonpass.errors import InputError
from batonpass.memory.beliefs.extraction import an_object
from batonpass.models.answers import read_object
from batonpass.models.base import Model, Request, ToolSpec, Turn
from batonpass.protocol.values import clip, encode

_CODE = "4917"
_ANSWER = an_object(code={"type": "string"})
_TOOL = ToolSpec("door_code", "Looks up the code of a door.", an_object(door={"type": "string"}))


def _asking(text: str) -> Request:
    return Request("probe", "Be brief.", (Turn("user", text),), _ANSWER)


def _expect_code(answer: object) -> None:
    if _CODE not in str(answer):
        raise InputError(f"it answered {clip(encode(answer), 200)}, and not {_CODE}")


async def plain_text(model: Model) -> None:
    request = replace(_asking(f"Repeat this code: {_CODE}"), schema=None)
    reply = await model.ask(request)
    _expect_code(reply.text)


async def structured_output(model: Model) -> None:
    reply = await model.ask(_asking(f"The code is {_CODE}. What is the code?"))
    _expect_code(read_object(reply).get("code"))


async def tool_round_trip(model: Model) -> None:
    request = replace(
        _asking("Use the tool to look up the code of the front door."), tools=(_TOOL,)
    )
    reply = await model.ask(request)
    if not reply.calls:
        raise InputError("it answered without calling the tool")
    calls = tuple(replace(call, id=call.id or f"call_{n}") for n, call in enumerate(reply.calls))
    calling = Turn("assistant", reply.text, calls, original=reply.original)
    results = [Turn("tool", _CODE, (call,)) for call in calls]
    turns = (*request.turns, calling, *results)
    answer = await model.ask(replace(request, turns=turns, tools=(), spent_tools=(_TOOL,)))
    _expect_code(read_object(answer).get("code"))


PROBES = {
    "plain text": plain_text,
    "structured output": structured_output,
    "tool round trip": tool_round_trip,
}
