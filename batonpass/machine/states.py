"""The vocabulary in which users write a pipeline."""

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


UNSAID_TIMEOUT = timedelta(minutes=1)
_UNSAID = tuple(["input"])  # noqa: C409 - a literal would be the same object as a user's own.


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
    """Refuses a misspelt or mistyped option on the line that gives it, then runs the class's
    `_checked`.
    """

    def __call__(cls, *args: Any, **options: Any) -> Any:
        validators = _validators(cls)
        try:
            made = super().__call__(*args, **options)
        except TypeError as error:
            for name in sorted(options.keys() - validators.keys()):
                hint = suggest(name, validators)
                raise MachineError(f"{cls.__name__} has no option {name!r}. {hint}") from None
            raise MachineError(str(error).replace(".__init__", "")) from None
        for name, validator in validators.items():
            try:
                validator.validate_python((getattr(made, name),), strict=True)
            except ValidationError as error:
                wanted = " or ".join(dict.fromkeys(item["msg"] for item in error.errors()))
                raise MachineError(
                    f"{cls.__name__}({name}={getattr(made, name)!r}): {wanted}"
                ) from None
        if checked := getattr(made, "_checked", None):
            checked()
        return made


@dataclass(frozen=True)
class Loop(metaclass=Checked):
    """An edge that leads to `to` at most `times` times in a run, and to `otherwise` after that."""

    to: str
    _: KW_ONLY
    times: Count
    otherwise: str


class Route:
    """Chooses the next state from a field of the output, or from what a function returns.

    Keywords map each value to a target, and `otherwise` takes the rest. Pass a mapping for values
    that are not identifiers. A function that returns a `Literal` of states' names needs no targets.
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
    """The output to carry on with when a state has failed.

    Later agents are told that it is a stand-in.
    """

    value: Any


@dataclass(frozen=True)
class Key(metaclass=Checked):
    """One key of the user schema. Its description tells extraction what belongs under it."""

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
    """What memory adds to an agent's prompt: passages that bear on `query`, and the user's latest
    episodes.
    """

    query: str | Sequence[str] = ()
    _: KW_ONLY
    passages: Annotated[int, Field(ge=1, le=50)] = 5
    episodes: Annotated[int, Field(ge=0, le=20)] = 0


@dataclass(frozen=True, kw_only=True)
class History(metaclass=Checked):
    """Shows an agent, as turns of a conversation, every value that these paths have had in the run."""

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
    """When a person is asked, and what follows.

    With none of `below`, `max_error` and `when`, always.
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
    """What a run may spend before it parks.

    `time` leaves out waiting for people, messages and `Wait`s.
    """

    tokens: Count | None = None
    cost: Annotated[float, Field(gt=0)] | None = None
    steps: Count | None = 200
    time: Duration | None = None


@dataclass(frozen=True)
class Activity(metaclass=Checked):
    """What a Task and a Tool share: an activity, and how it may be called.

    `targets` are the arguments that say whom or what it acts on. It waits for approval unless each
    has a known origin. With `outside`, strangers write its result, which is then no such origin.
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
    timeout: Duration = UNSAID_TIMEOUT
    attempts: Count = 3
    local: bool = False


@dataclass(frozen=True)
class Tool(Activity):
    """An activity that an agent may call. Its docstring tells the model what it is for.

    `bind` fills parameters from paths, or from `"user"`. The model never sees those, and no edit
    changes them.
    """

    bind: Mapping[str, str] = field(default_factory=dict, kw_only=True)


@dataclass(frozen=True, kw_only=True)
class Task(Activity):
    """A state that runs an activity on what it `sees`, in order, or on what `args` returns."""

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
    """A state that asks a model for an `output`, showing it only what it `sees`."""

    instructions: Annotated[str, Field(min_length=1)] | Function
    _: KW_ONLY
    output: type[BaseModel] | type[str]
    then: Then | None = None
    sees: Sequence[str] = _UNSAID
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
        if self.history and self.sees is _UNSAID:
            object.__setattr__(self, "sees", ())


@dataclass(frozen=True)
class Classify(metaclass=Checked):
    """A state that gives what it `sees` a `label`, learned from reviews.

    Labels may map to their descriptions.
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
        if len(set(self.labels)) < max(len(self.labels), 2) or not all(map(str.strip, self.labels)):
            raise MachineError("a Classify needs two or more labels, all different.")
        choices: Any = Literal[tuple(self.labels)]
        return create_model("Label", label=(choices, ...))


@dataclass(frozen=True)
class Wait(metaclass=Checked):
    """A state that waits for a typed message, for a `timeout`, or for whichever comes first.

    A `live` one makes the machine a live chat, in which a new message stops a reply and approvals
    hold nothing up.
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

    Its options are those of a `Review`.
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
    """A state that runs named branches side by side, or its one branch on `each` item of a list."""

    branches: Mapping[str, Agent | Task | Classify]
    _: KW_ONLY
    then: Then | None = None
    each: str | None = None
    limit: Annotated[int, Field(ge=1, le=50)] = 8


State: TypeAlias = Agent | Task | Classify | Wait | Parallel | Staff
