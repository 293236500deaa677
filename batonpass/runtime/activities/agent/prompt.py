"""The one place where an agent's prompt is put together.

`gathering` collects and masks the pieces, and `budget` cuts them to fit. Here they become the
turns of a request.
"""

from dataclasses import dataclass, replace

from batonpass.machine.dates import day_of
from batonpass.memory.history import Transcript
from batonpass.memory.search import citations
from batonpass.memory.working import Piece, cost_of, render, tokens
from batonpass.models.base import Attachment, Request, Turn
from batonpass.models.turns import GO_ON, in_alternation, with_distinct_ids
from batonpass.protocol.outcomes import Briefing
from batonpass.protocol.values import clip, encode
from batonpass.runtime.activities.agent.ask import ModelClient
from batonpass.runtime.activities.agent.budget import FittedPrompt, fit_to_budget, message_tokens
from batonpass.runtime.activities.agent.gathering import REJECTED_ANSWER, CallingTurn, Gathering
from batonpass.runtime.activities.agent.instructions import (
    bare_request,
    fixed_text,
    instructions_of,
)
from batonpass.runtime.activities.agent.results import READ_RESULT
from batonpass.runtime.activities.context import StepContext
from batonpass.runtime.activities.isolation import text_work

_INTERNAL = (
    "Notes and the words of reviewers are internal. Act on them, and never repeat them to the user."
)


@dataclass(frozen=True)
class Prompt:
    request: Request
    briefing: Briefing
    labels: dict[str, str]  # Of the passages that the agent may cite, by id.
    sensitive: list[str]  # The sensitive keys of the beliefs in the prompt.
    # Part of what the agent sees was cut to fit the model, though its author wanted it whole.
    too_large: bool
    core: int  # The tokens of the inputs, the latest message and all that is never cut.

    @property
    def tokens(self) -> int:
        return sum(self.briefing.tokens.values())


async def prompt_for(context: StepContext, model: ModelClient, capacity: int | None) -> Prompt:
    """The agent's next prompt. `capacity` is the most tokens that the model is known to take."""
    prompting = context.step.prompting
    assert prompting is not None
    mask = (await context.profile()).mask(prompting.grant.reads)
    attach = context.memory.settings.attach_files and not model.small
    gathering = Gathering(context, prompting, mask, model.name, attach)
    await gathering.add_inputs()
    await gathering.add_beliefs()
    await gathering.add_recalled()
    await gathering.add_examples()
    await gathering.add_notes()
    tool_calls = await gathering.add_tool_calls()
    correction = await gathering.add_correction()
    offered = citations.offered(gathering.labels)
    transcript = await gathering.open_transcript()
    request = await _request_without_turns(gathering, transcript)
    fixed = fixed_text(request)
    gathering.add_text("instructions", "", fixed + encode(offered))  # Only for the budget.

    fitted = await _fit(gathering, transcript, capacity, tokens(fixed))
    briefing = fitted.briefing
    briefing.left_out = gathering.left_out | briefing.left_out

    turns = _opening_turns(fitted.conversation, fitted.pieces, tuple(gathering.attachments))
    turns += _tool_turns(gathering, tool_calls, fitted.pieces)
    turns = in_alternation([*with_distinct_ids(turns), *correction])
    request = _with_usable_tools(replace(request, turns=tuple(turns)), gathering, fitted.pieces)

    sources = _kept_sources(gathering, fitted.pieces)
    if sources:
        briefing.given["knowledge"] = [clip(id, 300) for id in sources[:50]]
    labels = {id: label for id, label in gathering.labels.items() if id in sources}
    if prompting.cites and request.schema:
        # A small model has no cache to lose, and would choose any label that it is offered.
        if model.small or not labels:
            offered = list(labels.values())
        schema = citations.constrain(request.schema, prompting.cites, offered)
        request = replace(request, schema=schema)

    kept = [piece for piece in fitted.pieces if piece]
    sensitive = await _log_reads(context, kept)
    core = cost_of(piece for piece in kept if piece.fixed or piece.declared)
    core += message_tokens(transcript)
    too_large = prompting.whole_inputs and bool(briefing.cut)
    return Prompt(request, briefing, labels, sensitive, too_large, core)


