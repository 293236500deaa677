"""All that a decision rests on, and making the decision."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache

from fastapi import HTTPException
from sqlalchemy import Connection

from batonpass.console.viewer import Viewer
from batonpass.errors import InputError, NotFoundError
from batonpass.machine.engine import views
from batonpass.machine.engine.reviews import gate_of
from batonpass.machine.files import File, files_in
from batonpass.memory.beliefs.masking import Mask
from batonpass.protocol.events import Committed, ReviewOpened
from batonpass.protocol.plan import INPUT, Plan, ReviewRule, Step
from batonpass.protocol.values import Json, pick
from batonpass.protocol.visits import Question
from batonpass.reading.documents import read_text
from batonpass.store import blobs, records, texts, threads
from batonpass.store.records import ReviewInfo, RunInfo
from batonpass.store.threads import Thread, ThreadCall, ThreadMessage

UNSEEN = "Part of what this rests on is sensitive and hidden from you, so somebody who may see it must decide."
_MAX_FILES = 10


@dataclass(frozen=True)
class ShownFile:
    file: File
    text: str | None  # None for a picture, or anything else that cannot be read.
    withheld: bool  # The file itself, since it has or may have a sensitive value in it.


@dataclass(frozen=True)
class ReviewView:
    review: ReviewInfo
    kind: Question
    inner: bool  # It is about a call that a Task's own agent wants to make.
    plan: Plan
    request: Json
    grounds: dict[str, Json]  # What the review shows, or else what the step was given.
    conversation: list[ThreadMessage | ThreadCall]
    others: list[ReviewInfo]  # The thread's other waiting calls.
    earlier: list[ReviewInfo]  # Those of its earlier drafts, oldest first.
    parent: RunInfo | None
    draft: Json  # The state's output before this one.
    keys: list[str]  # Of the beliefs that its agent was given.
    sources: dict[str, str]
    mask: Mask = field(default_factory=Mask)
    attachments: list[ShownFile] = field(default_factory=list)

    @property
    def step(self) -> Step:
        return self.plan.steps[self.review.state]

    @property
    def rule(self) -> ReviewRule:
        return gate_of(self.step, self.kind)

    @property
    def files(self) -> list[File]:
        sent = [
            file
            for item in reversed(self.conversation)
            if isinstance(item, ThreadMessage)
            for file in item.files
        ]
        return [*files_in([self.request, self.review.output, self.grounds]), *sent]

    @property
    def latest_unread(self) -> str:
        """The id of the message that a reviewer must have had on the screen, if there is one."""
        return self.review.unread[-1].id if self.review.unread else ""

    @property
    def unseen(self) -> bool:
        """Whether the account is kept from the thing itself, from what the review names, or from a
        whole file.
        """
        needed = [self.review.output, self.grounds if self.rule.shows else None]
        return self.mask.value(needed) != needed or any(
            a.withheld and a.text is None for a in self.attachments
        )


def conversation_in(thread: Thread) -> list[ThreadMessage | ThreadCall]:
    """Nothing for a thread that is only its run's input, which a page shows by itself."""
    return (
        thread.all_items
        if len(thread.messages) > 1 or (thread.plan and thread.plan.dialogues)
        else []
    )


def visible(
    items: list[ThreadMessage | ThreadCall], closed: set[str]
) -> list[ThreadMessage | ThreadCall]:
    """Without the work of states that belong to other groups."""

    def state_of(item: ThreadMessage | ThreadCall) -> str | None:
        if isinstance(item, ThreadCall):
            return item.state
        return item.author if item.role == "assistant" else None

    return [item for item in items if state_of(item) not in closed]


