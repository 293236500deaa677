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
from batonpass.machine.compile.calls import CallCompiler, returns, short_name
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
            return returns(state)
        case Wait():
            return state.message
        case Staff():
            return None
    kinds: dict[str, Any] = {}
    for name, branch in state.branches.items():
        kind = output_type(branch) or NoneType
        kinds[name] = kind | None if branch.on_failure == "skip" else kind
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
            step.timeout = step.timeout if isinstance(state, Task) else seconds(state.timeout)
        if isinstance(state, Agent | Task | Classify):
            step.output = self.catalogue.shape(output)
            step.attempts, step.local = state.attempts, state.local
            step.check = None if isinstance(state, Classify) else self.check(state.check, output)
            redo = not isinstance(state, Task) or (
                repeatable(state) and bool(step.conduct or step.child)
            )
            step.review = self.gate(
                state.review, output, {}, confident=True, rejected=AGAIN if redo else REJECTED
            )
            step.recheck = state.review is None or state.review.recheck
            self.fall_back(step, state.on_failure, output)
        step.then = self.routing(state.then, output)
        step.needs = self.needs
        if step.on_failure == "skip" and isinstance(state.then, Route):
            raise MachineError(
                "a skipped state has no output to route on. Use `Default` or name a state."
            )
        return [step, *tools]

    def prompting(self, agent: Agent, tools: list[Step]) -> Prompting:
        names = [tool.name for tool in tools]
        if len(set(names)) < len(names):
            raise MachineError("two of its tools have the same name.")
        if agent.output is str and agent.review and agent.review.below:
            raise MachineError(
                "plain text has no confidence for `below`. Use `max_error`, `when` or a `check`."
            )
        if (
            typecheck.is_model(agent.output)
            and agent.output.model_json_schema().get("type", "object") != "object"
        ):
            raise MachineError(
                f"an agent's output must have fields, and {label(agent.output)} has none."
            )
        if problem := why_unstorable(dict(agent.settings)):
            raise MachineError(f"in `settings`, {problem}.")
        for tool in tools:  # The agent's own activity fills what is bound.
            bound = tool.calling.bind.values() if tool.calling else ()
            self.needs += [
                source for source in bound if source.root != USER and source not in self.needs
            ]
        return self.remembering(
            agent,
            Prompting(
                instructions=inspect.cleandoc(agent.instructions)
                if isinstance(agent.instructions, str)
                else "",
                instructing=self.instructing(agent.instructions)
                if callable(agent.instructions)
                else None,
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
                stream=streamed(agent),
                grounded=agent.grounded,
            ),
        )

    def instructing(self, function: states.Function) -> Function:
        if not fits(returned := signature(function).return_annotation, str):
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
            if source.root == ITEM or source.path == f"{INPUT}.{CONVERSATION}":
                raise MachineError(f"a History cannot show {source.path!r}.")
        # The latest message is part of a reviewer's case.
        for source in dialogue.user if reviewed else []:
            self.source(f"{source.path}?")
        return dialogue

    def remembering(self, agent: Agent, prompting: Prompting) -> Prompting:
        recall = agent.recall or states.Recall()
        query = [recall.query] if isinstance(recall.query, str) else recall.query
        if any(path.removesuffix("?") == _CONVERSATION for path in query):
            raise MachineError(_ONLY_EXTRACTION)
        if agent.cites and not fits(typecheck.field_type(agent.output, [agent.cites]), list[str]):
            raise MachineError(
                f"`cites` must name a field of type list[str], and {agent.cites!r} is not one."
            )
        self.knowing(agent, prompting)
        prompting.query = [self.source(path) for path in query]
        prompting.passages, prompting.episodes, prompting.cites = (
            recall.passages,
            recall.episodes,
            agent.cites,
        )
        return prompting

    def knowing(self, state: Agent | Task, conduct: Conduct) -> None:
        """Fills in what it may read and write of the user."""
        if (isinstance(state, Agent) or state.reads is not None) and _CONVERSATION in [
            p.removesuffix("?") for p in state.sees
        ]:
            raise MachineError(_ONLY_EXTRACTION)
        if state.learns and not state.writes:
            raise MachineError(
                "`learns` needs `writes`: the keys under which it may keep what it learns."
            )
        if state.enforce and not state.reads:
            raise MachineError(
                "`enforce` needs `reads`: the keys whose firm requirements are checked."
            )
        usual = (
            [_CONVERSATION]
            if state.writes and CONVERSATION in typecheck.model_fields(self.scope[INPUT])
            else []
        )
        conduct.grant = Grant(
            reads=check_patterns(state.reads or ()), writes=check_patterns(state.writes)
        )
        conduct.learns = [
            self.source(path) for path in (usual if state.learns is None else state.learns)
        ]
        if any(source.every for source in conduct.learns):
            raise MachineError("`learns` takes each new value by itself, so it needs no `[*]`.")
        conduct.enforce = state.enforce

    def tool(self, given: Any, agent: Agent) -> Step:
        tool = given if isinstance(given, Tool) else Tool(given)
        step = CallCompiler(f"{self.name}.{short_name(tool)}", self.scope, self.catalogue).call(
            tool
        )
        if tool.local and not (tool.approve or tool.service or agent.local):
            step.inline = True
            step.local = False
        return step

    def task(self, task: Task) -> Step:
        step, review = self.call(task), task.review or states.Review()
        assert step.calling is not None
        step.calling.masked = task.reads is not None or bool(
            task.writes or task.learns or task.enforce
        )
        if step.calling.masked or task.check or review.below or review.max_error:
            step.calling.conduct = Conduct(reasks=task.reasks if repeatable(task) else 0)
            self.knowing(task, step.calling.conduct)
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
        step.review = self.gate(
            states.Review(**options), None, {}, confident=False, rejected=REJECTED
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

    def fall_back(self, step: Step, policy: str | Default, output: Any) -> None:
        if isinstance(policy, str):
            step.on_failure = policy
            return
        try:
            value = TypeAdapter(output).validate_python(policy.value)
        except ValidationError as error:
            raise MachineError(f"its Default is not a {label(output)}: {explain(error)}") from None
        step.on_failure, step.default = "default", codec.dump(value)

    def routing(self, then: states.Then | None, output: Any) -> Routing:
        if not isinstance(then, Route):
            return Routing(edges={OTHERWISE: edge(then)} if then else {})
        routing = Routing(edges={value: edge(target) for value, target in then.targets.items()})
        if isinstance(then.on, str):
            routing.field, what = (
                ".".join(typecheck.stored_path(output, then.on.split("."))),
                then.on,
            )
            values = typecheck.choices(typecheck.field_type(output, then.on.split(".")))
        else:
            routing.function, what = self.rule(then.on, output, {}), then.on.__name__
            values = typecheck.choices(signature(then.on).return_annotation)
            if not routing.edges and values:
                routing.edges = {value: Edge(to=value) for value in values}
        if values is None:
            if OTHERWISE not in routing.edges:
                raise MachineError(
                    f"`{what}` can be anything. Type it as a Literal, or route `otherwise`."
                )
            return routing
        if never := sorted(routing.edges.keys() - {*values, OTHERWISE}):
            raise MachineError(f"`{what}` is never {never[0]!r}. {suggest(never[0], values)}")
        if OTHERWISE not in routing.edges and (
            missed := [v for v in values if v not in routing.edges]
        ):
            raise MachineError(
                f"its route has no target for `{what}` = {', '.join(map(repr, missed))}."
            )
        return routing


def repeatable(task: Task) -> bool:
    return task.effect != "unrepeatable"


def streamed(agent: Agent) -> list[str] | None:
    if agent.stream is False:
        return None
    fields = [] if agent.stream is True else agent.stream.split(".")
    if not fits(typecheck.field_type(agent.output, fields), str | None):
        raise MachineError(
            "`stream` is True for `output=str`, or else the name of one of the output's text fields."
        )
    return typecheck.stored_path(agent.output, fields)


def branch_scope(state: Parallel, outer: Scope) -> Mapping[str, Any]:
    if not state.each:
        return outer.scope
    return {
        **outer.scope,
        ITEM: typecheck.item_type(outer.source_type(outer.path(state.each.removesuffix("?")))),
    }


def described(labels: Sequence[str] | Mapping[str, str]) -> list[tuple[str, str]]:
    """`card_lost` and `cardLost` read as "card lost"."""
    spelt = {label: re.sub(r"[_-]+|(?<=[a-z])(?=[A-Z])", " ", label) for label in labels}
    return [
        (label, f"{words}: {labels[label]}" if isinstance(labels, Mapping) else words)
        for label, words in spelt.items()
    ]


def edge(target: str | Loop) -> Edge:
    if isinstance(target, Loop):
        return Edge(to=target.to, times=target.times, otherwise=target.otherwise)
    return Edge(to=target)
