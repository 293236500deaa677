"""Turns a user's states into the steps of a plan, checking each against the types around it."""

import inspect
import re
from collections.abc import Mapping, Sequence
from datetime import timedelta
from types import GenericAlias, NoneType
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError, create_model

from batonpass.errors import MachineError, suggest
from batonpass.machine import codec, states
from batonpass.machine.compile import typecheck
from batonpass.machine.compile.names import activity_name, arguments_model
from batonpass.machine.compile.scope import Scope
from batonpass.machine.compile.typecheck import fits, label, signature
from batonpass.machine.states import Agent, Classify, Default, Loop, Parallel, Route, State, Task, Tool, Wait
from batonpass.protocol.keys import Grant, check_patterns
from batonpass.protocol.plan import (
    AGAIN,
    CONVERSATION,
    INPUT,
    ITEM,
    OTHERWISE,
    REJECTED,
    Calling,
    Dialogue,
    Edge,
    Function,
    Prompting,
    ReviewRule,
    Routing,
    Step,
)
from batonpass.protocol.values import explain, unfit


def output_type(state: State) -> Any:
    match state:
        case Agent() | Classify():
            return state.output
        case Task():
            return signature(state.activity).return_annotation
        case Wait():
            return state.message
    kinds: dict[str, Any] = {}
    for name, branch in state.branches.items():
        kind = output_type(branch) or NoneType
        kinds[name] = kind | None if branch.on_failure == "skip" else kind
    if state.each:
        return GenericAlias(list, next(iter(kinds.values()), Any))
    return create_model("Branches", **kinds)


