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
BACK: Final = "(back)"  # Leads to the thread's holder. No state can have this name.
INPUT = "input"
ITEM = "item"  # The item of a Parallel's `each` that a branch works on.
SUBJECT = "$subject"  # As a parameter's origin: the value that the function is about.
CALLS = "$$calls"  # As a parameter's origin: the run's calls so far.
USER = "$$user"  # As a parameter's origin: the run's user.
WITHDRAW = "withdraw"  # The tool that takes a waiting call back.
HAND_TO = "hand_to_"  # Followed by a state's name, the tool that hands off to that state.
OTHERWISE = "otherwise"
AGAIN = "again"  # As the target of a rejection: the same step tries again.
ADMINS = "(admins)"  # As the group of a review that only an admin may decide.
PROMPT_TOKENS = 32_000
_ENGINE_TOKENS = 2000  # More tokens than the engine adds to an agent's instructions and tools.
CONVERSATION = "conversation"  # The field of the input that no agent sees, and extraction reads.


def is_path(group: str) -> bool:
    """Whether a review's `to` is a field of the input, and not the group's own name."""
    return group.startswith(f"{INPUT}.")


class Shape(Record):
    """A type, by the name of its class and by its schema.

    Today's class of that name validates values. The recorded schema does if there is no such class.
    """

    name: str | None = None
    json_schema: dict[str, Json] = {}


class Source(Record):
    """Something that a state reads: the input, its item or a state's output, or a field of one."""

    root: str
    fields: list[str] = []
    optional: bool = False  # The run may have no such value yet.
    every: bool = False  # The state reads a list of all the root's values so far.

    @property
    def path(self) -> str:
        root = f"{self.root}[*]" if self.every else self.root
        return ".".join([root, *self.fields])


class Function(Record):
    """A user's function, and where each of its parameters comes from."""

    name: str
    # Each one's origin: a source's root, `$` and the name of a call's argument, or one of
    # `SUBJECT`, `CALLS` and `USER`.
    params: dict[str, str] = {}
    classes: dict[str, str] = {}  # The class to give each parameter that has no annotation.


class Edge(Record):
    """A way to the next state. A `Loop` leads `to` at most `times` times, then to `otherwise`."""

    to: str
    times: int | None = None
    otherwise: str | None = None


class Routing(Record):
    """How a step chooses its next state: by a `field` of its output, or by a `function`."""

    field: str | None = None
    function: Function | None = None
    edges: dict[str, Edge] = {}  # By the value that chooses each.


class ReviewRule(Record):
    """A `Review` in a plan: when a person is asked, and what follows.

    Times are seconds after the review opens.
    """

    below: float | None = None  # A person is asked if the confidence is lower than this.
    # The share of unreviewed outputs that the gate may let be wrong.
    max_error: float | None = None
    probability: float = 0.95  # How sure the gate must be that it keeps to `max_error`.
    matters: list[str] = []  # The fields whose edit makes an output count as wrong. Empty for all.
    samples: int = 1  # How often the model is asked, to see whether its answers agree.
    examples: int = 3  # How many similar, corrected cases go in the agent's prompt.
    when: Function | None = None
    to: str | None = None  # The group that decides, or the path to its name in the input.
    shows: list[Source] | None = None  # The values shown to the reviewer. None for the step's own.
    editable: list[str] | None = None  # The fields that a reviewer may change. None for all.
    rejected: str = AGAIN  # Where the run goes after a rejection.
    recheck: bool = False  # The output that follows a rejection is always reviewed.
    learn: bool = True  # The user model learns from the reviewer's note.
    remind: float | None = None
    escalate: float | None = None
    escalate_to: str | None = None
    deadline: float | None = None
    on_deadline: Literal["park", "reject", "approve"] = "park"

    @property
    def always(self) -> bool:
        return self.below is None and self.max_error is None and self.when is None


class Dialogue(Record):
    """A `History` in a plan: the values that are the user's turns, and the assistant's."""

    user: list[Source] = []
    assistant: list[Source] = []

    def said(self, state: str, output: Json) -> list[tuple[Literal["user", "assistant"], Json]]:
        """The turns that an output, or the input, makes."""
        if state == INPUT and isinstance(output, dict):
            output = {name: value for name, value in output.items() if name != CONVERSATION}
        turns: list[tuple[Literal["user", "assistant"], Json]] = []
        for role in ("user", "assistant"):
            for source in getattr(self, role):
                if source.root != state:
                    continue
                value = pick(output, source.fields)
                if value not in (None, ""):
                    turns.append((role, value))
        return turns


class Conduct(Record):
    """The options that an Agent shares with a Task that wraps one.

    They say what the step may read and learn of the user, and how its output is held to that.
    """

    model: str | None = None
    reasks: int = 2  # How often the step is asked again after an invalid answer.
    grant: Grant = Grant()
    learns: list[Source] = []  # The texts from which the step learns about the user.
    enforce: bool = False  # The output is checked against the user's firm requirements.


