"""What the last agent chooses when it is handed the transcript, a summary, or just the right preference."""

import json

from batonpass.memory.working import DATA_ONLY, Piece, render
from batonpass.models.base import Request, Turn
from batonpass.protocol.values import encode

CHOOSE = "You advise a user. Choose the option that best suits them and their preferences, and copy it exactly."
SUMMARISE = "Summarise the above for the next agent in two sentences. Keep what is known about the user."
GREEDY = {"temperature": 0}


def only(field, schema):
    return {"type": "object", "properties": {field: schema}, "required": [field]}


def choice_schema(case):
    return only("choice", {"type": "string", "enum": case.options})


async def choose(model, case, known):
    text = f"{known}\n\ninput.question: {encode(case.question)}\n\ninput.options: {encode(case.options)}".strip()
    return await _choice(model, case, CHOOSE, text)


async def _choice(model, case, instructions, text):
    reply = await model.ask(
        Request("adviser", instructions, (Turn("user", text),), choice_schema(case), settings=GREEDY)
    )
    return json.loads(reply.text)["choice"] == case.right, reply.input_tokens


async def summarise(model, text):
    schema = only("summary", {"type": "string", "maxLength": 300})
    request = Request("summary", CHOOSE, (Turn("user", f"{text}\n\n{SUMMARISE}"),), schema, settings=GREEDY)
    return f"Summary so far: {json.loads((await model.ask(request)).text)['summary']}"


async def with_history(model, case):
    """The first agent's summary is passed on unchanged, so it loses nothing at later handoffs."""
    known = f"Conversation so far:\n{case.transcript}"
    return {
        "transcript": await choose(model, case, known),
        "summary": await choose(model, case, await summarise(model, known)),
    }


async def ceiling(model, case):
    """The adviser's own prompt, with the planted preference."""
    inputs = [Piece("inputs", "", f"input.{name}: {encode(getattr(case, name))}") for name in ("question", "options")]
    text = render([*inputs, Piece("beliefs", "", f"- {encode(case.preference)}")])
    return {"ceiling": await _choice(model, case, f"{CHOOSE}\n\n{DATA_ONLY}", text)}
