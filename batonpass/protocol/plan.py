"""The plan: a pipeline as JSON, recorded when a run begins.

A workflow branches on this alone. It holds users' classes and functions only by name, so no edit to
them can break a replay.
"""

import math
from contextlib import suppress
from functools import cached_property
from typing import Final, Literal

from batonpass.protocol.keys import Grant, Schema
from batonpass.protocol.portable import portable
from batonpass.protocol.values import Json, Record, digest, pick, size

END: Final = "end"
REJECTED: Final = "rejected"
BACK: Final = "(back)"  # No state can have this name.
INPUT = "input"
ITEM = "item"
SUBJECT = "$subject"
CALLS = "$$calls"
USER = "$$user"
WITHDRAW = "withdraw"  # The tool that takes a waiting call back.
HAND_TO = "hand_to_"
OTHERWISE = "otherwise"
AGAIN = "again"
ADMINS = "(admins)"  # As the group of a review that only an admin may decide.
PROMPT_TOKENS = 32_000
_OWN_WORDS = 2000  # More tokens than the engine adds to an agent's instructions and tools.
CONVERSATION = "conversation"  # The field of the input that no agent sees, and extraction reads.


def is_path(group: str) -> bool:
    """Whether a review's `to` is a field of the input, and not the group's own name."""
    return group.startswith(f"{INPUT}.")


class Shape(Record):
    """A type: today's class of this name validates, or the recorded schema if there is none."""

    name: str | None = None
    json_schema: dict[str, Json] = {}


class Source(Record):
    """Something that a state reads: the input, its item or a state's output, or a field of one."""

    root: str
    fields: list[str] = []
    optional: bool = False
    every: bool = False  # A list of all its values so far.

    @property
    def path(self) -> str:
        return ".".join([self.root + "[*]" * self.every, *self.fields])


class Function(Record):
    """A user's function, and where each of its parameters comes from."""

    name: str
    params: dict[str, str] = {}
    classes: dict[str, str] = {}  # For parameters without an annotation.


class Edge(Record):
    to: str
    times: int | None = None
    otherwise: str | None = None


class Routing(Record):
    field: str | None = None
    function: Function | None = None
    edges: dict[str, Edge] = {}


class ReviewRule(Record):
    """A `Review`. Times are seconds after it opens."""

    below: float | None = None
    max_error: float | None = None
    probability: float = 0.95
    matters: list[str] = []
    samples: int = 1
    examples: int = 3
    when: Function | None = None
    to: str | None = None
    shows: list[Source] | None = None
    editable: list[str] | None = None
    rejected: str = AGAIN
    recheck: bool = False
    learn: bool = True
    remind: float | None = None
    escalate: float | None = None
    escalate_to: str | None = None
    deadline: float | None = None
    on_deadline: Literal["park", "reject", "approve"] = "park"

    @property
    def always(self) -> bool:
        return self.below is None and self.max_error is None and self.when is None


class Dialogue(Record):
    """A `History`."""

    user: list[Source] = []
    assistant: list[Source] = []

    def said(self, state: str, output: Json) -> list[tuple[Literal["user", "assistant"], Json]]:
        """The turns that an output, or the input, makes."""
        if state == INPUT and isinstance(output, dict):
            output = {name: value for name, value in output.items() if name != CONVERSATION}
        return [
            (role, value)
            for role in ("user", "assistant")
            for source in getattr(self, role)
            if source.root == state and (value := pick(output, source.fields)) not in (None, "")
        ]


class Conduct(Record):
    """What an Agent, or a Task that wraps one, may read and learn of the user, and how its output
    is held to that.
    """

    model: str | None = None
    reasks: int = 2
    grant: Grant = Grant()
    learns: list[Source] = []
    enforce: bool = False


