"""A run's thread: what the user and we have said to each other.

Its messages are entries of the run's past, so a reset or a rerun has exactly its own thread.
"""

from dataclasses import dataclass
from threading import Lock
from typing import Literal, TypeAlias

from cachetools import LRUCache, cached

from batonpass.protocol.plan import INPUT, Plan, Shape, Source, Step
from batonpass.protocol.values import Record, digest

Role: TypeAlias = Literal["user", "assistant", "staff"]
Paths: TypeAlias = list[list[str]]
SYSTEM = "system"  # The author of what the engine itself tells the user.
# In a message's payload: an end user wrote it, so only the thread's Waits may take it.
FROM_USER = "$from_user"
PLAIN_MESSAGE = ("batonpass:Message", "batonpass.machine.states:Message")


class MessageRecord(Record):
    """One message. What it says is at `paths` in the value of its entry."""

    id: str
    role: Role
    author: str = ""  # A state, or one of the staff. The user's own messages have none.
    at: float
    paths: Paths = [[]]
    stopped: bool = False


class MessagePreview(Record):
    """How a message begins, for the `status` query and the Temporal UI."""

    role: Role
    author: str
    text: str


class ThreadState(Record):
    """What the engine must know of a thread, to tell who acts next."""

    holder: str | None = None  # The agent that last held it.
    last_taken: str | None = None  # The id of the last of the user's messages that a Wait took.
    # The last that staff, or the holder's own model, went on to answer.
    last_heeded: str | None = None
    # The ids of the messages that a Wait has taken, and that nobody has answered.
    unanswered: list[str] = []
    wake: bool = False  # The holder is to speak without waiting for a message.
    detour: str | None = None  # Where a rejected call leads, once the agent has finished.
    notes: list[str] = []  # For the next agent, since the one that they were for was stopped.
    stopping: bool = False  # The user stopped a reply whose request has yet to begin.
    # How often the live Wait has taken messages since the thread was last at rest.
    hurried: int = 0
    handoffs: int = 0  # Since anything was said.
    routed: list[str] = []  # The agents to which other agents have routed since the last message.
    refusals: int = 0  # By providers, since the holder last answered.
    told_parked: bool = False
    calls_set_aside: int = 0
    recent: list[MessagePreview] = []


def reply_id(run: str, visit: str, serial: object = None) -> str:
    """It is known before the reply is written, so that its pieces can name it."""
    return digest(run, visit, serial)


@dataclass(frozen=True)
class Sides:
    """Which of a plan's values are messages of its thread."""

    user: list[Source]
    assistant: list[Source]

    @property
    def waits(self) -> list[str]:
        """Those that an end user writes to."""
        return list(dict.fromkeys(source.root for source in self.user if source.root != INPUT))

    def speaks(self, state: str) -> bool:
        return any(source.root == state for source in self.assistant)

    def paths(self, role: Role, state: str) -> Paths:
        sources = self.user if role == "user" else self.assistant
        return [source.fields for source in sources if source.root == state]


def find_sides(plan: Plan) -> Sides:
    """A History names both sides.

    Without one, we say what the machine streams, or else what the user's Wait shows.
    """
    steps = sorted(plan.steps.values(), key=lambda step: step.place)
    waits = [step for step in steps if step.kind == "wait" and step.output]
    streamed = [
        Source(root=step.name, fields=step.prompting.stream)
        for step in steps
        if step.prompting and step.prompting.stream is not None
    ]
    if plan.dialogues:
        writable = {INPUT, *(wait.name for wait in waits)}
        user = [
            source
            for source in _joined([side.user for side in plan.dialogues])
            if source.root in writable
        ]
    else:
        user = _users_side(plan, waits, has_stream=bool(streamed))
    theirs = {source.root for source in user}
    shown = [
        source
        for wait in waits
        if wait.name in theirs
        for source in wait.sees
        if source.root not in theirs | {INPUT}
    ]
    return Sides(user, _joined([side.assistant for side in plan.dialogues]) or streamed or shown)


@cached(LRUCache(256), key=lambda plan: plan.digest, lock=Lock())
def sides_of(plan: Plan) -> Sides:
    return find_sides(plan)


def has_other_waits(plan: Plan) -> bool:
    """Whether it takes messages that are not the user's, such as a payment's callback."""
    ours = sides_of(plan).waits
    return any(
        step.kind == "wait" and step.output and step.name not in ours
        for step in plan.steps.values()
    )


def _joined(histories: list[list[Source]]) -> list[Source]:
    """Where two name different fields of one state, the first counts."""
    joined: list[Source] = []
    for sources in histories:
        named = {source.root for source in joined}
        joined += [source for source in sources if source.root not in named]
    return joined


def _users_side(plan: Plan, waits: list[Step], *, has_stream: bool) -> list[Source]:
    wait = max(waits, key=_likeness_to_a_chat, default=None)
    shapes = {}
    if plan.steps and plan.steps[plan.start].kind != "wait":
        shapes[INPUT] = plan.input
    if wait and wait.output and (has_stream or any(_likeness_to_a_chat(wait))):
        shapes[wait.name] = wait.output
    elif not has_stream:
        return []
    return [
        Source(root=root, fields=[name])
        for root, shape in shapes.items()
        if (name := text_field(shape))
    ]


def _likeness_to_a_chat(wait: Step) -> tuple[bool, ...]:
    """A Wait with none of these marks, such as one for a payment's callback, is not for an end
    user.
    """
    assert wait.output is not None
    return (
        wait.live,
        wait.output.name in PLAIN_MESSAGE,
        bool(wait.sees),
        text_field(wait.output) == "text",
    )


def text_field(shape: Shape) -> str | None:
    """The field in which a type would carry a person's words."""
    fields = shape.json_schema.get("properties", {})
    names = [*shape.json_schema.get("required", []), *fields]
    return next(
        (name for name in names if name != "user" and fields[name].get("type") == "string"), None
    )
