"""Turns a user's states into the steps of a plan, checking each against the types around it."""

import inspect
import re
from collections.abc import Mapping, Sequence
from types import GenericAlias, NoneType
from typing import Any

from pydantic import TypeAdapter, ValidationError, create_model

from batonpass.errors import MachineError, suggest
from batonpass.machine import codec, states
from batonpass.machine.compile import typecheck
from batonpass.machine.compile.calls import CallCompiler, return_type, short_name
from batonpass.machine.compile.scope import Scope, seconds
from batonpass.machine.compile.typecheck import fits, label, signature
from batonpass.machine.states import (
    Agent,
    Classify,
    Default,
    Loop,
    Parallel,
    Route,
    Staff,
    State,
    Task,
    Tool,
    Wait,
)
from batonpass.protocol.keys import Grant, check_patterns
from batonpass.protocol.plan import (
    AGAIN,
    CONVERSATION,
    INPUT,
    ITEM,
    OTHERWISE,
    PROMPT_TOKENS,
    REJECTED,
    USER,
    Conduct,
    Dialogue,
    Edge,
    Function,
    Prompting,
    Routing,
    Step,
)
from batonpass.protocol.values import explain, why_unstorable

_CONVERSATION = f"{INPUT}.{CONVERSATION}"
_ONLY_EXTRACTION = "only extraction reads the conversation. Give the agent `writes` and `reads`."


def output_type(state: State) -> Any:
    match state:
        case Agent() | Classify():
            return state.output
        case Task():
            return return_type(state)
        case Wait():
            return state.message
        case Staff():
            return None
    kinds: dict[str, Any] = {}
    for name, branch in state.branches.items():
        kind = output_type(branch) or NoneType
        kinds[name] = (kind | None) if branch.on_failure == "skip" else kind
    if state.each:
        return GenericAlias(list, next(iter(kinds.values()), Any))
    return create_model("Branches", **kinds)


