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
    stopped: bool = False  # The message is a reply that was cut short.


class MessagePreview(Record):
    """How a message begins, for the `status` query and the Temporal UI."""

    role: Role
    author: str
    text: str


class ThreadState(Record):
    """What the engine must know of a thread, to tell who acts next."""

    holder: str | None = None  # The agent that last held the thread.
    last_taken: str | None = None  # The id of the last of the user's messages that a Wait took.
    # The id of the last message that staff, or the holder's own model, went on to answer.
    last_heeded: str | None = None
    # The ids of the messages that a Wait has taken, and that nobody has answered.
    unanswered: list[str] = []
    wake: bool = False  # The holder is to speak without waiting for a message.
    detour: str | None = None  # Where a rejected call leads, once the agent has finished.
    notes: list[str] = []  # Notes for the next agent, since the one that they were for was stopped.
    stopping: bool = False  # The user stopped a reply whose request has yet to begin.
    # How often the live Wait has taken messages since the thread was last at rest.
    hurried: int = 0
    handoffs: int = 0  # How many there have been since anything was said.
    routed: list[str] = []  # The agents to which other agents have routed since the last message.
    refusals: int = 0  # How often providers have refused since the holder last answered.
    told_parked: bool = False  # The user has been told that the run is parked.
    calls_set_aside: int = 0
    recent: list[MessagePreview] = []


def reply_id(run: str, visit: str, serial: object = None) -> str:
    """The id of a visit's reply. It is known in advance, so that streamed pieces can name it."""
    return digest(run, visit, serial)


@dataclass(frozen=True)
class Sides:
    """Which of a plan's values are messages of its thread."""

    user: list[Source]
    assistant: list[Source]

    @property
    def waits(self) -> list[str]:
        """The Waits that an end user writes to."""
        return list(dict.fromkeys(source.root for source in self.user if source.root != INPUT))

    def speaks(self, state: str) -> bool:
        return any(source.root == state for source in self.assistant)

    def paths(self, role: Role, state: str) -> Paths:
        sources = self.user if role == "user" else self.assistant
        return [source.fields for source in sources if source.root == state]


def find_sides(plan: Plan) -> Sides:
    """Works out which of a plan's values the user says, and which the assistant.

    A History names both sides. Without one, the assistant says what the machine streams, or else
    what the user's Wait shows.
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
        named = _joined([dialogue.user for dialogue in plan.dialogues])
        user = [source for source in named if source.root in writable]
    else:
        user = _users_side(plan, waits, has_stream=bool(streamed))
    user_roots = {source.root for source in user}
    shown = []
    for wait in waits:
        if wait.name in user_roots:
            shown += [source for source in wait.sees if source.root not in user_roots | {INPUT}]
    assistant = _joined([dialogue.assistant for dialogue in plan.dialogues])
    return Sides(user, assistant or streamed or shown)


@cached(LRUCache(256), key=lambda plan: plan.digest, lock=Lock())
def sides_of(plan: Plan) -> Sides:
    return find_sides(plan)


def has_other_waits(plan: Plan) -> bool:
    """Whether a plan takes messages that are not the user's, such as a payment's callback."""
    users_waits = sides_of(plan).waits
    return any(
        step.kind == "wait" and step.output and step.name not in users_waits
        for step in plan.steps.values()
    )


def _joined(histories: list[list[Source]]) -> list[Source]:
    """One side of several Histories. Where two name fields of one state, the first counts."""
    joined: list[Source] = []
    for sources in histories:
        named = {source.root for source in joined}
        joined += [source for source in sources if source.root not in named]
    return joined


def _users_side(plan: Plan, waits: list[Step], *, has_stream: bool) -> list[Source]:
    """Guesses the user's side of a plan that has no History."""
    wait = max(waits, key=_signs_of_a_chat, default=None)
    shapes = {}
    if plan.steps and plan.steps[plan.start].kind != "wait":
        shapes[INPUT] = plan.input
    if wait and wait.output and (has_stream or any(_signs_of_a_chat(wait))):
        shapes[wait.name] = wait.output
    elif not has_stream:
        return []
    return [
        Source(root=root, fields=[name])
        for root, shape in shapes.items()
        if (name := text_field(shape))
    ]


def _signs_of_a_chat(wait: Step) -> tuple[bool, ...]:
    """The signs that a Wait is for an end user, strongest first.

    A Wait with none, such as one for a payment's callback, is not.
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
    names: list[str] = [*shape.json_schema.get("required", []), *fields]
    for name in names:
        if name != "user" and fields[name].get("type") == "string":
            return name
    return None