class StepCompiler(Scope):
    """Compiles one state."""

    def compile(self, state: State) -> list[Step]:
        """The state's step, followed by those of its tools."""
        output = output_type(state)
        tools: list[Step] = []
        match state:
            case Agent():
                tools = [self.tool(tool) for tool in state.tools]
                step = Step(name=self.name, kind="agent", prompting=self.prompting(state, tools))
            case Task():
                step = self.activity(state)
            case Classify():
                step = Step(name=self.name, kind="classify", labels=described(state.labels))
            case Wait():
                step = self.wait(state)
            case Parallel():
                step = self.parallel(state)
        if not isinstance(state, Parallel):
            step.sees = [self.source(path) for path in state.sees]
            step.timeout = seconds(state.timeout)
        if isinstance(state, Agent | Task | Classify):
            step.output = self.catalogue.shape(output)
            step.attempts, step.local = state.attempts, state.local
            if state.local and isinstance(state, Task) and state.effect != "none":
                raise MachineError(
                    'a `local` state may be run again after it has finished, so it needs `effect="none"`.'
                )
            step.check = None if isinstance(state, Classify) else self.guard(state.check, output, {})
            thinks = not isinstance(state, Task)
            step.review = self.gate(state.review, output, {}, confident=thinks, rejected=AGAIN if thinks else REJECTED)
            self.fall_back(step, state.on_failure, output)
        step.then = self.routing(state.then, output)
        step.needs = self.needs
        if step.on_failure == "skip" and isinstance(state.then, Route):
            raise MachineError("a skipped state has no output to route on. Use `Default` or name a state.")
        return [step, *tools]

    def prompting(self, agent: Agent, tools: list[Step]) -> Prompting:
        names = [tool.name for tool in tools]
        if len(set(names)) < len(names):
            raise MachineError("two of its tools have the same name.")
        if agent.output is str and agent.review and agent.review.below:
            raise MachineError("plain text has no confidence for `below`. Use `max_error`, `when` or a `check`.")
        if typecheck.is_model(agent.output) and agent.output.model_json_schema().get("type", "object") != "object":
            raise MachineError(f"an agent's output must have fields, and {label(agent.output)} has none.")
        if problem := unfit(dict(agent.settings)):
            raise MachineError(f"in `settings`, {problem}.")
        return self.remembering(
            agent,
            Prompting(
                instructions=inspect.cleandoc(agent.instructions),
                model=agent.model,
                settings=dict(agent.settings),
                tools=names,
                max_calls=agent.max_calls,
                reasks=agent.reasks,
                prompt_tokens=agent.prompt_tokens,
                plain=agent.output is str,
                history=agent.history and self.dialogue(agent.history, reviewed=bool(agent.review)),
                stream=streamed(agent),
            ),
        )

    def dialogue(self, history: states.History, *, reviewed: bool) -> Dialogue:
        dialogue = Dialogue(user=list(map(self.path, history.user)), assistant=list(map(self.path, history.assistant)))
        for source in (*dialogue.user, *dialogue.assistant):
            if source.root == ITEM or source.path == f"{INPUT}.{CONVERSATION}":
                raise MachineError(f"a History cannot show {source.path!r}.")
        for source in dialogue.user if reviewed else []:  # The latest message is part of a reviewer's case.
            self.source(f"{source.path}?")
        return dialogue

    def remembering(self, agent: Agent, prompting: Prompting) -> Prompting:
        conversation = f"{INPUT}.{CONVERSATION}"
        recall = agent.recall or states.Recall()
        query = [recall.query] if isinstance(recall.query, str) else recall.query
        if any(path.removesuffix("?") == conversation for path in [*agent.sees, *query]):
            raise MachineError("only extraction reads the conversation. Give the agent `writes` and `reads`.")
        if agent.learns and not agent.writes:
            raise MachineError("`learns` needs `writes`: the keys under which it may keep what it learns.")
        if agent.enforce and not agent.reads:
            raise MachineError("`enforce` needs `reads`: the keys whose firm requirements are checked.")
        if agent.cites and not fits(typecheck.field_type(agent.output, [agent.cites]), list[str]):
            raise MachineError(f"`cites` must name a field of type list[str], and {agent.cites!r} is not one.")
        usual = [conversation] if agent.writes and CONVERSATION in typecheck.model_fields(self.scope[INPUT]) else []
        prompting.grant = Grant(reads=check_patterns(agent.reads), writes=check_patterns(agent.writes))
        prompting.learns = [self.source(path) for path in (usual if agent.learns is None else agent.learns)]
        prompting.query = [self.source(path) for path in query]
        prompting.passages, prompting.episodes = recall.passages, recall.episodes
        prompting.enforce, prompting.cites = agent.enforce, agent.cites
        return prompting

    def tool(self, given: Tool | states.Function) -> Step:
        tool = given if isinstance(given, Tool) else Tool(given)
        short = re.sub(r"[^\w-]", "_", activity_name(tool.activity).rpartition(".")[2], flags=re.ASCII)
        compiler = StepCompiler(f"{self.name}.{short}", self.scope, self.catalogue)
        step = compiler.activity(tool)
        step.output = self.catalogue.shape(signature(tool.activity).return_annotation)
        step.timeout, step.attempts, step.needs = seconds(tool.timeout), tool.attempts, compiler.needs
        return step

    def activity(self, state: Task | Tool) -> Step:
        parameters = {name: item.annotation for name, item in signature(state.activity).parameters.items()}
        first = next(iter(parameters.values()), None)
        if state.effect == "none" and (state.once or state.lookup):
            raise MachineError('`once` and `lookup` guard an effect, but this has `effect="none"`.')
        if state.lookup and list(signature(state.lookup).parameters) != list(parameters):
            raise MachineError(f"`lookup` must take the activity's parameters: {', '.join(parameters)}.")
        try:
            schema = arguments_model(state.activity).model_json_schema()
        except PydanticUserError:
            raise MachineError(
                f"a parameter of {state.activity.__qualname__} cannot be written as JSON. Make the activity "
                "a method, and hand clients to its class."
            ) from None
        calling = Calling(
            activity=self.catalogue.activity(state.activity),
            description=(inspect.getdoc(state.activity) or "") if isinstance(state, Tool) else "",
            parameters=schema,
            args=self.arguments(state) if isinstance(state, Task) else None,
            effect=state.effect,
            once=self.function(state.once, first, parameters) if state.once else None,
            lookup=self.catalogue.activity(state.lookup) if state.lookup else None,
            service=state.service,
            precondition=self.guard(state.precondition, first, parameters),
        )
        kind, rejected = ("task", REJECTED) if isinstance(state, Task) else ("tool", AGAIN)
        approve = self.gate(state.approve, first, parameters, confident=False, rejected=rejected)
        return Step(name=self.name, kind=kind, calling=calling, approve=approve)

    def arguments(self, task: Task) -> Function | None:
        wanted = list(signature(task.activity).parameters.values())
        if task.args:
            function = self.function(task.args, None, {}, has_subject=False)
            returned = signature(task.args).return_annotation
            if returned is Any or returned is tuple:
                return function
            several = getattr(returned, "__origin__", None) is tuple
            given = [(task.args.__name__, kind) for kind in (returned.__args__ if several else [returned])]
        else:
            function = None
            given = [(path, self.source_type(self.source(path))) for path in task.sees]
        required = sum(parameter.default is parameter.empty for parameter in wanted)
        takes = f"{task.activity.__qualname__}({', '.join(parameter.name for parameter in wanted)})"
        if not required <= len(given) <= len(wanted):
            raise MachineError(f"{takes} does not take the {len(given)} argument(s) that it is given.")
        for (origin, kind), parameter in zip(given, wanted, strict=False):
            if not fits(kind, parameter.annotation):
                raise MachineError(
                    f"{takes} wants {label(parameter.annotation)} as `{parameter.name}`, "
                    f"but {origin!r} gives {label(kind)}."
                )
        return function

    def wait(self, wait: Wait) -> Step:
        if not wait.message and not wait.timeout:
            raise MachineError("a Wait needs a message's model, a `timeout`, or both.")
        if bool(wait.message and wait.timeout) != bool(wait.on_timeout):
            raise MachineError("`on_timeout` and a Wait with both a message and a `timeout` go together.")
        return Step(
            name=self.name,
            kind="wait",
            output=self.catalogue.shape(wait.message) if wait.message else None,
            on_timeout=edge(wait.on_timeout) if wait.on_timeout else None,
        )

    def parallel(self, state: Parallel) -> Step:
        if not state.branches or (state.each and len(state.branches) > 1):
            raise MachineError("a Parallel needs at least one branch, and with `each` exactly one.")
        each = self.source(state.each) if state.each else None
        return Step(name=self.name, kind="parallel", branches=list(state.branches), each=each, limit=state.limit)

    def fall_back(self, step: Step, policy: str | Default, output: Any) -> None:
        if isinstance(policy, str):
            step.on_failure = policy
            return
        try:
            value = TypeAdapter(output).validate_python(policy.value)
        except ValidationError as error:
            raise MachineError(f"its Default is not a {label(output)}: {explain(error)}") from None
        step.on_failure, step.default = "default", codec.dump(value)

    def gate(
        self,
        review: states.Review | None,
        subject: Any,
        arguments: Mapping[str, Any],
        *,
        confident: bool,
        rejected: str,
    ) -> ReviewRule | None:
        if review is None:
            return None
        if (review.below or review.max_error) and not confident:
            raise MachineError("only an Agent's or a Classify's output has a confidence, for `below` or `max_error`.")
        if review.samples > 1 and not review.max_error:
            raise MachineError("`samples` is evidence for a gate, so it needs `max_error`.")
        for path in review.matters:
            typecheck.field_type(subject, path.split("."))
        if bool(review.escalate) != bool(review.escalate_to):
            raise MachineError("`escalate` (when) and `escalate_to` (to whom) go together.")
        for early in (review.remind, review.escalate):
            if early and review.deadline and early >= review.deadline:
                raise MachineError("a reminder or an escalation must come before the deadline.")
        for group in (review.to, review.escalate_to):
            if group and group.startswith(f"{INPUT}.") and not fits(self.source_type(self.source(group)), str | None):
                raise MachineError(f"a review's group must be a string, and {group!r} is not.")
        return ReviewRule(
            below=review.below,
            max_error=review.max_error,
            probability=review.probability,
            matters=list(review.matters),
            samples=review.samples,
            examples=review.examples,
            when=self.function(review.when, subject, arguments) if review.when else None,
            to=review.to,
            rejected=review.rejected or rejected,
            recheck=review.recheck,
            learn=review.learn,
            remind=seconds(review.remind),
            escalate=seconds(review.escalate),
            escalate_to=review.escalate_to,
            deadline=seconds(review.deadline),
            on_deadline=review.on_deadline,
        )

    def routing(self, then: states.Then | None, output: Any) -> Routing:
        if not isinstance(then, Route):
            return Routing(edges={OTHERWISE: edge(then)} if then else {})
        routing = Routing(edges={value: edge(target) for value, target in then.targets.items()})
        if isinstance(then.on, str):
            routing.field, what = ".".join(typecheck.stored_path(output, then.on.split("."))), then.on
            values = typecheck.choices(typecheck.field_type(output, then.on.split(".")))
        else:
            routing.function, what = self.function(then.on, output, {}), then.on.__name__
            values = typecheck.choices(signature(then.on).return_annotation)
            if not routing.edges and values:
                routing.edges = {value: Edge(to=value) for value in values}
        if values is None:
            if OTHERWISE not in routing.edges:
                raise MachineError(f"`{what}` can be anything. Type it as a Literal, or route `otherwise`.")
            return routing
        if never := sorted(routing.edges.keys() - {*values, OTHERWISE}):
            raise MachineError(f"`{what}` is never {never[0]!r}. {suggest(never[0], values)}")
        if OTHERWISE not in routing.edges and (missed := [v for v in values if v not in routing.edges]):
            raise MachineError(f"its route has no target for `{what}` = {', '.join(map(repr, missed))}.")
        return routing