class Prompting(Conduct):
    instructions: str
    settings: dict[str, Json] = {}
    tools: list[str] = []
    max_calls: int = 10
    prompt_tokens: int = PROMPT_TOKENS
    # Its author set no `prompt_tokens`, so what it sees is cut only to fit the model.
    whole_inputs: bool = False
    query: list[Source] = []
    passages: int = 5
    episodes: int = 0
    cites: str | None = None
    plain: bool = False  # Its output is text, with no schema.
    history: Dialogue | None = None
    stream: list[str] | None = None  # The path to the text in its output.
    instructing: Function | None = None  # It gives the instructions, in place of `instructions`.
    dated: bool = False  # It is told the date.
    handoffs: list[str] = []
    holds_thread: bool = False  # `BACK` returns to it, and the outcome of a waiting call wakes it.
    yields_to: str | None = None  # The Wait to which the run goes if its reply is stopped.
    withdraws: bool = False  # It has the tool `withdraw`.
    grounded: bool = False

    @property
    def own_tools(self) -> list[str]:
        """The names of the tools that the engine gives it."""
        names = [HAND_TO + state for state in self.handoffs]
        return [*names, WITHDRAW] if self.withdraws else names


class Callee(Record):
    """What a Task or a tool calls, if that is not a function of this worker's."""

    kind: Literal["pipeline", "workflow", "remote", "mcp"]
    name: str  # Empty for all of an MCP server's tools.
    place: str | None = None  # A task queue, or an MCP server.
    listed: bool = False  # The server has said what the tool takes.


class Calling(Record):
    activity: str
    description: str = ""
    parameters: dict[str, Json] = {}  # The arguments' schema, by name.
    args: Function | None = None
    effect: Literal["unrepeatable", "idempotent", "none"] = "unrepeatable"
    once: Function | None = None
    lookup: str | None = None
    service: str | None = None
    precondition: Function | None = None
    callee: Callee | None = None
    masked: bool = False  # It wraps somebody's own agent, and may see only what an agent may.
    conduct: Conduct | None = None
    bind: dict[str, Source] = {}  # The parameters that the run fills.
    # Paths into its arguments. None for those that are mail addresses or URLs.
    targets: list[str] | None = []
    outside: bool = False

    @property
    def takes(self) -> dict[str, Json]:
        """`parameters`, to be read or shown. An MCP server may have written them in any draft."""
        if self.callee and self.callee.kind == "mcp":
            with suppress(ValueError):  # Release 0.2.0 listed tools whatever their schemas.
                return portable(self.parameters)
        return self.parameters

    @property
    def offered(self) -> dict[str, Json]:
        """The schema of the arguments that are the model's to give."""
        takes = self.takes
        if not (self.bind and "properties" in takes):
            return takes
        properties = {
            name: about for name, about in takes["properties"].items() if name not in self.bind
        }
        required = [name for name in takes.get("required", []) if name not in self.bind]
        return takes | {"properties": properties, "required": required}


