"""The activity behind an `Agent`: one request, which ends in an output, tool calls or a correction."""

from contextlib import suppress
from dataclasses import replace
from itertools import takewhile

from batonpass.errors import InputError
from batonpass.gate.comparing import agreement
from batonpass.machine import codec
from batonpass.memory.search import citations
from batonpass.models import answers
from batonpass.models.base import CallError, Reply, Request
from batonpass.protocol.outcomes import Invalid, Outcome, Produced
from batonpass.protocol.values import Json, clip, digest, printable
from batonpass.runtime.activities import gating, guards, outputs, values
from batonpass.runtime.activities.agent.ask import ModelClient
from batonpass.runtime.activities.agent.budget import capacity_of
from batonpass.runtime.activities.agent.instructions import version_of
from batonpass.runtime.activities.agent.prompt import Prompt, prompt_for
from batonpass.runtime.activities.agent.stream import streaming
from batonpass.runtime.activities.agent.tool_calls import read_calls, refuse_unshown_files
from batonpass.runtime.activities.code import CodeError
from batonpass.runtime.activities.context import StepContext

_KEPT_OF_A_BAD_ANSWER = 2000
_NOT_TAKEN = "[Its files cannot be shown to you, since your provider did not take them.]"
# Tokens. A smaller prompt that is refused has another fault, such as an attachment.
_ANY_MODEL_TAKES = 2000


async def turn(context: StepContext, model: ModelClient) -> Outcome:
    prompt, reply = await _ask(context, model)
    try:
        if reply.calls:
            return await read_calls(context, model.name, prompt, reply)
        produced = await _read_output(context, model.name, prompt, reply)
    except InputError as error:
        kept = printable(clip(reply.text, _KEPT_OF_A_BAD_ANSWER))
        return Invalid(kind="invalid", answer=await context.stash(kept), reason=str(error))
    await gating.bring_to_gate(
        context, produced, await _signals(context, model, prompt.request, reply)
    )
    return produced


async def _ask(context: StepContext, model: ModelClient) -> tuple[Prompt, Reply]:
    """With no `prompt_tokens` to go by, a prompt that the provider refuses for its size is halved
    until it is taken.
    """
    assert context.step.prompting is not None
    may_shrink = context.step.prompting.whole_inputs
    prompt = await prompt_for(context, model, capacity_of(model.name))
    while True:
        try:
            async with streaming(context, held=prompt.too_large) as on_text:
                return prompt, await model.ask(replace(prompt.request, on_text=on_text))
        except CallError as error:
            if error.cause in ("bad_request", "request_too_large") and (
                plain := _without_returned_files(prompt)
            ):
                prompt = plain
                continue
            if (
                error.cause == "bad_request"
                and context.step.history
                and _has_new_attachments(prompt.request)
            ):
                raise CodeError(
                    "unreadable_file", f"The provider did not take a message with a file. {error}"
                ) from None
            smaller = None
            if error.cause == "request_too_large" and may_shrink:
                smaller = await _halved(context, model, prompt)
            if smaller is None:
                raise
            prompt = smaller


def _without_returned_files(prompt: Prompt) -> Prompt | None:
    """A model that cannot see a tool's picture can still go on.

    None if there is none to leave out.
    """
    turns = tuple(
        replace(turn, text=f"{turn.text}\n{_NOT_TAKEN}", attachments=())
        if turn.calls and turn.attachments
        else turn
        for turn in prompt.request.turns
    )
    return (
        None
        if turns == prompt.request.turns
        else replace(prompt, request=replace(prompt.request, turns=turns))
    )


def _has_new_attachments(request: Request) -> bool:
    """Among the messages that no reply has followed yet."""
    return any(
        turn.attachments
        for turn in takewhile(lambda turn: turn.role == "user", reversed(request.turns))
    )


async def _halved(context: StepContext, model: ModelClient, prompt: Prompt) -> Prompt | None:
    """History, results and passages are halved before the input is.

    None if too little of it can be cut.
    """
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


async def _signals(
    context: StepContext, model: ModelClient, request: Request, reply: Reply
) -> dict[str, float]:
    """What the model's behaviour, beyond its word, says of its answer."""
    review, signals = (
        context.step.review,
        {} if reply.likelihood is None else {"tokens": reply.likelihood},
    )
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
        (answers.read_text(reply), None)
        if prompting.plain
        else answers.read_answer(reply, schema, exact=exact)
    )
    values.refuse_forged_secrets(answer)
    cited = []
    if prompting.cites:
        answer[prompting.cites] = cited = citations.resolved(
            answer.get(prompting.cites) or [], prompt.labels
        )
    output = await outputs.validate(context, answer)
    refuse_unshown_files(output, prompt)
    produced = await outputs.produce(context, output)
    guards.apply(produced, *map(guards.AskAgain, citations.violations(cited, prompt.labels)))
    if prompt.too_large:
        reason = f"The model could not take all of its input: {'; '.join(prompt.briefing.cut)}."
        guards.apply(produced, guards.Hold(reason, needs_person=True))
    if prompting.grounded:
        produced.unjudged = True
    produced.confidence, produced.model = confidence, model
    produced.briefing, produced.sensitive = prompt.briefing, prompt.sensitive
    produced.fingerprint = digest(
        version_of(prompting, context.code), model, prompting.settings, schema
    )
    return produced