async def _request_without_turns(gathering: Gathering, transcript: Transcript | None) -> Request:
    context = gathering.context
    job = context.job
    instructions = gathering.mask.text(await instructions_of(context) or "")
    request = bare_request(job.step, job.tools, context.plan, context.code, instructions)
    system = [request.system]
    if transcript and any(step.gates for step in context.plan.steps.values()):
        system.append(_INTERNAL)
    if job.now is not None:
        day = transcript.first_day if transcript else day_of(job.now, gathering.zone)
        system.append(f"Date: {day} ({gathering.zone.key}).")
    return replace(request, system=" ".join(system))


async def _fit(
    gathering: Gathering, transcript: Transcript | None, capacity: int | None, fixed_tokens: int
) -> FittedPrompt:
    """Runs `fit_to_budget`, in a thread if there is much text."""
    pieces = gathering.pieces
    characters = sum(len(piece.text) for piece in pieces)
    if transcript:
        characters += (await gathering.context.past()).characters
    return await text_work(
        characters, fit_to_budget, pieces, transcript, gathering.prompting, capacity, fixed_tokens
    )


def _opening_turns(
    conversation: list[Turn], pieces: list[Piece | None], attachments: tuple[Attachment, ...]
) -> list[Turn]:
    """The turns before this visit's tool calls: the conversation, with the pieces set into it.

    The run's input comes first. What may change between messages comes just before the latest
    message, so that the provider's cache still holds for the turns before that.
    """
    if not conversation:
        return [Turn("user", render(pieces) or "Begin.", attachments=attachments)]
    kept = [piece for piece in pieces if piece]
    notes = [piece for piece in kept if piece.kind == "notes" or piece.name == REJECTED_ANSWER]
    constant = [piece for piece in kept if piece.constant]
    changing = render([piece for piece in kept if piece not in notes and not piece.constant])
    turns = list(conversation)
    if changing or attachments:
        turn = Turn("user", changing or "Attached.", attachments=attachments, passing=True)
        if turns[-1].role == "user":
            turns.insert(-1, turn)
        else:
            turns.append(turn)
    if notes or turns[-1].role != "user":
        turns.append(Turn("user", render(notes) or GO_ON))
    if constant:
        turns.insert(0, Turn("user", render(constant)))
    if turns[0].role != "user":
        turns.insert(0, Turn("user", "Begin."))
    return turns


def _tool_turns(
    gathering: Gathering, tool_calls: list[CallingTurn], pieces: list[Piece | None]
) -> list[Turn]:
    """Each turn of tool calls, followed by what the budget left of each result."""
    turns = []
    for turn, results in tool_calls:
        turns.append(turn)
        for index, call in zip(results, turn.calls, strict=True):
            if piece := pieces[index]:
                attachments = gathering.result_attachments.get(index, ())
                turns.append(Turn("tool", piece.text, (call,), attachments))
            else:
                turns.append(Turn("tool", "...", (call,)))
    return turns


def _with_usable_tools(
    request: Request, gathering: Gathering, pieces: list[Piece | None]
) -> Request:
    """Adds `read_result` if a result was cut, and takes every tool away after `max_calls`."""
    was_cut = any(
        whole.if_cut and kept != whole for whole, kept in zip(gathering.pieces, pieces, strict=True)
    )
    if was_cut and all(tool.name != READ_RESULT.name for tool in request.tools):
        request = replace(request, tools=(*request.tools, READ_RESULT))
    if len(gathering.context.job.visit.agent.calls) >= gathering.prompting.max_calls:
        request = replace(request, tools=(), spent_tools=request.tools)
    return request


def _kept_sources(gathering: Gathering, pieces: list[Piece | None]) -> list[str]:
    """The ids of the passages in the pieces that were kept, each once."""
    found = []
    for piece, ids in zip(pieces, gathering.sources, strict=True):
        if piece:
            found += ids
    return list(dict.fromkeys(found))


async def _log_reads(context: StepContext, kept: list[Piece]) -> list[str]:
    """Logs that the agent is given these pieces' beliefs, and returns the sensitive keys."""
    keys = [piece.name for piece in kept if piece.kind in ("beliefs", "wishes", "requirements")]
    profile = await context.profile()
    return await context.memory.profiles.log_reads(
        profile, keys, context.agent, context.job.run.key
    )