class Prompting(Conduct):
    """An Agent's options: what its model is told, and what the model may do."""

    instructions: str
    settings: dict[str, Json] = {}
    tools: list[str] = []  # The names of the tools' steps.
    max_calls: int = 10
    prompt_tokens: int = PROMPT_TOKENS
    # The author set no `prompt_tokens`, so what the agent sees is cut only to fit the model.
    whole_inputs: bool = False
    query: list[Source] = []  # What memory is searched for. With the next two fields, a `Recall`.
    passages: int = 5
    episodes: int = 0
    cites: str | None = None  # The field of the output that holds its citations.
    plain: bool = False  # The output is text, with no schema.
    history: Dialogue | None = None
    stream: list[str] | None = None  # The path to the text in the output that is streamed.
    instructing: Function | None = None  # A function that is used in place of `instructions`.
    dated: bool = False  # The agent is told the date.
    handoffs: list[str] = []
    # `BACK` returns to this agent, and the outcome of a waiting call wakes it.
    holds_thread: bool = False
    yields_to: str | None = None  # The Wait to which the run goes if the agent's reply is stopped.
    withdraws: bool = False  # The agent has the tool `withdraw`.
    grounded: bool = False  # A model judges whether the run bears the output out.

    @property
    def own_tools(self) -> list[str]:
        """The names of the tools that the engine gives the agent."""
        names = [HAND_TO + state for state in self.handoffs]
        return [*names, WITHDRAW] if self.withdraws else names


class Callee(Record):
    """What a Task or a tool calls, if that is not a function of this worker's."""

    kind: Literal["pipeline", "workflow", "remote", "mcp"]
    name: str  # Empty for all of an MCP server's tools.
    place: str | None = None  # A task queue, or an MCP server.
    listed: bool = False  # The server has said what the tool takes.


class Calling(Record):
    """The options of a Task or a tool: what it calls, and what guards the call."""

    activity: str
    description: str = ""
    parameters: dict[str, Json] = {}  # The arguments' schema, by name.
    args: Function | None = None  # Makes a Task's arguments, in place of what it `sees`.
    effect: Literal["unrepeatable", "idempotent", "none"] = "unrepeatable"
    once: Function | None = None  # Gives a key under which the effect happens only once.
    lookup: str | None = None  # An activity that finds out whether an effect in doubt has happened.
    service: str | None = None  # The outside service whose breaker and limits apply.
    precondition: Function | None = None
    callee: Callee | None = None
    masked: bool = False  # The Task wraps somebody's own agent, and may see only what an agent may.
    conduct: Conduct | None = None
    bind: dict[str, Source] = {}  # The parameters that the run fills.
    # The paths of the arguments that need a known origin. None for all that are mail addresses or
    # URLs.
    targets: list[str] | None = []
    outside: bool = False  # Strangers write the result, so it is no known origin.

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
    # The step's position in the definition, since JSON objects lose their order on the way through
    # Temporal.
    place: int = 0
    output: Shape | None = None
    sees: list[Source] = []
    needs: list[Source] = []  # What the step sees, and what its functions take.
    then: Routing = Routing()
    review: ReviewRule | None = None  # For the output.
    approve: ReviewRule | None = None  # For the call, before it is made.
    # After a rejection the step's next output is reviewed, with or without a `review`, and in a
    # later visit too.
    recheck: bool = False
    check: Function | None = None
    timeout: float | None = None
    attempts: int = 3
    local: bool = False  # The step runs as a local activity.
    inline: bool = False  # The step is a tool that runs inside its agent's activity.
    on_failure: str = "park"  # "park", "skip", "ask", "default" or a target.
    default: Json = None  # The output to go on with, if `on_failure` is "default".
    prompting: Prompting | None = None
    calling: Calling | None = None
    labels: list[tuple[str, str]] = []  # A Classify's labels, each with its description.
    on_timeout: Edge | None = None
    live: bool = False  # The step is the Wait of a live chat.
    branches: list[str] = []  # The names of a Parallel's steps.
    each: Source | None = None  # The list on whose items a Parallel runs its one branch.
    limit: int = 8  # How many of a Parallel's branches work at once.

    @property
    def tool_name(self) -> str:
        """The name by which an agent calls a tool, whose step is named `agent.tool`.

        For a Task, its activity's short name.
        """
        if tool := self.name.partition(".")[2]:
            return tool
        return self.calling.activity.rpartition(".")[2] if self.calling else ""

    @property
    def callee(self) -> Callee | None:
        return self.calling.callee if self.calling else None

    @property
    def history(self) -> Dialogue | None:
        return self.prompting.history if self.prompting else None

    @property
    def is_carried(self) -> bool:
        """Whether the step calls something that only a workflow can call."""
        return bool(self.callee and self.callee.kind in ("remote", "workflow"))

    @property
    def child(self) -> str | None:
        """The pipeline that the step runs, if it runs one."""
        return self.callee.name if self.callee and self.callee.kind == "pipeline" else None

    @property
    def has_own_usage(self) -> bool:
        """False for a Parallel, whose branches count its usage, and for a child, whose run does."""
        return self.kind != "parallel" and not self.child

    @property
    def conduct(self) -> Conduct | None:
        """An Agent's or a Task's. Plans from before format 3 keep a Task's in `prompting`."""
        if self.prompting:
            return self.prompting
        return self.calling.conduct if self.calling else None

    @property
    def asks_a_model(self) -> bool:
        """True for an agent, and for a Task that learns about the user or judges requirements."""
        conduct = self.conduct
        if not conduct:
            return False
        return self.kind == "agent" or bool(conduct.grant.writes) or conduct.enforce

    @property
    def reviews_after_rejection(self) -> bool:
        """As `recheck`, which plans from before format 3 have only in the step's `review`."""
        return self.recheck or bool(self.review and self.review.recheck)

    @property
    def holds_back(self) -> bool:
        """Whether a valid output may yet be stopped, so nobody may see it before its commit."""
        cites = self.prompting and self.prompting.cites
        return bool(self.check or self.review or self.is_grounded or cites)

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


