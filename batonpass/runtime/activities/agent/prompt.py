"""The one place where an agent's prompt is put together, and so where what it may not read is
masked.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from zoneinfo import ZoneInfo

from batonpass.errors import InputError
from batonpass.machine.dates import day_of, zone_of
from batonpass.machine.files import File, files_in
from batonpass.memory import history
from batonpass.memory.beliefs.masking import Mask
from batonpass.memory.search import citations
from batonpass.memory.search.queries import MAX_QUERY
from batonpass.memory.working import (
    Kind,
    Piece,
    belief_piece,
    cost_of,
    fit,
    least_budget,
    render,
    share_for_history,
    tokens,
)
from batonpass.models.base import Attachment, Request, Turn
from batonpass.models.turns import GO_ON, in_alternation, with_distinct_ids
from batonpass.protocol.keys import OTHER
from batonpass.protocol.outcomes import Briefing, ToolCallRecord
from batonpass.protocol.plan import INPUT, Prompting
from batonpass.protocol.values import Json, clip, encode, gist, text_of
from batonpass.runtime.activities.agent.ask import ModelClient
from batonpass.runtime.activities.agent.attachments import (
    check_opening,
    is_from_a_server,
    open_earlier,
    open_file,
    open_result,
)
from batonpass.runtime.activities.agent.budget import allot, within
from batonpass.runtime.activities.agent.instructions import (
    bare_request,
    fixed_text,
    instructions_of,
)
from batonpass.runtime.activities.agent.results import READ_RESULT, ReadResult, result_piece
from batonpass.runtime.activities.code import CodeError
from batonpass.runtime.activities.context import StepContext
from batonpass.runtime.activities.isolation import text_work

_CORRECTION_TOKENS = 4000
_EARLIER_FILES = 10
_INTERNAL = (
    "Notes and the words of reviewers are internal. Act on them, and never repeat them to the user."
)
_REJECTED = "the rejected answer"


@dataclass(frozen=True)
class Prompt:
    request: Request
    briefing: Briefing
    labels: dict[str, str]  # Of what it may cite, by id.
    sensitive: list[str]
    # For the model, so that part of what the agent sees is missing against its author's wish.
    too_large: bool
    core: int  # The tokens of its inputs, its message and all that is never cut.

    @property
    def tokens(self) -> int:
        return sum(self.briefing.tokens.values())


@dataclass
class _Gathering:
    """Every piece that the prompt would have with no budget.

    `add` takes what came from outside, and masks it.
    """

    context: StepContext
    prompting: Prompting
    mask: Mask
    pieces: list[Piece] = field(default_factory=list)
    sources: list[list[str]] = field(default_factory=list)  # For each piece.
    attachments: list[Attachment] = field(default_factory=list)
    opened: list[File] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    # By the place of a result.
    returned: dict[int, tuple[Attachment, ...]] = field(default_factory=dict)

    async def masked(self, name: str, value: Json, write: Callable[[Json], str] = encode) -> str:
        value = citations.labelled(value, self.labels) if self.prompting.cites else value
        text = write(value)
        if (
            self.mask
            and (masked := write(await text_work(len(text), self.mask.value, value))) != text
        ):
            self.left_out[name] = "a sensitive value in it was masked"
            return masked
        return text

    async def add(
        self, kind: Kind, name: str, label: str, value: Json, *, declared: bool = False
    ) -> None:
        self.pieces.append(
            Piece(kind, name, label + await self.masked(name or kind, value), declared=declared)
        )
        self.sources.append(citations.ids_in(value))

    def own(self, kind: Kind, name: str, text: str) -> None:
        self.pieces.append(Piece(kind, name, text))
        self.sources.append([])

    async def inputs(self, *, attach: bool) -> None:
        context = self.context
        for source in context.step.sees:
            if (value := self.context.shown(source)) in (None, [], "", {}):
                continue
            stand_in = (
                " (a stand-in: that step failed)"
                if not source.every and context.job.inputs[source.root].stand_in
                else ""
            )
            await self.add(
                "inputs", source.path, f"{source.path}{stand_in}: ", value, declared=True
            )
            if source.root == INPUT:
                self.pieces[-1] = replace(self.pieces[-1], constant=True)
            self.attachments += (await self.files(files_in(value), attach=attach)).values()

    async def files(self, files: list[File], *, attach: bool) -> dict[str, Attachment]:
        """Adds the text of each. Returns those that go whole, by digest."""
        whole = {}
        for file in files:
            if file in self.opened:
                continue
            self.opened.append(file)
            # A mask cannot reach into a PDF, so where one is needed the PDF goes as text.
            opened = await open_file(
                self.context, file, images=attach, pdfs=attach and not self.mask
            )
            if isinstance(opened, Attachment):
                whole[file.digest] = opened
            else:
                label = f"The file {encode(self.mask.text(file.name))}: "
                await self.add("inputs", file.name, label, opened, declared=True)
        return whole

    async def beliefs(self) -> None:
        context = self.context
        profile = await context.profile()
        readable = context.beliefs(profile)
        beliefs = await context.memory.profiles.with_few_remarks(
            profile, readable, context.task_text
        )
        if unquoted := len(readable) - len(beliefs):
            self.left_out["remarks"] = f"{unquoted:,} more were less relevant"
        if (
            sum(tokens(encode(belief.value)) for belief in beliefs)
            > self.prompting.prompt_tokens // 10
        ):
            beliefs = await context.memory.profiles.by_relevance(
                profile, beliefs, await context.task_text()
            )

        def add_all() -> None:
            for piece in (belief_piece(belief, profile.schema) for belief in beliefs):
                self.own(piece.kind, piece.name, self.mask.text(piece.text))

        await text_work(100 * len(beliefs), add_all)
        withheld = {belief.key for belief in profile.beliefs(where=context.where)} - {
            belief.key for belief in beliefs
        }
        self.left_out |= dict.fromkeys(sorted(withheld)[:20], "not in the agent's `reads`")

    async def recalled(self) -> None:
        run, prompting = self.context.job.run, self.prompting
        memory, user = self.context.memory.for_prompts_of(run.key), run.user
        if prompting.episodes:
            for summary in (await memory.look_back(user, limit=prompting.episodes)).lines:
                await self.add("episodes", "", "- ", summary)
        if query := self.mask.text(
            text_of([self.context.shown(source) for source in prompting.query])[: 2 * MAX_QUERY]
        ):
            memory = await memory.as_agent(
                self.context.agent,
                reads=[key for key in prompting.grant.reads if key not in ("*", OTHER)],
            )
            hits = await memory.search(user, query, limit=prompting.passages)
            self.left_out |= {"search": f"degraded: {hits.degraded}"} if hits.degraded else {}
            for hit in hits:
                await self.add("knowledge", hit.id, "- ", {"id": hit.id, "text": hit.text})

    async def examples(self) -> None:
        context, review, run = self.context, self.context.step.review, self.context.job.run
        if not (review and review.examples):
            return
        withdrawn = (await context.profile()).withdrawn
        for row in await context.services.decided_cases.corrections(
            run.user, context.agent, await context.case_text(), review.examples, run=run.key
        ):
            example = {
                "given": gist(row.text, 400),
                "wrong": row.output,
                "right": row.answer,
                "note": row.note,
            }
            if withdrawn.value(example) == example:
                await self.add(
                    "examples",
                    f"case {row.id[:8]}",
                    "- ",
                    {name: part for name, part in example.items() if part},
                )

    async def notes(self) -> None:
        visit = self.context.job.visit
        if visit.rejected is not None:
            rejected = await self.context.blobs.load(visit.rejected)
            await self.add(
                "inputs", _REJECTED, "Your last answer, which a person rejected: ", rejected
            )
        for note in visit.notes:
            await self.add("notes", "", "Note to act on: ", note)

    async def exchanges(self, model: str, *, attach: bool) -> list[tuple[Turn, list[int]]]:
        """Each turn of tool calls so far, with the places of its results among the pieces."""
        found, visit, load = [], self.context.job.visit, self.context.blobs.load
        for turn, together in groupby(visit.agent.exchanges, key=lambda record: record.turn):
            records = list(together)
            kind: Kind = "results" if turn == visit.agent.turns else "old_results"
            loaded = [
                r.model_copy(
                    update={"arguments": await load(r.arguments), "reply": await load(r.reply)}
                )
                for r in records
            ]
            said = history.calling(loaded, model, self.mask)
            self.own(
                "instructions", "", said.text + encode([call.arguments for call in said.calls])
            )
            found.append(
                (said, [await self.result(kind, record, attach=attach) for record in records])
            )
        return found

    async def result(self, kind: Kind, record: ToolCallRecord, *, attach: bool) -> int:
        load, place, reads_on = (
            self.context.blobs.load,
            ReadResult(call=record.number, start=0),
            record.answered,
        )
        if reads_on:
            place = ReadResult(**record.arguments)
            record = self.context.job.visit.agent.exchanges[place.call - 1]
        value = record.error or await load(record.result)
        if is_from_a_server(self.context, record.tool) and files_in(value):
            value, whole = await open_result(
                self.context, value, images=attach, pdfs=attach and not self.mask
            )
            self.returned[len(self.pieces)] = () if reads_on else whole
        text = await self.masked(f"{record.tool} #{record.number}", value, history.result_text)
        if record.notice:
            text = f"[{record.notice}]\n{text}"
        self.pieces.append(result_piece(kind, record.tool, text, place))
        self.sources.append(citations.ids_in(value))
        return len(self.pieces) - 1

    async def transcript(self, model: str, *, attach: bool) -> history.Transcript | None:
        if (dialogue := self.prompting.history) is None:
            return None
        job, past = self.context.job, await self.context.past()
        if past.lost:
            self.own(
                "notes",
                "",
                "The earlier part of this conversation is lost. Ask again for what you need of it.",
            )
            self.left_out["history"] = "its earlier turns are lost"
        agent, visit = job.step.name, (job.run.key, job.visit.id)
        summary, steps = past.summaries[agent], self.context.plan.steps
        transcript = history.Transcript(
            past.entries, dialogue, agent, visit, model, self.mask, summary, steps
        )
        if job.now is not None:
            transcript = replace(transcript, day=partial(day_of, zone=self.zone), now=job.now)
        latest = await self.files(transcript.latest_files, attach=attach)
        if transcript.is_opening:
            await check_opening(transcript.latest_files, latest)
        transcript.opened.update(latest)
        earlier = [
            file
            for file in transcript.earlier_files(past.with_files, _EARLIER_FILES)
            if file not in self.opened
        ]
        transcript.opened.update(
            await open_earlier(self.context, earlier, images=attach, pdfs=attach and not self.mask)
        )
        return transcript

    @property
    def zone(self) -> ZoneInfo:
        return zone_of(self.context.plan, self.context.values.get(INPUT))

    def closing_lines(self, transcript: history.Transcript | None) -> list[str]:
        """Of the system prompt."""
        lines, now = [], self.context.job.now
        if transcript and any(step.gates for step in self.context.plan.steps.values()):
            lines.append(_INTERNAL)
        if now is not None:
            day = transcript.first_day if transcript else day_of(now, self.zone)
            lines.append(f"Date: {day} ({self.zone.key}).")
        return lines

    async def correction(self) -> list[Turn]:
        if (correction := self.context.job.visit.attempt.correction) is None:
            return []
        answer = self.mask.value(await self.context.blobs.load(correction.answer))
        said = answer if isinstance(answer, str) else encode(answer)
        said = said[: min(_CORRECTION_TOKENS, self.prompting.prompt_tokens // 4)]
        reason = f"That answer cannot be used: {self.mask.text(correction.reason).rstrip('.')}. Answer again."
        self.own("instructions", "", said + reason)
        return [Turn("assistant", said if said.strip() else "..."), Turn("user", reason)]


def _message_tokens(transcript: history.Transcript | None) -> int:
    return sum(map(history.cost, transcript.message)) if transcript else 0


def _fitted(
    pieces: list[Piece],
    transcript: history.Transcript | None,
    prompting: Prompting,
    capacity: int | None,
    standing: int,
) -> tuple[list[Piece | None], list[Turn], Briefing]:
    """What is kept of each piece, and of the conversation.

    `standing` is the tokens that every request has.
    """
    message = _message_tokens(transcript)
    pieces, budget = allot(pieces, message, prompting, capacity)
    window = history.Window([], 0, None)
    if transcript:
        usual = within(prompting.prompt_tokens, capacity) - standing
        window = transcript.window(max(share_for_history(pieces, budget), 0), max(usual, 0))
    try:
        # The least that is kept of a conversation may be more than its share, and must not push out
        # the instructions.
        kept, briefing = fit(pieces, max(budget - window.tokens, min(least_budget(pieces), budget)))
    except InputError as error:
        raise CodeError("prompt_too_large", str(error)) from None
    if window.left_out:
        briefing.left_out["history"] = window.left_out
    if window.turns:
        briefing.tokens["history"] = window.tokens + message
    return kept, window.turns, briefing


def _opening(
    turns: list[Turn], pieces: list[Piece | None], attachments: tuple[Attachment, ...]
) -> list[Turn]:
    """The run's input comes first.

    What may change between messages comes just before the latest, to spare caches.
    """
    if not turns:
        return [Turn("user", render(pieces) or "Begin.", attachments=attachments)]
    given = [piece for piece in pieces if piece]
    notes = [piece for piece in given if piece.kind == "notes" or piece.name == _REJECTED]
    constant = [piece for piece in given if piece.constant]
    changing = render([piece for piece in given if piece not in notes and not piece.constant])
    turns = list(turns)
    if changing or attachments:
        at = len(turns) - 1 if turns[-1].role == "user" else len(turns)
        turns.insert(
            at, Turn("user", changing or "Attached.", attachments=attachments, passing=True)
        )
    if notes or turns[-1].role != "user":
        turns.append(Turn("user", render(notes) or GO_ON))
    if constant:
        turns.insert(0, Turn("user", render(constant)))
    if turns[0].role != "user":
        turns.insert(0, Turn("user", "Begin."))
    return turns


async def prompt_for(context: StepContext, model: ModelClient, capacity: int | None) -> Prompt:
    """`capacity` is the most tokens that the model is known to take."""
    job, prompting, small = context.job, context.step.prompting, model.small
    assert prompting is not None
    gathering = _Gathering(
        context, prompting, (await context.profile()).mask(prompting.grant.reads)
    )
    attach = context.memory.settings.attach_files and not small
    await gathering.inputs(attach=attach)
    await gathering.beliefs()
    await gathering.recalled()
    await gathering.examples()
    await gathering.notes()
    exchanges, correction = (
        await gathering.exchanges(model.name, attach=attach),
        await gathering.correction(),
    )
    offered = citations.offered(gathering.labels)
    transcript = await gathering.transcript(model.name, attach=attach)
    instructions = gathering.mask.text(await instructions_of(context) or "")
    request = bare_request(job.step, job.tools, context.plan, context.code, instructions)
    request = replace(
        request, system=" ".join([request.system, *gathering.closing_lines(transcript)])
    )
    standing = fixed_text(request)
    gathering.own("instructions", "", standing + encode(offered))
    characters = (await context.past()).characters if transcript else 0
    characters += sum(len(piece.text) for piece in gathering.pieces)
    kept, conversation, briefing = await text_work(
        characters, _fitted, gathering.pieces, transcript, prompting, capacity, tokens(standing)
    )
    briefing.left_out = gathering.left_out | briefing.left_out
    turns = _opening(conversation, kept, tuple(gathering.attachments))
    for said, places in exchanges:
        turns.append(said)
        for at, call in zip(places, said.calls, strict=True):
            if piece := kept[at]:
                turns.append(Turn("tool", piece.text, (call,), gathering.returned.get(at, ())))
            else:
                turns.append(Turn("tool", "...", (call,)))
    request = replace(
        request, turns=tuple(in_alternation([*with_distinct_ids(turns), *correction]))
    )
    was_cut = any(
        piece.if_cut and given != piece for piece, given in zip(gathering.pieces, kept, strict=True)
    )
    if was_cut and all(tool.name != READ_RESULT.name for tool in request.tools):
        request = replace(request, tools=(*request.tools, READ_RESULT))
    if len(job.visit.agent.exchanges) >= prompting.max_calls:
        request = replace(request, tools=(), spent_tools=request.tools)
    sources = list(
        dict.fromkeys(
            id for piece, ids in zip(kept, gathering.sources, strict=True) if piece for id in ids
        )
    )
    briefing.given |= {"knowledge": [clip(id, 300) for id in sources[:50]]} if sources else {}
    labels = {id: label for id, label in gathering.labels.items() if id in sources}
    if prompting.cites and request.schema:
        # A small model has no cache to lose, and would choose any label that it is offered.
        offered = list(labels.values()) if small or not labels else offered
        request = replace(
            request, schema=citations.constrain(request.schema, prompting.cites, offered)
        )
    given = [
        piece.name
        for piece in kept
        if piece and piece.kind in ("beliefs", "wishes", "requirements")
    ]
    sensitive = await context.memory.profiles.log_reads(
        await context.profile(), given, context.agent, job.run.key
    )
    core = cost_of(
        piece for piece in kept if piece and (piece.fixed or piece.declared)
    ) + _message_tokens(transcript)
    too_large = prompting.whole_inputs and bool(briefing.cut)
    return Prompt(request, briefing, labels, sensitive, too_large, core)