def _read(connection: Connection, review: ReviewInfo, around: Thread | None) -> ReviewView:
    run = records.get_run(connection, review.run_key)
    row, events = (
        records.stored_run(connection, run.key),
        records.list_events(connection, run, state=review.state),
    )
    if row.checkpoint is None:
        raise NotFoundError("This review's run has been pruned.")
    drafts = [said for e in events if isinstance(said := e.typed, ReviewOpened | Committed)]
    at, opened = next(
        (at, e)
        for at, e in enumerate(drafts)
        if e.kind == "review_opened" and e.review == review.id
    )
    plan = row.plan
    if review.state not in plan.steps:  # An upgrade has removed it.
        plan = records.plan_after(connection, run.key, events[-1].number)
    given, step = opened.briefing.given if opened.briefing else {}, plan.steps[review.state]
    # Branches over a list share a state, and a conversation's answers do too, but they are no
    # drafts of each other.
    apart = opened.nested or bool(plan.dialogues)
    before = [e for e in drafts[:at] if not apart or e.visit == opened.visit]
    earlier = records.list_reviews(
        connection, id=tuple(e.review for e in before if isinstance(e, ReviewOpened))
    )
    thread = around or threads.read(connection, run.key)
    waiting = (
        records.list_reviews(connection, run=run.key, open=True, kind="action") if plan.live else []
    )
    spoken = {source.root for dialogue in plan.dialogues for source in dialogue.user}
    shows = gate_of(step, opened.about).shows
    sources = (
        [s for s in step.needs if s.root not in (INPUT, step.name, *spoken)]
        if shows is None
        else shows
    )
    found = views.grounds(plan, row.checkpoint, review.id, sources)
    values = {root: blobs.load(connection, run.user, value) for root, value in found.items()}
    return ReviewView(
        review=review.model_copy(
            update={"unread": thread.unread_by(review.id) if review.open else []}
        ),
        kind=opened.about,
        inner=opened.inner,
        plan=plan,
        request=blobs.load(connection, run.user, row.checkpoint.input),
        grounds={
            s.path: v
            for s in sources
            if (v := pick(values.get(s.root), s.fields)) not in (None, [], "")
        },
        conversation=threads.with_rejections(connection, thread.run, conversation_in(thread)),
        others=[other for other in waiting if other.id != review.id],
        earlier=earlier,
        parent=records.find_run(connection, run.parent_key) if run.parent_key else None,
        draft=_last_draft(review, before, earlier),
        keys=[*given.get("beliefs", []), *given.get("requirements", [])],
        sources=texts.present(
            connection, run.user, row.checkpoint.sources + given.get("knowledge", [])
        ),
    )


def _last_draft(
    review: ReviewInfo, before: list[ReviewOpened | Committed], earlier: list[ReviewInfo]
) -> Json:
    match before[-1:]:
        case [ReviewOpened(review=id)]:
            return next((other.output for other in earlier if other.id == id), None)
        case [Committed(output=output)] if review.kind == "output":
            return output
    return None


@lru_cache(maxsize=4)  # An open page asks again every few seconds.
def _text(name: str, content: bytes) -> str | None:
    with suppress(InputError):
        notes: list[str] = []
        return "\n\n".join(
            [read_text(name, content, warn=notes.append), *(f"[Note: {note}.]" for note in notes)]
        )
    return None


async def attachment(viewer: Viewer, user: str, file: File, mask: Mask) -> ShownFile:
    text = await asyncio.to_thread(_text, file.name, await viewer.memory.read_file(user, file))
    masked = text and await asyncio.to_thread(mask.text, text)
    return ShownFile(file, masked, withheld=bool(mask) and (text is None or masked != text))


async def _quotable(viewer: Viewer, user: str, sources: dict[str, str]) -> dict[str, str]:
    if not (sources and await viewer.sees_user(user)):
        return {}
    closed = await viewer.closed_runs(user)
    return (
        await viewer.database.read(texts.present, user, list(sources), closed)
        if closed
        else sources
    )


async def open_case(viewer: Viewer, review: ReviewInfo) -> ReviewView:
    """`review` comes from `viewer.review`, which checks that the account may see it."""
    around = await viewer.database.read(threads.around, review.run_key)
    if around and not await viewer.may_read(around, review.run_key):
        around = None
    case = await viewer.database.read(_read, review, around)
    user, mask, closed = case.review.user, await viewer.mask(case.review.user), set[str]()
    if case.conversation or case.rule.shows is None:
        closed = await viewer.closed_states(case.review.run_key)
    files = {file.digest: file for file in case.files}
    return replace(
        case,
        mask=mask,
        grounds={
            p: v
            for p, v in case.grounds.items()
            if case.rule.shows or p.partition(".")[0] not in closed
        },
        conversation=visible(case.conversation, closed),
        sources=await _quotable(viewer, user, case.sources),
        attachments=[
            await attachment(viewer, user, file, mask) for file in list(files.values())[:_MAX_FILES]
        ],
    )


def require_decidable(viewer: Viewer, case: ReviewView) -> None:
    """The caller has checked the account's role, before it opened the case."""
    if not viewer.account.belongs_to(case.review.to):
        raise HTTPException(403, f"This is for the group {case.review.to} to decide.")
    if case.unseen:
        raise HTTPException(403, UNSEEN)
