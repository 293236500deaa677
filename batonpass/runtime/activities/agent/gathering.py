"""Gathering the pieces of an agent's prompt, and masking in them what the agent may not read."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from typing import NamedTuple
from zoneinfo import ZoneInfo

from batonpass.machine.dates import day_of, zone_of
from batonpass.machine.files import File, files_in
from batonpass.memory import history
from batonpass.memory.beliefs.masking import Mask
from batonpass.memory.search import citations
from batonpass.memory.search.queries import MAX_QUERY
from batonpass.memory.working import Kind, Piece, belief_piece, tokens
from batonpass.models.base import Attachment, Turn
from batonpass.protocol.keys import OTHER
from batonpass.protocol.outcomes import ToolCallRecord
from batonpass.protocol.plan import INPUT, Prompting
from batonpass.protocol.values import Json, encode, gist, text_of
from batonpass.runtime.activities.agent.attachments import (
    check_opening,
    is_from_a_server,
    open_earlier,
    open_file,
    open_result,
)
from batonpass.runtime.activities.agent.results import ReadResult, result_piece
from batonpass.runtime.activities.context import StepContext
from batonpass.runtime.activities.isolation import text_work

REJECTED_ANSWER = "the rejected answer"  # The name of that piece.
_CORRECTION_TOKENS = 4000
_EARLIER_FILES = 10


class CallingTurn(NamedTuple):
    """A turn in which the agent called tools."""

    turn: Turn
    results: list[int]  # For each of its calls, the index of the result among the pieces.


@dataclass
class Gathering:
    """Every piece that a prompt would have if there were no budget."""

    context: StepContext
    prompting: Prompting
    mask: Mask
    model: str
    attach: bool  # Whether the model may be sent files as attachments.
    pieces: list[Piece] = field(default_factory=list)
    sources: list[list[str]] = field(default_factory=list)  # The ids of each piece's passages.
    labels: dict[str, str] = field(default_factory=dict)  # By which passages are cited, by id.
    attachments: list[Attachment] = field(default_factory=list)  # Of the inputs.
    # The attachments of each tool's result, by the index of its piece.
    result_attachments: dict[int, tuple[Attachment, ...]] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  # As in `Briefing`.
    _opened: list[File] = field(default_factory=list)

    @property
    def zone(self) -> ZoneInfo:
        return zone_of(self.context.plan, self.context.values.get(INPUT))

    @property
    def _attach_pdfs(self) -> bool:
        """A mask cannot reach into a PDF, so where there is a mask the PDF goes as text."""
        return self.attach and not self.mask

    def add_text(self, kind: Kind, name: str, text: str) -> None:
        """Adds text that is our own, or that has been masked already."""
        self.pieces.append(Piece(kind, name, text))
        self.sources.append([])

    async def _add_value(
        self, kind: Kind, name: str, label: str, value: Json, *, declared: bool = False
    ) -> None:
        """Masks and adds a value that came from outside."""
        text = await self._masked(name or kind, value)
        self.pieces.append(Piece(kind, name, label + text, declared=declared))
        self.sources.append(citations.ids_in(value))

    async def _masked(self, name: str, value: Json, write: Callable[[Json], str] = encode) -> str:
        """A value as text, with its passages labelled and its sensitive parts masked."""
        if self.prompting.cites:
            value = citations.labelled(value, self.labels)
        text = write(value)
        if not self.mask:
            return text
        masked = write(await text_work(len(text), self.mask.value, value))
        if masked != text:
            self.left_out[name] = "a sensitive value in it was masked"
        return masked

    async def add_inputs(self) -> None:
        context = self.context
        for source in context.step.sees:
            value = context.shown(source)
            if value in (None, [], "", {}):
                continue
            label = f"{source.path}: "
            if not source.every and context.job.inputs[source.root].stand_in:
                label = f"{source.path} (a stand-in: that step failed): "
            await self._add_value("inputs", source.path, label, value, declared=True)
            if source.root == INPUT:
                self.pieces[-1] = replace(self.pieces[-1], constant=True)
            attached = await self._add_files(files_in(value))
            self.attachments += attached.values()

    async def _add_files(self, files: list[File]) -> dict[str, Attachment]:
        """Adds the files that go as text, and returns those that go as attachments, by digest."""
        attached = {}
        for file in files:
            if file in self._opened:
                continue
            self._opened.append(file)
            opened = await open_file(self.context, file, images=self.attach, pdfs=self._attach_pdfs)
            if isinstance(opened, Attachment):
                attached[file.digest] = opened
            else:
                label = f"The file {encode(self.mask.text(file.name))}: "
                await self._add_value("inputs", file.name, label, opened, declared=True)
        return attached

    async def add_beliefs(self) -> None:
        context = self.context
        profiles = context.memory.profiles
        profile = await context.profile()
        readable = context.beliefs(profile)
        beliefs = await profiles.with_few_remarks(profile, readable, context.task_text)
        if dropped := len(readable) - len(beliefs):
            self.left_out["remarks"] = f"{dropped:,} more were less relevant"
        needed = sum(tokens(encode(belief.value)) for belief in beliefs)
        if needed > self.prompting.prompt_tokens // 10:
            beliefs = await profiles.by_relevance(profile, beliefs, await context.task_text())

        def add_all() -> None:
            for belief in beliefs:
                piece = belief_piece(belief, profile.schema)
                self.add_text(piece.kind, piece.name, self.mask.text(piece.text))

        await text_work(100 * len(beliefs), add_all)
        held = {belief.key for belief in profile.beliefs(where=context.where)}
        withheld = held - {belief.key for belief in beliefs}
        for key in sorted(withheld)[:20]:
            self.left_out[key] = "not in the agent's `reads`"

    async def add_recalled(self) -> None:
        """Adds the user's earlier runs, and the passages that the agent's `query` finds."""
        context = self.context
        prompting = self.prompting
        user = context.job.run.user
        memory = context.memory.for_prompts_of(context.job.run.key)
        if prompting.episodes:
            episodes = await memory.look_back(user, limit=prompting.episodes)
            for summary in episodes.lines:
                await self._add_value("episodes", "", "- ", summary)
        unmasked = text_of([context.shown(source) for source in prompting.query])
        query = self.mask.text(unmasked[: 2 * MAX_QUERY])
        if not query:
            return
        reads = [key for key in prompting.grant.reads if key not in ("*", OTHER)]
        memory = await memory.as_agent(context.agent, reads=reads)
        hits = await memory.search(user, query, limit=prompting.passages)
        if hits.degraded:
            self.left_out["search"] = f"degraded: {hits.degraded}"
        for hit in hits:
            await self._add_value("knowledge", hit.id, "- ", {"id": hit.id, "text": hit.text})

    async def add_examples(self) -> None:
        """Adds similar cases that a person corrected, unless they quote a withdrawn value."""
        context = self.context
        review = context.step.review
        if not (review and review.examples):
            return
        run = context.job.run
        withdrawn = (await context.profile()).withdrawn
        corrections = await context.services.decided_cases.corrections(
            run.user, context.agent, await context.case_text(), review.examples, run=run.key
        )
        for row in corrections:
            example = {
                "given": gist(row.text, 400),
                "wrong": row.output,
                "right": row.answer,
                "note": row.note,
            }
            if withdrawn.value(example) == example:
                shown = {name: part for name, part in example.items() if part}
                await self._add_value("examples", f"case {row.id[:8]}", "- ", shown)

    async def add_notes(self) -> None:
        visit = self.context.job.visit
        if visit.rejected is not None:
            rejected = await self.context.blobs.load(visit.rejected)
            label = "Your last answer, which a person rejected: "
            await self._add_value("inputs", REJECTED_ANSWER, label, rejected)
        for note in visit.notes:
            await self._add_value("notes", "", "Note to act on: ", note)

    async def add_tool_calls(self) -> list[CallingTurn]:
        """Adds this visit's tool calls so far and their results, and returns their turns."""
        agent = self.context.job.visit.agent
        turns = []
        for number, together in groupby(agent.calls, key=lambda record: record.turn):
            records = list(together)
            loaded = [await self._loaded(record) for record in records]
            turn = history.calling(loaded, self.model, self.mask)
            arguments = encode([call.arguments for call in turn.calls])
            self.add_text("instructions", "", turn.text + arguments)  # Only for the budget.
            kind: Kind = "results" if number == agent.turns else "old_results"
            results = [await self._add_result(kind, record) for record in records]
            turns.append(CallingTurn(turn, results))
        return turns

    async def _loaded(self, record: ToolCallRecord) -> ToolCallRecord:
        arguments = await self.context.blobs.load(record.arguments)
        reply = await self.context.blobs.load(record.reply)
        return record.model_copy(update={"arguments": arguments, "reply": reply})

    async def _add_result(self, kind: Kind, record: ToolCallRecord) -> int:
        """Adds a call's result, and returns the index of its piece."""
        context = self.context
        part = ReadResult(call=record.number, start=0)
        reads_on = (
            record.continues_result
        )  # A call to `read_result`, for more of an earlier result.
        if reads_on:
            part = ReadResult(**record.arguments)
            record = context.job.visit.agent.calls[part.call - 1]
        value = record.error or await context.blobs.load(record.result)
        if is_from_a_server(context, record.tool) and files_in(value):
            value, attached = await open_result(
                context, value, images=self.attach, pdfs=self._attach_pdfs
            )
            self.result_attachments[len(self.pieces)] = () if reads_on else attached
        text = await self._masked(f"{record.tool} #{record.number}", value, history.result_text)
        if record.notice:
            text = f"[{record.notice}]\n{text}"
        self.pieces.append(result_piece(kind, record.tool, text, part))
        self.sources.append(citations.ids_in(value))
        return len(self.pieces) - 1

    async def add_correction(self) -> list[Turn]:
        """Adds an answer that could not be used and the reason, and returns them as turns."""
        correction = self.context.job.visit.attempt.correction
        if correction is None:
            return []
        answer = self.mask.value(await self.context.blobs.load(correction.answer))
        said = answer if isinstance(answer, str) else encode(answer)
        said = said[: min(_CORRECTION_TOKENS, self.prompting.prompt_tokens // 4)]
        why = self.mask.text(correction.reason).rstrip(".")
        reason = f"That answer cannot be used: {why}. Answer again."
        self.add_text("instructions", "", said + reason)  # Only for the budget.
        return [Turn("assistant", said if said.strip() else "..."), Turn("user", reason)]

    async def open_transcript(self) -> history.Transcript | None:
        """The conversation with its files opened, or None if the agent has no `history`."""
        dialogue = self.prompting.history
        if dialogue is None:
            return None
        job = self.context.job
        past = await self.context.past()
        if past.lost:
            note = (
                "The earlier part of this conversation is lost. Ask again for what you need of it."
            )
            self.add_text("notes", "", note)
            self.left_out["history"] = "its earlier turns are lost"
        agent = job.step.name
        visit = (job.run.key, job.visit.id)
        summary = past.summaries[agent]
        steps = self.context.plan.steps
        transcript = history.Transcript(
            past.entries, dialogue, agent, visit, self.model, self.mask, summary, steps
        )
        if job.now is not None:
            transcript = replace(transcript, day=partial(day_of, zone=self.zone), now=job.now)
        await self._open_files_of(transcript, past.with_files)
        return transcript

    async def _open_files_of(self, transcript: history.Transcript, with_files: list[int]) -> None:
        latest = await self._add_files(transcript.latest_files)
        if transcript.is_opening:
            await check_opening(transcript.latest_files, latest)
        transcript.opened.update(latest)
        earlier = transcript.earlier_files(with_files, _EARLIER_FILES)
        unopened = [file for file in earlier if file not in self._opened]
        transcript.opened.update(
            await open_earlier(self.context, unopened, images=self.attach, pdfs=self._attach_pdfs)
        )
