"""The states of a machine, and their options: what users write a pipeline in.

A *path* names a value of the run. `"input"` is the run's input, `"writer"` is the latest output of
the state `writer`, and `"writer.title"` is one field of that. `"writer?"` allows for a state that
has not run, and `"writer[*]"` lists all its outputs so far. `"item"` is the item that a branch of a
`Parallel` works on.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from datetime import timedelta
from functools import cache, cached_property
from types import GenericAlias
from typing import Annotated, Any, Literal, TypeAlias, get_type_hints

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    InstanceOf,
    TypeAdapter,
    ValidationError,
    create_model,
)

from batonpass.errors import MachineError, suggest
from batonpass.machine.callees import Mcp, Remote

Function: TypeAlias = Callable[..., Any]
Duration: TypeAlias = Annotated[timedelta, Field(gt=timedelta(0))]
Count: TypeAlias = Annotated[int, Field(ge=1)]
Effect: TypeAlias = Literal["unrepeatable", "idempotent", "none"]


# These defaults are compared with `is`, to tell them from an equal value that a user gave.
DEFAULT_TIMEOUT = timedelta(minutes=1)
_DEFAULT_SEES = tuple(["input"])  # noqa: C409 - a literal would be the same object as a user's own.


@cache
def _validators(cls: Any) -> dict[str, TypeAdapter[Any]]:
    hints = get_type_hints(cls, include_extras=True)
    config = ConfigDict(arbitrary_types_allowed=True)
    # Wrapped in a tuple, because pydantic takes no config for a bare dataclass.
    wrapped: dict[str, Any] = {
        option.name: GenericAlias(tuple, hints[option.name]) for option in fields(cls)
    }
    return {name: TypeAdapter(hint, config=config) for name, hint in wrapped.items()}


class Checked(type):
    """A metaclass that refuses a misspelt or mistyped option, on the line that gives it.

    Afterwards it calls the instance's `_checked` method, if there is one.
    """

    def __call__(cls, *args: Any, **options: Any) -> Any:
        validators = _validators(cls)
        try:
            instance = super().__call__(*args, **options)
        except TypeError as error:
            for name in sorted(options.keys() - validators.keys()):
                hint = suggest(name, validators)
                raise MachineError(f"{cls.__name__} has no option {name!r}. {hint}") from None
            raise MachineError(str(error).replace(".__init__", "")) from None
        for name, validator in validators.items():
            try:
                validator.validate_python((getattr(instance, name),), strict=True)
            except ValidationError as error:
                wanted = " or ".join(dict.fromkeys(item["msg"] for item in error.errors()))
                raise MachineError(
                    f"{cls.__name__}({name}={getattr(instance, name)!r}): {wanted}"
                ) from None
        if checked := getattr(instance, "_checked", None):
            checked()
        return instance


@dataclass(frozen=True)
class Loop(metaclass=Checked):
    """A `then` that leads to `to` at most `times` times in a run, and to `otherwise` after that.

    For example: `Loop("writer", times=2, otherwise="publish")`.
    """

    to: str
    _: KW_ONLY
    times: Count
    otherwise: str


class Route:
    """A `then` that chooses the next state by a field of the output, or by a function's result.

    For example: `Route("verdict", accept="publish", revise="writer")`.

    Args:
        on: The name of a field of the output, or a function. A function that returns a `Literal` of
            states' names needs no targets.
        mapping: The targets for values that cannot be written as keywords.
        targets: The state or `Loop` for each value. `otherwise=` takes all other values. For a
            `bool`, write `true=` and `false=`.
    """

    def __init__(
        self,
        on: str | Function,
        mapping: Mapping[str, str | Loop] | None = None,
        /,
        **targets: str | Loop,
    ) -> None:
        self.on = on
        self.targets = {**(mapping or {}), **targets}
        if not (isinstance(on, str) or callable(on)):
            raise MachineError(f"Route takes a field's name or a function, not {on!r}.")
        for value, target in self.targets.items():
            if not isinstance(value, str) or not isinstance(target, str | Loop):
                raise MachineError(
                    f"Route maps strings to states' names, not {value!r} to {target!r}."
                )


Then: TypeAlias = str | Loop | Route


@dataclass(frozen=True)
class Default(metaclass=Checked):
    """An `on_failure` that carries on with `value` as the failed state's output.

    Later agents are told that the value is a stand-in.
    """

    value: Any


@dataclass(frozen=True)
class Key(metaclass=Checked):
    """One key of the user schema: something that agents may learn about a user.

    Args:
        type: The type of the key's values. Any type that Pydantic knows.
        description: Tells the model which preferences belong under this key.
        many: The key holds several values at once.
        sensitive: Only an agent whose `reads` names the key in full sees its value.
        merge: Which of two conflicting values wins: the better supported, or the latest.
        half_life: With `merge="latest"`, the time in which a belief's confidence halves.
        enforce: How an output is checked against a firm value. The value must be `"absent"` from
            the text or `"present"` in it, or is its `"max_words"`. With `"review"`, a person sees
            the output. A function takes the value and the text, and returns the reason if the text
            fails. By default a model judges.
    """

    type: Any
    description: str = ""
    _: KW_ONLY
    many: bool = False
    sensitive: bool = False
    merge: Literal["weighted", "latest"] = "weighted"
    half_life: Duration = timedelta(days=90)
    enforce: Literal["absent", "present", "max_words", "review"] | Function | None = None


@dataclass(frozen=True)
class Recall(metaclass=Checked):
    """What memory adds to an agent's prompt.

    Args:
        query: The path, or paths, of the text to search with.
        passages: How many of the passages that are found to add.
        episodes: How many of the user's earlier runs to add.
    """

    query: str | Sequence[str] = ()
    _: KW_ONLY
    passages: Annotated[int, Field(ge=1, le=50)] = 5
    episodes: Annotated[int, Field(ge=0, le=20)] = 0


@dataclass(frozen=True, kw_only=True)
class History(metaclass=Checked):
    """Shows an agent the run so far as a conversation.

    Every value that one of the paths has had becomes a turn.

    Args:
        user: The paths of what the user says, such as `"input.text"`.
        assistant: The paths of what is said to the user.
    """

    user: Annotated[Sequence[str], Field(min_length=1)]
    assistant: Sequence[str] = ()


@dataclass(frozen=True)
class Call:
    """A tool call or a Task of this run. Unless it is `ok`, its `result` says why not."""

    state: str
    tool: str
    arguments: dict[str, Any]
    ok: bool
    result: Any


@dataclass(frozen=True, kw_only=True)
class Review(metaclass=Checked):
    """When to ask a person about an output or a call, and what follows.

    `below`, `max_error` and `when` say when to ask. With none of them, a person is always asked.

    Args:
        below: Ask when the model's confidence is lower than this, or is missing.
        max_error: Let a gate, which learns from reviews, decide when to ask. This is the share of
            unreviewed outputs that may be wrong.
        probability: How sure the gate must be that it keeps to `max_error`.
        matters: The fields in which an edit means that the output was wrong. By default, all.
        samples: How many times to ask the model. The gate takes agreement as a good sign.
        examples: How many similar, corrected cases to put in the agent's prompt.
        when: A function that returns true, or a reason, if a person must be asked.
        to: The group to ask: its name, or a path into the input such as `"input.team"`.
        shows: The paths of the values to show the reviewer. By default, what the step was given.
        editable: The only fields that the reviewer may change. By default, all.
        rejected: Where the run goes after a rejection: a state, or `REJECTED`. By default an agent
            tries again, and so does a repeatable Task that wraps an agent or a pipeline. Any other
            Task ends the run.
        recheck: After a rejection, review the next output however confident it is.
        learn: Learn about the user from the reviewer's note.
        remind: How long to wait before sending a reminder.
        escalate: How long to wait before giving the review to `escalate_to`.
        escalate_to: The group that gets an escalated review.
        deadline: How long to wait for a decision.
        on_deadline: What happens if nobody has decided by the deadline.
    """

    below: Annotated[float, Field(gt=0, le=1)] | None = None
    max_error: Annotated[float, Field(gt=0, lt=1)] | None = None
    probability: Annotated[float, Field(ge=0.5, lt=1)] = 0.95
    matters: Sequence[str] = ()
    samples: Annotated[int, Field(ge=1, le=10)] = 1
    examples: Annotated[int, Field(ge=0, le=20)] = 3
    when: Function | None = None
    to: str | None = None
    shows: Sequence[str] | None = None
    editable: Sequence[str] | None = None
    rejected: str | None = None
    recheck: bool = True
    learn: bool = True
    remind: Duration | None = None
    escalate: Duration | None = None
    escalate_to: str | None = None
    deadline: Duration | None = None
    on_deadline: Literal["park", "reject", "approve"] = "park"


@dataclass(frozen=True, kw_only=True)
class Budget(metaclass=Checked):
    """What a run may spend before it parks. A retry grants the same budget again.

    Args:
        tokens: Input and output tokens together.
        cost: Dollars.
        steps: How many steps the run may take. Each visit to a state is one.
        time: Working time, which leaves out waiting for people, messages and timers.
    """

    tokens: Count | None = None
    cost: Annotated[float, Field(gt=0)] | None = None
    steps: Count | None = 200
    time: Duration | None = None


@dataclass(frozen=True)
class Activity(metaclass=Checked):
    """The options that `Task` and `Tool` share: what to call, and how it may be called.

    Args:
        activity: A function, a workflow class, a `Remote` or an `Mcp` tool.
        effect: Whether the call is safe to repeat. Give `"none"` if it only reads, and
            `"idempotent"` if a repeat does no harm. An `"unrepeatable"` call whose outcome is
            unknown goes to `lookup`, or else to a person.
        once: A function that returns a business key, such as an order's id. The call is made once
            for each key, over all runs and users.
        lookup: A function with the activity's parameters. It returns the activity's result if the
            effect has happened, and otherwise None.
        precondition: A function that returns a reason not to make the call, or None.
        approve: A person's review of the arguments, before the call is made.
        targets: The arguments that say whom or what the call acts on. The call waits for approval
            unless each has a known origin. By default these are the mail addresses and URLs of a
            tool that has an effect.
        outside: Strangers write the result, so it is no known origin for later targets.
        service: The name of the outside service that is called, for breakers and limits.
        timeout: The limit for each attempt.
        attempts: How many times the call is tried.
        local: Run the call with less overhead. It may then run again after it has finished, so it
            needs `effect="none"`.
    """

    activity: Function | InstanceOf[Remote] | InstanceOf[Mcp]
    _: KW_ONLY
    effect: Effect = "unrepeatable"
    once: Function | None = None
    lookup: Function | None = None
    precondition: Function | None = None
    approve: Review | None = None
    targets: Sequence[str] | None = None
    outside: bool = False
    service: str | None = None
    timeout: Duration = DEFAULT_TIMEOUT
    attempts: Count = 3
    local: bool = False


@dataclass(frozen=True)
class Tool(Activity):
    """A function that an agent may call. The function's docstring tells the model what it does.

    For example: `Tool(find, effect="none", bind={"customer": "user"})`.

    `Activity` describes the other options, such as `effect` and `approve`.

    Args:
        bind: The parameters that the run fills, each from a path or from `"user"`, the run's user.
            The model never sees them, and a reviewer cannot edit them.
    """

    bind: Mapping[str, str] = field(default_factory=dict, kw_only=True)


@dataclass(frozen=True, kw_only=True)
class Task(Activity):
    """A state that calls a function of yours. What the function returns is the state's output.

    For example: `Task(find, sees=["input.order"], effect="none", then="answer")`.

    `Activity` describes the options of the call itself, such as `effect` and `approve`. `reads`,
    `writes`, `learns` and `enforce` are as in `Agent`, for a Task that wraps an agent of your own.

    Args:
        then: What follows: a state's name, `END`, `REJECTED`, a `Loop` or a `Route`.
        sees: The paths of the function's arguments, in order.
        args: A function that computes the arguments instead: one value, or a tuple of several.
        reasks: How many times a repeatable Task runs again after a wrong output.
        check: A function that returns the reason why an output is wrong, or None.
        review: When a person must see the output.
        on_failure: What happens when attempts run out: `"park"`, `"skip"`, `"ask"`, a `Default`, or
            the name of the state to go to.
    """

    then: Then | None = None
    sees: Sequence[str] = ()
    args: Function | None = None
    reads: Sequence[str] | None = None
    writes: Sequence[str] = ()
    learns: Sequence[str] | None = None
    enforce: bool = False
    reasks: Annotated[int, Field(ge=0)] = 2
    check: Function | None = None
    review: Review | None = None
    on_failure: str | Default = "park"


@dataclass(frozen=True)
class Agent(metaclass=Checked):
    """A state that asks a model for an output.

    For example: `Agent("Answer briefly.", output=Answer, sees=["input", "finder"], then=END)`.

    Args:
        instructions: What the model is to do, or a function that returns that text.
        output: The Pydantic model of the answer, or `str` for plain text.
        then: What follows: a state's name, `END`, `REJECTED`, a `Loop` or a `Route`.
        sees: The paths of the values in the prompt. `"writer.title"` is a field of the output of
            the state `writer`, `"writer?"` need not have run, and `"writer[*]"` is all its outputs.
            The default is the input or, with a `history`, nothing.
        history: Shows the model the conversation so far.
        stream: Lets clients follow the text as it is written. True for `output=str`, or else the
            name of a text field of the output.
        handoffs: The states to which the model may hand the thread.
        check: A function that returns the reason why an output is wrong, or None.
        grounded: A model judges whether what the agent was given supports its output.
        reads: The keys of the user's beliefs that go in the prompt, such as `"style.*"`.
        writes: The keys under which the agent may record what it learns about the user.
        learns: The paths of the texts to learn from. By default, the input's `conversation`.
        enforce: Check the output against the firm beliefs among `reads`.
        recall: What memory adds to the prompt.
        cites: The `list[str]` field of the output in which the agent lists its sources.
        prompt_tokens: Cut the whole prompt to fit this many tokens.
        model: A model's alias or full name. By default, the main model.
        settings: Pydantic AI model settings, such as `temperature`.
        tools: What the model may call. Wrap one in `Tool` to give it options.
        max_calls: How many tool calls the model may make before it answers.
        review: When a person must see the output.
        timeout: The limit for each request to the model.
        attempts: How many times a request is tried.
        reasks: How many times the model is asked again after a wrong answer.
        on_failure: What happens when attempts run out: `"park"`, `"skip"`, `"ask"`, a `Default`, or
            the name of the state to go to.
        local: Run as a Temporal local activity. That is faster, but has no heartbeat and may run
            again after it has finished, so use it only for short steps.
    """

    instructions: Annotated[str, Field(min_length=1)] | Function
    _: KW_ONLY
    output: type[BaseModel] | type[str]
    then: Then | None = None
    sees: Sequence[str] = _DEFAULT_SEES
    history: History | None = None
    stream: bool | str = False
    handoffs: Sequence[str] = ()
    check: Function | None = None
    grounded: bool = False
    reads: Sequence[str] = ()
    writes: Sequence[str] = ()
    learns: Sequence[str] | None = None
    enforce: bool = False
    recall: Recall | None = None
    cites: str | None = None
    prompt_tokens: Annotated[int, Field(ge=100)] | None = None
    model: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    tools: Sequence[Tool | Function | InstanceOf[Remote] | InstanceOf[Mcp]] = ()
    max_calls: Annotated[int, Field(ge=1, le=100)] = 10
    review: Review | None = None
    timeout: Duration = timedelta(minutes=3)
    attempts: Count = 3
    reasks: Annotated[int, Field(ge=0)] = 2
    on_failure: str | Default = "park"
    local: bool = False

    def __post_init__(self) -> None:
        if self.history and self.sees is _DEFAULT_SEES:
            object.__setattr__(self, "sees", ())


@dataclass(frozen=True)
class Classify(metaclass=Checked):
    """A state that labels what it `sees`. It needs no language model, and learns from reviews.

    Its output has one field, `label`. The other options are as in `Agent`.

    Args:
        labels: Two or more labels, or a mapping from each label to its description.
    """

    labels: Sequence[str] | Mapping[str, str]
    _: KW_ONLY
    then: Then | None = None
    sees: Sequence[str] = ("input",)
    review: Review | None = field(default_factory=lambda: Review(max_error=0.05))
    timeout: Duration = timedelta(minutes=1)
    attempts: Count = 3
    on_failure: str | Default = "park"
    local: bool = False

    @cached_property
    def output(self) -> type[BaseModel]:
        has_repeats = len(set(self.labels)) < len(self.labels)
        has_blanks = not all(label.strip() for label in self.labels)
        if len(self.labels) < 2 or has_repeats or has_blanks:
            raise MachineError("a Classify needs two or more labels, all different.")
        choices: Any = Literal[tuple(self.labels)]
        return create_model("Label", label=(choices, ...))


@dataclass(frozen=True)
class Wait(metaclass=Checked):
    """A state that waits for a message, for a timeout, or for whichever comes first.

    Args:
        message: The Pydantic model of the message, such as `Message`. The message becomes the
            state's output.
        then: What follows: a state's name, `END`, `REJECTED`, `BACK`, a `Loop` or a `Route`.
        sees: The paths of the values to show to whoever is to answer.
        timeout: How long to wait.
        on_timeout: Where the run goes if no message comes in time. Give it exactly when there is
            both a `message` and a `timeout`.
        live: Makes the machine a live chat. A new message then stops the reply that is being
            written, and the chat goes on while a call waits for approval.
    """

    message: type[BaseModel] | None = None
    _: KW_ONLY
    then: Then | None = None
    sees: Sequence[str] = ()
    timeout: Duration | None = None
    on_timeout: str | Loop | None = None
    live: bool = False


@dataclass(frozen=True, kw_only=True)
class Staff(metaclass=Checked):
    """A state in which people hold the thread, and no agent speaks.

    The other options are as in `Review`. Their times count from the staff's last message.

    Args:
        to: The group whose inbox gets the thread.
        then: Where the run goes when staff hand the thread back.
    """

    to: str | None = None
    then: str | Loop | None = None
    rejected: str | None = None
    remind: Duration | None = None
    escalate: Duration | None = None
    escalate_to: str | None = None
    deadline: Duration | None = None
    on_deadline: Literal["park", "reject", "approve"] = "park"


@dataclass(frozen=True)
class Parallel(metaclass=Checked):
    """A state that runs several branches at once, or one branch for each item of a list.

    Its output has a field for each branch or, with `each`, is a list.

    Args:
        branches: The branches, by name. A branch has no `then`.
        then: What follows once all branches have finished.
        each: The path of a list. The one branch runs for each item, and reads it as `"item"`.
        limit: How many branches may work at once. One that waits for a person does not count.
    """

    branches: Mapping[str, Agent | Task | Classify]
    _: KW_ONLY
    then: Then | None = None
    each: str | None = None
    limit: Annotated[int, Field(ge=1, le=50)] = 8


State: TypeAlias = Agent | Task | Classify | Wait | Parallel | Staff