class Step(Record):
    """A state, a branch of a `Parallel`, or an agent's tool."""

    name: str
    kind: Literal["agent", "task", "tool", "classify", "wait", "parallel", "staff"]
    # In the definition, since JSON objects lose their order on the way through Temporal.
    place: int = 0
    output: Shape | None = None
    sees: list[Source] = []
    needs: list[Source] = []  # What it sees, and what its functions take.
    then: Routing = Routing()
    review: ReviewRule | None = None
    approve: ReviewRule | None = None
    # After a rejection, its next output is reviewed, with or without a `review`, and in a later
    # visit too.
    recheck: bool = False
    check: Function | None = None
    timeout: float | None = None
    attempts: int = 3
    local: bool = False  # It runs as a local activity.
    inline: bool = False  # It is a tool that runs inside its agent's activity.
    on_failure: str = "park"  # "park", "skip", "ask", "default" or a target.
    default: Json = None
    prompting: Prompting | None = None
    calling: Calling | None = None
    labels: list[tuple[str, str]] = []  # Each with the words that describe it.
    on_timeout: Edge | None = None
    live: bool = False
    branches: list[str] = []
    each: Source | None = None
    limit: int = 8

    @property
    def tool_name(self) -> str:
        """What its agent calls a tool, whose step is named `agent.tool`.

        For a Task, its activity's short name.
        """
        return self.name.partition(".")[2] or (
            self.calling.activity.rpartition(".")[2] if self.calling else ""
        )

    @property
    def callee(self) -> Callee | None:
        return self.calling.callee if self.calling else None

    @property
    def history(self) -> Dialogue | None:
        return self.prompting.history if self.prompting else None

    @property
    def is_carried(self) -> bool:
        """Whether it calls something that only a workflow can call."""
        return bool(self.callee and self.callee.kind in ("remote", "workflow"))

    @property
    def child(self) -> str | None:
        """The pipeline that it runs, if it runs one."""
        return self.callee.name if self.callee and self.callee.kind == "pipeline" else None

    @property
    def has_own_usage(self) -> bool:
        """A Parallel's usage is its branches', and a child's is counted in its own run."""
        return self.kind != "parallel" and not self.child

    @property
    def conduct(self) -> Conduct | None:
        """Plans from before format 3 keep a Task's in `prompting`."""
        if self.prompting:
            return self.prompting
        return self.calling.conduct if self.calling else None

    @property
    def asks_a_model(self) -> bool:
        """A Task does only to learn about the user, or to judge requirements."""
        return bool(
            self.conduct
            and (self.kind == "agent" or self.conduct.grant.writes or self.conduct.enforce)
        )

    @property
    def reviews_after_rejection(self) -> bool:
        """Plans from before format 3 say so only in their `review`."""
        return self.recheck or bool(self.review and self.review.recheck)

    @property
    def holds_back(self) -> bool:
        """Whether something may stop a valid output, so that nobody may be shown it before it is
        committed.
        """
        return bool(
            self.check
            or self.review
            or self.is_grounded
            or (self.prompting and self.prompting.cites)
        )

    @property
    def is_grounded(self) -> bool:
        return bool(self.prompting and self.prompting.grounded)

    @property
    def may_need_approval(self) -> bool:
        return bool(self.approve or (self.calling and self.calling.targets != []))

    @property
    def gates(self) -> list[ReviewRule]:
        return [gate for gate in (self.review, self.approve) if gate]

    @property
    def functions(self) -> list[Function]:
        found = [self.then.function, self.check, *(gate.when for gate in self.gates)]
        if self.calling:
            found += [self.calling.args, self.calling.once, self.calling.precondition]
        if self.prompting:
            found.append(self.prompting.instructing)
        return [function for function in found if function]


class Spending(Record, frozen=True):
    """A budget, or what has been spent against one."""

    tokens: float | None = None
    cost: float | None = None
    steps: float | None = None
    time: float | None = None


