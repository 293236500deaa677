"""The activity behind an `Agent`: one request, which ends in an output, tool calls or a correction."""

from contextlib import suppress
from dataclasses import replace

from batonpass.errors import InputError, suggest
from batonpass.gate.comparing import agreement
from batonpass.machine import codec
from batonpass.memory.search import citations
from batonpass.models import answers, schemas
from batonpass.models.base import CallError, Reply, Request, ToolCall
from batonpass.protocol.outcomes import Calls, Invalid, Outcome, Produced, StoredReply, ToolCallRecord
from batonpass.protocol.plan import Shape
from batonpass.protocol.values import Json, clip, digest, printable, unfit
from batonpass.runtime.activities import gating, guards, outputs, values
from batonpass.runtime.activities.agent.ask import ModelClient
from batonpass.runtime.activities.agent.budget import capacity_of
from batonpass.runtime.activities.agent.prompt import Prompt, prompt_for
from batonpass.runtime.activities.agent.results import READ_RESULT, ReadResult
from batonpass.runtime.activities.agent.stream import streaming
from batonpass.runtime.activities.code import CodeError
from batonpass.runtime.activities.context import StepContext
from batonpass.runtime.activities.values import parse

_KEPT_OF_A_BAD_ANSWER = 2000
_ANY_MODEL_TAKES = 2000  # Tokens. A smaller prompt that is refused has another fault, such as an attachment.


async def turn(context: StepContext, model: ModelClient) -> Outcome:
    prompt, reply = await _ask(context, model)
    try:
        if reply.calls:
            return await _read_calls(context, model.name, prompt, reply)
        produced = await _read_output(context, model.name, prompt, reply)
    except InputError as error:
        kept = printable(clip(reply.text, _KEPT_OF_A_BAD_ANSWER))
        return Invalid(kind="invalid", answer=await context.stash(kept), reason=str(error))
    await gating.bring_to_gate(context, produced, await _signals(context, model, prompt.request, reply))
    return produced


async def _ask(context: StepContext, model: ModelClient) -> tuple[Prompt, Reply]:
    """With no `prompt_tokens` to go by, a prompt that the provider refuses for its size is halved until it is taken."""
    assert context.step.prompting is not None
    may_shrink = context.step.prompting.whole_inputs
    prompt = await prompt_for(context, model, capacity_of(model.name))
    while True:
        try:
            async with streaming(context, held=prompt.too_large) as on_text:
                return prompt, await model.ask(replace(prompt.request, on_text=on_text))
        except CallError as error:
            smaller = None
            if error.cause == "request_too_large" and may_shrink:
                smaller = await _halved(context, model, prompt)
            if smaller is None:
                raise
            prompt = smaller


