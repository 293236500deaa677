"""Reading the calls in a model's reply: to the agent's own tools, and to the engine's."""

from batonpass.errors import InputError, suggest
from batonpass.machine import codec
from batonpass.machine.engine.run import tool_allowance
from batonpass.machine.files import files_in
from batonpass.models import answers, schemas
from batonpass.models.base import Reply, ToolCall
from batonpass.protocol.outcomes import Calls, StoredReply, ToolCallRecord
from batonpass.protocol.plan import HAND_TO, WITHDRAW, Calling, Shape
from batonpass.protocol.values import (
    MAX_NAME,
    Json,
    clip,
    digest,
    printable,
    reveal,
    why_unstorable,
)
from batonpass.runtime.activities import values
from batonpass.runtime.activities.agent.prompt import Prompt
from batonpass.runtime.activities.agent.results import READ_RESULT, ReadResult
from batonpass.runtime.activities.context import StepContext
from batonpass.runtime.activities.values import parse
from batonpass.store import calls as made_calls


async def read_calls(context: StepContext, model: str, prompt: Prompt, reply: Reply) -> Calls:
    job = context.job
    prompting = context.step.prompting
    assert prompting is not None
    answers.require_whole(reply)
    earlier = job.visit.agent.calls
    left = prompting.max_calls - len(earlier) if job.tools or prompting.own_tools else 0
    if len(reply.calls) > left:
        raise InputError(f"it makes {len(reply.calls)} tool call(s), and {left} are left")
    calls = []
    taken = {call.id for call in earlier}
    for asked in reply.calls:
        id = _distinct_id(asked, taken)
        taken.add(id)
        calls.append(await _read_call(context, prompt, asked, id))
    if reply.text or reply.original:
        stored = StoredReply(
            model=model, text=printable(reply.text), original=reply.original, calls=len(reply.calls)
        )
        calls[0].reply = await context.blobs.stash(stored.data(), 0)
    found = Calls(kind="calls", calls=calls)
    if job.waiting and any(call.withdraws for call in calls):
        run = job.run.rounds.key if job.run.rounds else job.run.key
        found.begun = await context.services.database.read(made_calls.begun, run, job.waiting)
    return found


def _distinct_id(asked: ToolCall, taken: set[str]) -> str:
    """The id that the model gave a call, or a new one if that is empty or taken."""
    id = printable(clip(asked.id, 200)) or f"call_{len(taken) + 1}"
    if id in taken:
        return f"call_{digest(id, len(taken))[:24]}"
    return id


async def _read_call(
    context: StepContext, prompt: Prompt, asked: ToolCall, id: str
) -> ToolCallRecord:
    """One call's record. A call that cannot be made gets an error, for the model to mend it."""
    assert context.step.prompting is not None
    tools = {tool.tool_name: tool.calling for tool in context.job.tools if tool.calling}
    own = context.step.prompting.own_tools
    call = ToolCallRecord(id=id, tool=printable(clip(asked.tool, 64)), arguments={})
    try:
        if asked.tool == WITHDRAW and WITHDRAW in own:
            return _withdrawing(asked, call)
        if asked.tool in own:
            return call.model_copy(update={"hands_to": asked.tool.removeprefix(HAND_TO)})
        if asked.tool == READ_RESULT.name and asked.tool not in tools:
            return _reading_on(context, asked, call)
        if asked.tool not in tools:
            raise InputError(f"there is no such tool. {suggest(asked.tool, [*tools, *own])}")
        tool = tools[asked.tool]
        if tool.effect != "none" and prompt.too_large:
            raise InputError(
                "it has an effect, and part of your input is missing. "
                "Answer, and a person will see it."
            )
        arguments = await _arguments(context, prompt, tool, asked)
        call.arguments = await context.blobs.stash(arguments, tool_allowance(context.job.allowance))
        call.digest = digest(asked.tool, arguments)
        call.bound = sorted(tool.bind)
    except InputError as error:
        call.error = f"Not run: {error}"
    return call


async def _arguments(context: StepContext, prompt: Prompt, tool: Calling, asked: ToolCall) -> Json:
    """A call's validated arguments. Whatever the model gave for a bound parameter is replaced."""
    parameters = context.code.unchanged_parameters(tool)
    given = _given(asked, exact=parameters is not None and codec.has_decimals(parameters))
    values.refuse_forged_secrets(given)
    arguments = schemas.with_defaults(given, tool.takes)
    if not isinstance(arguments, dict):
        raise InputError("its arguments must be a JSON object")
    arguments |= {name: reveal(context.read(source)) for name, source in tool.bind.items()}
    shape = Shape(json_schema=tool.parameters)
    valid = await values.run_validation(
        parameters, arguments, lambda: values.validate(parameters, shape, arguments)
    )
    refuse_unshown_files([value for name, value in valid.items() if name not in tool.bind], prompt)
    return valid


def _given(asked: ToolCall, *, exact: bool = False) -> Json:
    given: Json = asked.arguments
    if isinstance(given, str):
        given = answers.read_json(given, exact=exact)
    if problem := why_unstorable(given):
        raise InputError(problem)
    return {} if given is None else given


def refuse_unshown_files(value: Json, prompt: Prompt) -> None:
    """Refuses a value that names a stored file which the model was not shown as a value."""
    for file in files_in(value):
        is_shown = any(
            file.digest in turn.text for turn in prompt.request.turns if turn.role != "assistant"
        )
        if file.base64 is None and not is_shown:
            raise InputError("it refers to a stored file that you were not given")


def _withdrawing(asked: ToolCall, call: ToolCallRecord) -> ToolCallRecord:
    given = _given(asked)
    name = given.get("call") if isinstance(given, dict) else None
    arguments = {"call": clip(str(name), MAX_NAME)} if name else {}
    return call.model_copy(update={"arguments": arguments, "withdraws": True})


def _reading_on(context: StepContext, asked: ToolCall, call: ToolCallRecord) -> ToolCallRecord:
    part = parse(ReadResult, _given(asked))
    earlier = context.job.visit.agent.calls
    if not any(made.number == part.call and not made.continues_result for made in earlier):
        raise InputError(f"there is no result of a call {part.call}")
    return call.model_copy(update={"arguments": part.model_dump(), "continues_result": True})