class Plan(Record):
    start: str
    input: Shape
    steps: dict[str, Step]
    result: str | None = None
    budget: Spending = Spending()
    # None trusts every key. Only plans from before format 3 have it.
    trusts: list[str] | None = None
    where: dict[str, Source] = {}
    timezone: Source | str | None = None
    # Groups and paths, or empty for everybody. Plans before format 3 have none.
    audience: list[str] | None = None
    # Its runs record where values come from. It has a call, and is of format 3 or later.
    traces: bool = False

    def trusts_user(self, key: str) -> bool:
        """Whether the user's own word on a key can be enforced."""
        return self.trusts is None or Schema().allows(self.trusts, key)

    def parent_of(self, branch: str) -> Step | None:
        return next((step for step in self.steps.values() if branch in step.branches), None)

    def only_reads(self, state: str, tool: str) -> bool:
        """Whether a state's call is known to have no effect.

        The state is an agent, or else the Task that it is.
        """
        step = self.steps.get(f"{state}.{tool}") or self.steps.get(state)
        return bool(step and step.calling and step.calling.effect == "none")

    def given_to_code(self, root: str) -> set[str] | None:
        """The fields of the input or of a step's output that users' code takes as objects.

        None for all of them.
        """
        if parent := self.parent_of(root):
            return (
                None
                if self.given_to_code(parent.name) != set() or self.steps[root].functions
                else set()
            )
        taken = []
        for step in self.steps.values():
            origins = [origin for function in step.functions for origin in function.params.values()]
            if root in origins or (
                step.name == root
                and SUBJECT in origins
                and (step.then.function or step.review or step.check)
            ):
                return None
            read = [*(step.sees if step.kind == "task" else []), step.each]
            taken += [source.fields for source in read if source and source.root == root]
        return {fields[0] for fields in taken} if all(taken) else None

    @property
    def deciders(self) -> list[tuple[str, str]]:
        """Each step that names a group to review it, with that group or the path to it."""
        gates = [(step.name, gate) for step in self.steps.values() for gate in step.gates]
        return [
            (name, group) for name, gate in gates for group in (gate.to, gate.escalate_to) if group
        ]

    @cached_property
    def stored(self) -> dict[str, Json]:
        return self.data()

    @cached_property
    def digest(self) -> str:
        return digest(self.stored)

    @cached_property
    def dialogues(self) -> list[Dialogue]:
        steps = sorted(self.steps.values(), key=lambda step: step.place)
        return [step.history for step in steps if step.history]

    @cached_property
    def sure_room(self) -> float:
        """The bytes of a message that every agent with a History has room for.

        No token takes less than a byte.
        """
        rooms = [
            step.prompting.prompt_tokens
            - _OWN_WORDS
            - sum(size(self.steps[name].data()) for name in names)
            for step in self.steps.values()
            if step.prompting and step.history and (names := [step.name, *step.prompting.tools])
        ]
        return min(rooms, default=math.inf)

    @cached_property
    def live(self) -> str | None:
        """Its live Wait, if it is a live chat."""
        return next((step.name for step in self.steps.values() if step.live), None)

    @cached_property
    def is_chat(self) -> bool:
        """Whether it is live, or its thread passes between agents and people."""
        steps = self.steps.values()
        return any(
            step.live or step.kind == "staff" or (step.prompting and step.prompting.handoffs)
            for step in steps
        )

    @cached_property
    def remembered(self) -> set[str]:
        """The states, or the input, whose earlier outputs are needed."""
        said = [
            source
            for dialogue in self.dialogues
            for source in (*dialogue.user, *dialogue.assistant)
        ]
        return {s.root for s in said} | {
            s.root for step in self.steps.values() for s in step.needs if s.every
        }

    @cached_property
    def unlisted(self) -> list[Step]:
        """Steps that stand for an MCP server's tools, until the server has been asked for them."""
        steps = sorted(self.steps.values(), key=lambda step: step.place)
        return [
            step
            for step in steps
            if step.callee and step.callee.kind == "mcp" and not step.callee.listed
        ]

    @cached_property
    def reads_calls(self) -> bool:
        return any(
            CALLS in function.params.values()
            for step in self.steps.values()
            for function in step.functions
        )

    @cached_property
    def remembers_calls(self) -> bool:
        return self.traces or bool(self.dialogues) or self.reads_calls

    @cached_property
    def has_inline_tools(self) -> bool:
        return any(step.inline for step in self.steps.values())

    @cached_property
    def has_targets(self) -> bool:
        return any(step.calling and step.calling.targets != [] for step in self.steps.values())

    @cached_property
    def instructing(self) -> list[Function]:
        """The functions that give agents their instructions."""
        steps = sorted(self.steps.values(), key=lambda step: step.place)
        return [
            step.prompting.instructing
            for step in steps
            if step.prompting and step.prompting.instructing
        ]

    @cached_property
    def streams(self) -> bool:
        return any(
            step.prompting and step.prompting.stream is not None for step in self.steps.values()
        )

    @property
    def grants(self) -> dict[str, Grant]:
        return {name: step.conduct.grant for name, step in self.steps.items() if step.conduct}


NO_PLAN = Plan(start="", input=Shape(), steps={})  # Of a run whose input has not been accepted.