async def _halved(context: StepContext, model: ModelClient, prompt: Prompt) -> Prompt | None:
    """History, results and passages are halved before the input is. None if too little of it can be cut."""
    if prompt.tokens <= _ANY_MODEL_TAKES:
        return None
    for cuttable in (prompt.tokens - prompt.core, prompt.tokens):
        if cuttable < _ANY_MODEL_TAKES:
            continue
        with suppress(CodeError):
            smaller = await prompt_for(context, model, prompt.tokens - cuttable // 2)
            if smaller.tokens < prompt.tokens - cuttable // 10:
                return smaller
    return None


async def _signals(context: StepContext, model: ModelClient, request: Request, reply: Reply) -> dict[str, float]:
    """What the model's behaviour, beyond its word, says of its answer."""
    review, signals = context.step.review, {} if reply.likelihood is None else {"tokens": reply.likelihood}
    if review is None or review.samples == 1:
        return signals
    agreed, read = 0.0, answers.read_object if request.schema else answers.read_text
    for _ in range(review.samples - 1):
        with suppress(InputError):  # An answer that is not even JSON agrees with nothing.
            agreed += agreement(read(reply), read(await model.ask(request)), review.matters)
    return signals | {"agreement": agreed / (review.samples - 1)}


async def _read_output(context: StepContext, model: str, prompt: Prompt, reply: Reply) -> Produced:
    prompting, shape = context.step.prompting, context.step.output
    assert prompting
    assert shape
    schema, kind = context.code.schema(shape), context.code.find(shape.name)
    exact = bool(kind) and codec.has_decimals(kind)
    answer: Json
    answer, confidence = (
        (answers.read_text(reply), None) if prompting.plain else answers.read_answer(reply, schema, exact=exact)
    )
    values.refuse_marked_secrets(answer)
    cited = []
    if prompting.cites:
        answer[prompting.cites] = cited = citations.resolved(answer.get(prompting.cites) or [], prompt.labels)
    produced = await outputs.produce(context, await outputs.validate(context, answer))
    guards.apply(produced, *map(guards.AskAgain, citations.violations(cited, prompt.labels)))
    if prompt.too_large:
        reason = f"The model could not take all of its input: {'; '.join(prompt.briefing.cut)}."
        guards.apply(produced, guards.Hold(reason, needs_person=True))
    produced.confidence, produced.model = confidence, model
    produced.briefing, produced.sensitive = prompt.briefing, prompt.sensitive
    produced.fingerprint = digest(prompting.instructions, model, prompting.settings, schema)
    return produced


async def _read_calls(context: StepContext, model: str, prompt: Prompt, reply: Reply) -> Calls:
    assert context.step.prompting is not None
    answers.require_whole(reply)
    earlier = context.job.visit.agent.exchanges
    left = context.step.prompting.max_calls - len(earlier) if context.job.tools else 0
    if len(reply.calls) > left:
        raise InputError(f"it makes {len(reply.calls)} tool call(s), and {left} are left")
    calls, taken = [], {call.id for call in earlier}
    for asked in reply.calls:
        id = printable(clip(asked.id, 200)) or f"call_{len(taken) + 1}"
        if id in taken:
            id = f"call_{digest(id, len(taken))[:24]}"
        taken.add(id)
        calls.append(await _read_call(context, asked, id, may_act=not prompt.too_large))
    if reply.text or reply.original:
        stored = StoredReply(model=model, text=printable(reply.text), original=reply.original, calls=len(reply.calls))
        calls[0].reply = await context.blobs.stash(stored.data(), 0)
    return Calls(kind="calls", calls=calls)


async def _read_call(context: StepContext, asked: ToolCall, id: str, *, may_act: bool) -> ToolCallRecord:
    """A call that cannot be made is answered with the reason, so that the model can mend it."""
    tools = {tool.tool_name: tool.calling for tool in context.job.tools if tool.calling}
    call = ToolCallRecord(id=id, tool=printable(clip(asked.tool, 64)), arguments={})
    try:
        if asked.tool == READ_RESULT.name and asked.tool not in tools:
            return _reading_on(context, asked, call)
        if asked.tool not in tools:
            raise InputError(f"there is no such tool. {suggest(asked.tool, tools)}")
        if tools[asked.tool].effect != "none" and not may_act:
            raise InputError("it has an effect, and part of your input is missing. Answer, and a person will see it.")
        parameters = context.code.unchanged_parameters(tools[asked.tool])
        exact = parameters is not None and codec.has_decimals(parameters)
        arguments = (
            answers.read_json(asked.arguments, exact=exact) if isinstance(asked.arguments, str) else asked.arguments
        )
        if problem := unfit(arguments):
            raise InputError(problem)
        values.refuse_marked_secrets(arguments)
        arguments = schemas.with_defaults({} if arguments is None else arguments, tools[asked.tool].parameters)
        shape = Shape(json_schema=tools[asked.tool].parameters)
        arguments = await values.checking(parameters, arguments, lambda: values.validate(parameters, shape, arguments))
        call.arguments = await context.blobs.stash(arguments, context.job.allowance // 8)
        call.digest = digest(asked.tool, arguments)
    except InputError as error:
        call.error = f"Not run: {error}"
    return call


def _reading_on(context: StepContext, asked: ToolCall, call: ToolCallRecord) -> ToolCallRecord:
    place = parse(
        ReadResult, answers.read_json(asked.arguments) if isinstance(asked.arguments, str) else asked.arguments
    )
    if not any(earlier.number == place.call and not earlier.answered for earlier in context.job.visit.agent.exchanges):
        raise InputError(f"there is no result of a call {place.call}")
    return call.model_copy(update={"arguments": place.model_dump(), "answered": True})
