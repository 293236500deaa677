"""Gathering all that a reviewer is shown of a review, and checking that they may decide it."""

import asyncio
from dataclasses import dataclass, field, replace
from functools import lru_cache

from fastapi import HTTPException
from sqlalchemy import Connection

from batonpass.console.viewer import Viewer
from batonpass.errors import InputError, NotFoundError
from batonpass.machine.engine import views
from batonpass.machine.engine.reviews import rule_for
from batonpass.machine.files import File, files_in
from batonpass.memory.beliefs.masking import Mask
from batonpass.protocol.events import Committed, ReviewOpened
from batonpass.protocol.plan import INPUT, Plan, ReviewRule, Source, Step
from batonpass.protocol.values import Json, pick
from batonpass.protocol.visits import Question
from batonpass.reading.documents import read_text
from batonpass.store import blobs, records, texts, threads
from batonpass.store.records import Event, ReviewInfo, RunInfo
from batonpass.store.threads import Thread, ThreadCall, ThreadMessage

UNSEEN = (
    "Part of what this rests on is sensitive and hidden from you, "
    "so somebody who may see it must decide."
)
_MAX_FILES = 10


@dataclass(frozen=True)
class ShownFile:
    file: File
    text: str | None  # None for a picture, or anything else that cannot be read.
    withheld: bool  # The file cannot be downloaded, since it may hold a sensitive value.


@dataclass(frozen=True)
class ReviewView:
    review: ReviewInfo
    kind: Question
    inner: bool  # The review is of a call that a Task's own agent wants to make.
    plan: Plan
    request: Json
    grounds: dict[str, Json]  # What the review shows, or else what the step was given.
    conversation: list[ThreadMessage | ThreadCall]
    others: list[ReviewInfo]  # The thread's other waiting calls.
    earlier: list[ReviewInfo]  # The reviews of earlier drafts, oldest first.
    parent: RunInfo | None
    draft: Json  # The state's output before this one.
    keys: list[str]  # The keys of the beliefs that the agent was given.
    sources: dict[str, str]
    mask: Mask = field(default_factory=Mask)
    attachments: list[ShownFile] = field(default_factory=list)

    @property
    def step(self) -> Step:
        return self.plan.steps[self.review.state]

    @property
    def rule(self) -> ReviewRule:
        return rule_for(self.step, self.kind)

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
        """Whether something that the decision needs is hidden from the account.

        That is a part of the output or of what the review `shows`, or the whole of a file.
        """
        needed = [self.review.output, self.grounds if self.rule.shows else None]
        if self.mask.value(needed) != needed:
            return True
        return any(shown.withheld and shown.text is None for shown in self.attachments)


def conversation_in(thread: Thread) -> list[ThreadMessage | ThreadCall]:
    """Returns a thread's items, or none if it is only the run's input, which pages show apart."""
    if len(thread.messages) > 1 or (thread.plan and thread.plan.dialogues):
        return thread.all_items
    return []


def visible(
    items: list[ThreadMessage | ThreadCall], closed: set[str]
) -> list[ThreadMessage | ThreadCall]:
    """Leaves out the calls and replies of `closed` states, which belong to other groups."""

    def state_of(item: ThreadMessage | ThreadCall) -> str | None:
        if isinstance(item, ThreadCall):
            return item.state
        return item.author if item.role == "assistant" else None

    return [item for item in items if state_of(item) not in closed]