def _has_function_taking(step: Step, root: str) -> bool:
    """Whether one of a step's functions takes the whole of the input, or of a state's output."""
    origins = [origin for function in step.functions for origin in function.params.values()]
    if root in origins:
        return True
    judges_its_output = bool(step.then.function or step.review or step.check)
    return step.name == root and SUBJECT in origins and judges_its_output


class Spending(Record, frozen=True):
    """A budget, or what has been spent against one."""

    tokens: float | None = None
    cost: float | None = None
    steps: float | None = None
    time: float | None = None  # Seconds of work, without waits for people and messages.


class Plan(Record):
    """A machine as JSON: its steps by name, and the options of the pipeline as a whole."""

    start: str
    input: Shape
    steps: dict[str, Step]
    result: str | None = None  # The state whose output is the run's.
    budget: Spending = Spending()
    # Patterns of the keys on which the user's own word can be enforced. None, which only plans from
    # before format 3 have, trusts every key.
    trusts: list[str] | None = None
    where: dict[str, Source] = {}  # The sources of the run's context for the user model, by name.
    timezone: Source | str | None = None
    # Who may see the runs: groups and paths, or empty for everybody. Plans from before format 3
    # have None.
    audience: list[str] | None = None
    # Runs record where values come from. True for a plan of format 3 or later that has a call.
    traces: bool = False

    def trusts_user(self, key: str) -> bool:
        """Whether the user's own word on a key can be enforced."""
        return self.trusts is None or Schema().allows(self.trusts, key)

    def parent_of(self, branch: str) -> Step | None:
        return next((step for step in self.steps.values() if branch in step.branches), None)

    def only_reads(self, state: str, tool: str) -> bool:
        """Whether a call is known to have no effect.

        `state` is the agent that has the tool, or else the Task that made the call.
        """
        step = self.steps.get(f"{state}.{tool}") or self.steps.get(state)
        return bool(step and step.calling and step.calling.effect == "none")

    def given_to_code(self, root: str) -> set[str] | None:
        """The fields of the input or of a step's output that users' code takes as objects.

        None for all of them.
        """
        if parent := self.parent_of(root):
            is_taken = self.given_to_code(parent.name) != set() or self.steps[root].functions
            return None if is_taken else set()
        taken = set()
        for step in self.steps.values():
            if _has_function_taking(step, root):
                return None
            sources: list[Source | None] = [step.each]
            if step.kind == "task":
                sources += step.sees
            for source in sources:
                if source and source.root == root:
                    if not source.fields:
                        return None
                    taken.add(source.fields[0])
        return taken

    @property
    def keeps_whole_thread(self) -> bool:
        """Whether the plan is from release 0.3.0 or later. Only those have an audience."""
        return self.audience is not None

    @property
    def deciders(self) -> list[tuple[str, str]]:
        """Each step that names a group to review it, with that group or the path to it."""
        found = []
        for step in self.steps.values():
            for gate in step.gates:
                found += [(step.name, group) for group in (gate.to, gate.escalate_to) if group]
        return found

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
        rooms = []
        for step in self.steps.values():
            if step.prompting and step.history:
                names = [step.name, *step.prompting.tools]
                used = _ENGINE_TOKENS + sum(size(self.steps[name].data()) for name in names)
                rooms.append(step.prompting.prompt_tokens - used)
        return min(rooms, default=math.inf)

    @cached_property
    def live(self) -> str | None:
        """The name of the live Wait, if the pipeline is a live chat."""
        return next((step.name for step in self.steps.values() if step.live), None)

    @cached_property
    def is_chat(self) -> bool:
        """Whether the pipeline is live, or its thread passes between agents and people."""
        steps = self.steps.values()
        return any(
            step.live or step.kind == "staff" or (step.prompting and step.prompting.handoffs)
            for step in steps
        )

    @cached_property
    def remembered(self) -> set[str]:
        """The states, or the input, whose earlier outputs are needed."""
        roots: set[str] = set()
        for dialogue in self.dialogues:
            roots.update(source.root for source in (*dialogue.user, *dialogue.assistant))
        for step in self.steps.values():
            roots.update(source.root for source in step.needs if source.every)
        return roots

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


NO_PLAN = Plan(start="", input=Shape(), steps={})  # Until a run's input has been accepted.