def streamed(agent: Agent) -> list[str] | None:
    if agent.stream is False:
        return None
    fields = [] if agent.stream is True else agent.stream.split(".")
    if not fits(typecheck.field_type(agent.output, fields), str | None):
        raise MachineError("`stream` is True for `output=str`, or else the name of one of the output's text fields.")
    return typecheck.stored_path(agent.output, fields)


def branch_scope(state: Parallel, scope: Mapping[str, Any]) -> Mapping[str, Any]:
    if not state.each:
        return scope
    root, *fields = state.each.removesuffix("?").split(".")
    return {**scope, ITEM: typecheck.item_type(typecheck.field_type(scope[root], fields))}


def described(labels: Sequence[str] | Mapping[str, str]) -> list[tuple[str, str]]:
    """`card_lost` and `cardLost` read as "card lost"."""
    spelt = {label: re.sub(r"[_-]+|(?<=[a-z])(?=[A-Z])", " ", label) for label in labels}
    return [
        (label, f"{words}: {labels[label]}" if isinstance(labels, Mapping) else words) for label, words in spelt.items()
    ]


def edge(target: str | Loop) -> Edge:
    if isinstance(target, Loop):
        return Edge(to=target.to, times=target.times, otherwise=target.otherwise)
    return Edge(to=target)


def seconds(duration: timedelta | None) -> float | None:
    return duration.total_seconds() if duration else None