def _read(connection: Connection, review: ReviewInfo, around: Thread | None) -> ReviewView:
    """Reads a review's view, with nothing hidden yet.

    `around` is the thread to show, which may be a parent run's. By default it is the run's own.
    """
    run = records.get_run(connection, review.run_key)
    row = records.stored_run(connection, run.key)
    events = records.list_events(connection, run, state=review.state)
    if row.checkpoint is None:
        raise NotFoundError("This review's run has been pruned.")
    opened, before = _split_at_review(events, review.id)
    plan = row.plan
    if review.state not in plan.steps:  # An upgrade has removed the state.
        plan = records.plan_after(connection, run.key, events[-1].number)
    step = plan.steps[review.state]
    given = opened.briefing.given if opened.briefing else {}

    # Branches over a list share a state, and a conversation's answers do too, but they are not
    # drafts of each other.
    if opened.nested or plan.dialogues:
        before = [event for event in before if event.visit == opened.visit]
    earlier_ids = tuple(event.review for event in before if isinstance(event, ReviewOpened))
    earlier = records.list_reviews(connection, id=earlier_ids)

    thread = around or threads.read(connection, run.key)
    waiting = []
    if plan.live:
        waiting = records.list_reviews(connection, run=run.key, open=True, kind="action")
    sources = _shown_sources(plan, step, opened.about)
    found = views.review_values(plan, row.checkpoint, review.id, sources)
    values = {root: blobs.load(connection, run.user, value) for root, value in found.items()}
    unread = thread.unread_by(review.id) if review.open else []
    return ReviewView(
        review=review.model_copy(update={"unread": unread}),
        kind=opened.about,
        inner=opened.inner,
        plan=plan,
        request=blobs.load(connection, run.user, row.checkpoint.input),
        grounds=_values_by_path(sources, values),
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


def _split_at_review(
    events: list[Event], review_id: str
) -> tuple[ReviewOpened, list[ReviewOpened | Committed]]:
    """Returns the event that opened a review, and the reviews and commits that came before it."""
    typed = (event.typed for event in events)
    drafts = [event for event in typed if isinstance(event, ReviewOpened | Committed)]
    return next(
        (event, drafts[:at])
        for at, event in enumerate(drafts)
        if event.kind == "review_opened" and event.review == review_id
    )


def _shown_sources(plan: Plan, step: Step, kind: Question) -> list[Source]:
    """Returns what the review `shows` or, by default, those of the step's needs not shown apart."""
    shows = rule_for(step, kind).shows
    if shows is not None:
        return shows
    from_user = {source.root for dialogue in plan.dialogues for source in dialogue.user}
    return [source for source in step.needs if source.root not in (INPUT, step.name, *from_user)]


def _values_by_path(sources: list[Source], by_root: dict[str, Json]) -> dict[str, Json]:
    """Picks each source's value, and leaves out the empty ones."""
    found = {}
    for source in sources:
        value = pick(by_root.get(source.root), source.fields)
        if value not in (None, [], ""):
            found[source.path] = value
    return found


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
    warnings: list[str] = []
    try:
        text = read_text(name, content, warn=warnings.append)
    except InputError:
        return None
    notes = [f"[Note: {warning}.]" for warning in warnings]
    return "\n\n".join([text, *notes])


async def attachment(viewer: Viewer, user: str, file: File, mask: Mask) -> ShownFile:
    content = await viewer.memory.read_file(user, file)
    text = await asyncio.to_thread(_text, file.name, content)
    masked = text and await asyncio.to_thread(mask.text, text)
    return ShownFile(file, masked, withheld=bool(mask) and (text is None or masked != text))


async def _quotable(viewer: Viewer, user: str, sources: dict[str, str]) -> dict[str, str]:
    """Returns those of a user's sources that the account may read."""
    if not (sources and await viewer.sees_user(user)):
        return {}
    closed = await viewer.closed_runs(user)
    if not closed:
        return sources
    return await viewer.database.read(texts.present, user, list(sources), closed)


async def open_case(viewer: Viewer, review: ReviewInfo) -> ReviewView:
    """Returns a review's view, with only what the account may see.

    `review` must come from `viewer.review`, which checks that the account may open it.
    """
    around = await viewer.database.read(threads.around, review.run_key)
    if around and not await viewer.may_read(around, review.run_key):
        around = None
    case = await viewer.database.read(_read, review, around)
    user = case.review.user
    mask = await viewer.mask(user)
    closed: set[str] = set()
    if case.conversation or case.rule.shows is None:
        closed = await viewer.closed_states(case.review.run_key)
    files = {file.digest: file for file in case.files}
    return replace(
        case,
        mask=mask,
        grounds={
            path: value
            for path, value in case.grounds.items()
            if case.rule.shows or path.partition(".")[0] not in closed
        },
        conversation=visible(case.conversation, closed),
        sources=await _quotable(viewer, user, case.sources),
        attachments=[
            await attachment(viewer, user, file, mask) for file in list(files.values())[:_MAX_FILES]
        ],
    )


def require_decidable(viewer: Viewer, case: ReviewView) -> None:
    """Refuses an account that is outside the review's group, or cannot see all that it rests on.

    The caller must have checked the account's role, before it opened the case.
    """
    if not viewer.account.belongs_to(case.review.to):
        raise HTTPException(403, f"This is for the group {case.review.to} to decide.")
    if case.unseen:
        raise HTTPException(403, UNSEEN)