class StepCompiler(CallCompiler):
    """Compiles one state."""

    def compile(self, state: State) -> list[Step]:
        """The state's step, followed by those of its tools."""
        output = output_type(state)
        tools: list[Step] = []
        match state:
            case Agent():
                tools = [self.tool(tool, state) for tool in state.tools]
                step = Step(name=self.name, kind="agent", prompting=self.prompting(state, tools))
            case Task():
                step = self.task(state)
            case Classify():
                step = Step(name=self.name, kind="classify", labels=described(state.labels))
            case Wait():
                step = self.wait(state)
            case Parallel():
                step = self.parallel(state)
            case Staff():
                step = self.staff(state)
        if not isinstance(state, Parallel | Staff):
            step.sees = [self.source(path) for path in state.sees]
            if not isinstance(state, Task):
                step.timeout = seconds(state.timeout)
        if isinstance(state, Agent | Task | Classify):
            self.add_output_options(step, state, output)
        step.then = self.routing(state.then, output)
        step.needs = self.needs
        if step.on_failure == "skip" and isinstance(state.then, Route):
            raise MachineError(
                "a skipped state has no output to route on. Use `Default` or name a state."
            )
        return [step, *tools]

    def add_output_options(self, step: Step, state: Agent | Task | Classify, output: Any) -> None:
        """Fills in how an output is tried for, checked and reviewed, and what follows a failure."""
        step.output = self.catalogue.shape(output)
        step.attempts = state.attempts
        step.local = state.local
        step.check = None if isinstance(state, Classify) else self.check(state.check, output)
        can_redo = True
        if isinstance(state, Task):
            can_redo = repeatable(state) and bool(step.conduct or step.child)
        rejected = AGAIN if can_redo else REJECTED
        step.review = self.review_rule(
            state.review, output, {}, has_confidence=True, rejected=rejected
        )
        step.recheck = state.review is None or state.review.recheck
        self.add_failure_policy(step, state.on_failure, output)

    def prompting(self, agent: Agent, tools: list[Step]) -> Prompting:
        names = [tool.name for tool in tools]
        if len(set(names)) < len(names):
            raise MachineError("two of its tools have the same name.")
        _check_agent(agent)
        self.add_bound_needs(tools)
        instructions = agent.instructions
        prompting = Prompting(
            instructions=inspect.cleandoc(instructions) if isinstance(instructions, str) else "",
            instructing=self.instructing(instructions) if callable(instructions) else None,
            handoffs=list(dict.fromkeys(agent.handoffs)),
            model=agent.model,
            settings=dict(agent.settings),
            tools=names,
            max_calls=agent.max_calls,
            reasks=agent.reasks,
            prompt_tokens=agent.prompt_tokens or PROMPT_TOKENS,
            whole_inputs=agent.prompt_tokens is None,
            plain=agent.output is str,
            history=agent.history and self.dialogue(agent.history, reviewed=bool(agent.review)),
            stream=stream_path(agent),
            grounded=agent.grounded,
        )
        self.add_memory(agent, prompting)
        return prompting

    def add_bound_needs(self, tools: list[Step]) -> None:
        """Makes an agent need what its tools `bind`, since the agent's activity fills that in."""
        for tool in tools:
            bound = tool.calling.bind.values() if tool.calling else ()
            self.needs += [
                source for source in bound if source.root != USER and source not in self.needs
            ]

    def instructing(self, function: states.Function) -> Function:
        returned = signature(function).return_annotation
        if not fits(returned, str):
            raise MachineError(
                f"{function.__name__} must return the instructions as text, not {label(returned)}."
            )
        return self.function(function, None, {}, has_subject=False, user_first=True)

    def dialogue(self, history: states.History, *, reviewed: bool) -> Dialogue:
        dialogue = Dialogue(
            user=list(map(self.path, history.user)),
            assistant=list(map(self.path, history.assistant)),
        )
        for source in (*dialogue.user, *dialogue.assistant):
            if source.root == ITEM or source.path == _CONVERSATION:
                raise MachineError(f"a History cannot show {source.path!r}.")
        if reviewed:  # The latest message is part of a reviewer's case, so the step needs it.
            for source in dialogue.user:
                self.source(f"{source.path}?")
        return dialogue

    def add_memory(self, agent: Agent, prompting: Prompting) -> None:
        """Fills in what an agent recalls and cites, and its access to the user model."""
        recall = agent.recall or states.Recall()
        query = [recall.query] if isinstance(recall.query, str) else recall.query
        if _names_conversation(query):
            raise MachineError(_ONLY_EXTRACTION)
        if agent.cites and not fits(typecheck.field_type(agent.output, [agent.cites]), list[str]):
            raise MachineError(
                f"`cites` must name a field of type list[str], and {agent.cites!r} is not one."
            )
        self.add_user_access(agent, prompting)
        prompting.query = [self.source(path) for path in query]
        prompting.passages = recall.passages
        prompting.episodes = recall.episodes
        prompting.cites = agent.cites

    def add_user_access(self, state: Agent | Task, conduct: Conduct) -> None:
        """Fills in what a state may read and write in the user model."""
        acts_as_agent = isinstance(state, Agent) or state.reads is not None
        if acts_as_agent and _names_conversation(state.sees):
            raise MachineError(_ONLY_EXTRACTION)
        if state.learns and not state.writes:
            raise MachineError(
                "`learns` needs `writes`: the keys under which it may keep what it learns."
            )
        if state.enforce and not state.reads:
            raise MachineError(
                "`enforce` needs `reads`: the keys whose firm requirements are checked."
            )
        learns = state.learns
        if learns is None:
            learns = []
            if state.writes and CONVERSATION in typecheck.model_fields(self.types[INPUT]):
                learns = [_CONVERSATION]
        conduct.grant = Grant(
            reads=check_patterns(state.reads or ()), writes=check_patterns(state.writes)
        )
        conduct.learns = [self.source(path) for path in learns]
        if any(source.every for source in conduct.learns):
            raise MachineError("`learns` takes each new value by itself, so it needs no `[*]`.")
        conduct.enforce = state.enforce

    def tool(self, given: Any, agent: Agent) -> Step:
        tool = given if isinstance(given, Tool) else Tool(given)
        name = f"{self.name}.{short_name(tool)}"
        step = CallCompiler(name, self.types, self.catalogue).call(tool)
        if tool.local and not (tool.approve or tool.service or agent.local):
            # The tool runs inside its agent's activity, so needs no Temporal local activity.
            step.inline = True
            step.local = False
        return step

    def task(self, task: Task) -> Step:
        step = self.call(task)
        assert step.calling is not None
        review = task.review or states.Review()
        uses_user_model = task.reads is not None or task.writes or task.learns or task.enforce
        step.calling.masked = bool(uses_user_model)
        if step.calling.masked or task.check or review.below or review.max_error:
            step.calling.conduct = Conduct(reasks=task.reasks if repeatable(task) else 0)
            self.add_user_access(task, step.calling.conduct)
        return step

    def wait(self, wait: Wait) -> Step:
        if not wait.message and not wait.timeout:
            raise MachineError("a Wait needs a message's model, a `timeout`, or both.")
        if bool(wait.message and wait.timeout) != bool(wait.on_timeout):
            raise MachineError(
                "`on_timeout` and a Wait with both a message and a `timeout` go together."
            )
        if wait.live and not wait.message:
            raise MachineError("a live Wait needs a message's model.")
        return Step(
            name=self.name,
            kind="wait",
            live=wait.live,
            output=self.catalogue.sent_shape(wait.message) if wait.message else None,
            on_timeout=edge(wait.on_timeout) if wait.on_timeout else None,
        )

    def staff(self, staff: Staff) -> Step:
        options = {name: value for name, value in vars(staff).items() if name != "then"}
        step = Step(name=self.name, kind="staff")
        step.review = self.review_rule(
            states.Review(**options), None, {}, has_confidence=False, rejected=REJECTED
        )
        return step

    def parallel(self, state: Parallel) -> Step:
        if not state.branches or (state.each and len(state.branches) > 1):
            raise MachineError("a Parallel needs at least one branch, and with `each` exactly one.")
        each = self.source(state.each) if state.each else None
        return Step(
            name=self.name,
            kind="parallel",
            branches=list(state.branches),
            each=each,
            limit=state.limit,
        )

    def add_failure_policy(self, step: Step, policy: str | Default, output: Any) -> None:
        if isinstance(policy, str):
            step.on_failure = policy
            return
        try:
            value = TypeAdapter(output).validate_python(policy.value)
        except ValidationError as error:
            raise MachineError(f"its Default is not a {label(output)}: {explain(error)}") from None
        step.on_failure = "default"
        step.default = codec.dump(value)

    def routing(self, then: states.Then | None, output: Any) -> Routing:
        if not isinstance(then, Route):
            return Routing(edges={OTHERWISE: edge(then)} if then else {})
        routing = Routing(edges={value: edge(target) for value, target in then.targets.items()})
        if isinstance(then.on, str):
            fields = then.on.split(".")
            routing.field = ".".join(typecheck.stored_path(output, fields))
            what = then.on
            values = typecheck.choices(typecheck.field_type(output, fields))
        else:
            routing.function = self.rule(then.on, output, {})
            what = then.on.__name__
            values = typecheck.choices(signature(then.on).return_annotation)
            if not routing.edges and values:
                routing.edges = {value: Edge(to=value) for value in values}
        _check_route(routing.edges, what, values)
        return routing


