"""The activity behind an `Agent`: one request, ending in an output, tool calls or a correction."""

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

_KEPT_OF_A_BAD_ANSWER = 2000  # Characters.
_NOT_TAKEN = "[Its files cannot be shown to you, since your provider did not take them.]"
# Any model takes this many tokens. A smaller prompt that is refused has another fault, such as an
# attachment.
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
    signals = await _signals(context, model, prompt.request, reply)
    await gating.bring_to_gate(context, produced, signals)
    return produced


async def _ask(context: StepContext, model: ModelClient) -> tuple[Prompt, Reply]:
    """Asks the model, and asks again with less for as long as that may mend a refusal."""
    prompt = await prompt_for(context, model, capacity_of(model.name))
    while True:
        try:
            async with streaming(context, held=prompt.too_large) as on_text:
                return prompt, await model.ask(replace(prompt.request, on_text=on_text))
        except CallError as error:
            smaller = await _after_refusal(context, model, prompt, error)
            if smaller is None:
                raise
            prompt = smaller


async def _after_refusal(
    context: StepContext, model: ModelClient, prompt: Prompt, error: CallError
) -> Prompt | None:
    """The prompt to try in place of one that failed, or None if no other would fare better."""
    assert context.step.prompting is not None
    if error.cause not in ("bad_request", "request_too_large"):
        return None
    if without_files := _without_returned_files(prompt):
        return without_files
    if error.cause == "request_too_large":
        # Only an agent with no `prompt_tokens` to go by has its prompt halved until it is taken.
        if context.step.prompting.whole_inputs:
            return await _halved(context, model, prompt)
    elif context.step.history and _has_new_attachments(prompt.request):
        raise CodeError(
            "unreadable_file", f"The provider did not take a message with a file. {error}"
        ) from None
    return None


def _without_returned_files(prompt: Prompt) -> Prompt | None:
    """The prompt without the attachments of tools' results, or None if it has none.

    A model that cannot see a tool's picture can still go on.
    """
    turns = []
    for turn in prompt.request.turns:
        if turn.calls and turn.attachments:
            turn = replace(turn, text=f"{turn.text}\n{_NOT_TAKEN}", attachments=())
        turns.append(turn)
    if tuple(turns) == prompt.request.turns:
        return None
    return replace(prompt, request=replace(prompt.request, turns=tuple(turns)))


def _has_new_attachments(request: Request) -> bool:
    """Whether a message that no reply has followed yet has an attachment."""
    unanswered = takewhile(lambda turn: turn.role == "user", reversed(request.turns))
    return any(turn.attachments for turn in unanswered)


async def _halved(context: StepContext, model: ModelClient, prompt: Prompt) -> Prompt | None:
    """A smaller prompt, or None if too little of this one can be cut.

    History, results and passages are halved first, and the input only if that is not enough.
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
    """The gate's signals from the model: its answer's likelihood, and how far samples agree."""
    signals = {}
    if reply.likelihood is not None:
        signals["tokens"] = reply.likelihood
    review = context.step.review
    if review is None or review.samples == 1:
        return signals
    read = answers.read_object if request.schema else answers.read_text
    agreed = 0.0
    for _ in range(review.samples - 1):
        with suppress(InputError):  # An answer that is not even JSON agrees with nothing.
            agreed += agreement(read(reply), read(await model.ask(request)), review.matters)
    return signals | {"agreement": agreed / (review.samples - 1)}


async def _read_output(context: StepContext, model: str, prompt: Prompt, reply: Reply) -> Produced:
    prompting = context.step.prompting
    shape = context.step.output
    assert prompting
    assert shape
    schema = context.code.schema(shape)
    kind = context.code.find(shape.name)
    exact = bool(kind) and codec.has_decimals(kind)
    answer: Json
    if prompting.plain:
        answer = answers.read_text(reply)
        confidence = None
    else:
        answer, confidence = answers.read_answer(reply, schema, exact=exact)
    values.refuse_forged_secrets(answer)
    cited = []
    if prompting.cites:
        cited = citations.resolved(answer.get(prompting.cites) or [], prompt.labels)
        answer[prompting.cites] = cited
    output = await outputs.validate(context, answer)
    refuse_unshown_files(output, prompt)
    produced = await outputs.produce(context, output)
    guards.apply(produced, *map(guards.AskAgain, citations.violations(cited, prompt.labels)))
    if prompt.too_large:
        reason = f"The model could not take all of its input: {'; '.join(prompt.briefing.cut)}."
        guards.apply(produced, guards.Hold(reason, needs_person=True))
    if prompting.grounded:
        produced.unjudged = True
    produced.confidence = confidence
    produced.model = model
    produced.briefing = prompt.briefing
    produced.sensitive = prompt.sensitive
    version = version_of(prompting, context.code)
    produced.fingerprint = digest(version, model, prompting.settings, schema)
    return produced