def _check_route(edges: dict[str, Edge], what: str, values: list[str] | None) -> None:
    """Checks a route's edges against the values that `what` can take, if those can be listed."""
    if values is None:
        if OTHERWISE not in edges:
            raise MachineError(
                f"`{what}` can be anything. Type it as a Literal, or route `otherwise`."
            )
        return
    never = sorted(edges.keys() - {*values, OTHERWISE})
    if never:
        raise MachineError(f"`{what}` is never {never[0]!r}. {suggest(never[0], values)}")
    missed = [value for value in values if value not in edges]
    if missed and OTHERWISE not in edges:
        raise MachineError(
            f"its route has no target for `{what}` = {', '.join(map(repr, missed))}."
        )


def _check_agent(agent: Agent) -> None:
    if agent.output is str and agent.review and agent.review.below:
        raise MachineError(
            "plain text has no confidence for `below`. Use `max_error`, `when` or a `check`."
        )
    if typecheck.is_model(agent.output):
        schema = agent.output.model_json_schema()
        if schema.get("type", "object") != "object":
            raise MachineError(
                f"an agent's output must have fields, and {label(agent.output)} has none."
            )
    if problem := why_unstorable(dict(agent.settings)):
        raise MachineError(f"in `settings`, {problem}.")


def _names_conversation(paths: Sequence[str]) -> bool:
    return any(path.removesuffix("?") == _CONVERSATION for path in paths)


def repeatable(task: Task) -> bool:
    return task.effect != "unrepeatable"


def stream_path(agent: Agent) -> list[str] | None:
    """The path in an agent's output of the text that it streams, or None if it does not stream."""
    if agent.stream is False:
        return None
    fields = [] if agent.stream is True else agent.stream.split(".")
    if not fits(typecheck.field_type(agent.output, fields), str | None):
        raise MachineError(
            "`stream` is True for `output=str`, "
            "or else the name of one of the output's text fields."
        )
    return typecheck.stored_path(agent.output, fields)


def branch_types(state: Parallel, outer: Scope) -> Mapping[str, Any]:
    """The types of all that a Parallel's branches could read. With `each`, that includes `item`."""
    if not state.each:
        return outer.types
    items = outer.path(state.each.removesuffix("?"))
    return {**outer.types, ITEM: typecheck.item_type(outer.source_type(items))}


def described(labels: Sequence[str] | Mapping[str, str]) -> list[tuple[str, str]]:
    """Each label with the words that describe it. `card_lost` and `cardLost` are split in two."""
    found = []
    for name in dict.fromkeys(labels):
        words = re.sub(r"[_-]+|(?<=[a-z])(?=[A-Z])", " ", name)
        if isinstance(labels, Mapping):
            words = f"{words}: {labels[name]}"
        found.append((name, words))
    return found


def edge(target: str | Loop) -> Edge:
    if isinstance(target, Loop):
        return Edge(to=target.to, times=target.times, otherwise=target.otherwise)
    return Edge(to=target)
