"""The two kinds of case, and the files that hold them."""

import json
import time
import tomllib
from collections.abc import Iterator
from datetime import date as Date
from pathlib import Path
from typing import Literal, Self, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator
from pydantic_core import to_jsonable_python

from batonpass.errors import InputError, suggest
from batonpass.insight.rehearsal.answers import KnownCall
from batonpass.insight.rehearsal.arguments import includes
from batonpass.insight.rehearsal.player import Attempted
from batonpass.protocol.past import Entry
from batonpass.protocol.plan import Plan, Shape, Step
from batonpass.protocol.values import MAX_NAME, Json, encode, explain, why_unstorable
from batonpass.reading.text import Warn, decode, read_bytes
from batonpass.runtime.activities.values import validate

MAX_MESSAGES = 200


class DecidedOutput(BaseModel):
    """An output that a reviewer decided or a user rated. It is one line of an exported file."""

    id: str
    user: str
    run: str
    text: str
    inputs: dict[str, Json]
    output: Json
    wrong: bool
    answer: Json = None
    note: str | None = None
    # When the case arose, which gives its agent the date.
    at: float = Field(default_factory=time.time)
    # Files from release 0.2.0 lack the fields below. A pruned run has only `state` and `source`.
    state: str | None = None
    source: Literal["review", "feedback"] = "review"
    notes: list[str] = []  # The notes that its agent had been given.
    past: list[Entry] = []
    calls: list[KnownCall] | None = None

    def line(self) -> str:
        return self.model_dump_json(exclude_defaults=True) + "\n"


class Pattern(BaseModel):
    """The calls to a tool that have at least these arguments."""

    model_config = ConfigDict(extra="forbid")

    tool: str
    arguments: dict[str, Json] = {}

    def matches(self, call: Attempted) -> bool:
        return call.tool == self.tool and includes(call.arguments, self.arguments, call.parameters)

    def __str__(self) -> str:
        return f"{self.tool} with {encode(self.arguments)}" if self.arguments else self.tool


class Written(BaseModel):
    """A run from its start, as a team writes it by hand."""

    model_config = ConfigDict(extra="forbid")

    id: str = Field(min_length=1, max_length=MAX_NAME)
    user: str = Field("tester", min_length=1, max_length=MAX_NAME)
    date: Date | None = None
    input: dict[str, Json] = {}
    messages: list[str] = Field([], max_length=MAX_MESSAGES)
    results: dict[str, Json] = {}  # What each tool or Task answers, in place of being called.
    must_call: list[Pattern] = []
    must_not_call: list[Pattern] = []
    state: str | None = None  # The state whose last output `answer` is about.
    answer: Json = None
    rubric: str | None = None

    @field_validator("must_call", "must_not_call", mode="before")
    @classmethod
    def _from_names(cls, given: Json) -> Json:
        if not isinstance(given, list):
            return given
        return [{"tool": item} if isinstance(item, str) else item for item in given]

    @model_validator(mode="after")
    def _expects_something(self) -> Self:
        expects_calls = self.must_call or self.must_not_call
        expects_output = self.rubric or self.answer is not None
        if not (expects_calls or expects_output):
            raise ValueError(
                "it expects nothing. Give `must_call`, `must_not_call`, `answer` or `rubric`"
            )
        return self


Case: TypeAlias = DecidedOutput | Written


def read(path: Path, plan: Plan, warn: Warn) -> list[Case]:
    """Reads a file of cases: TOML with a `[[case]]` for each, a JSON array, or JSON lines."""
    cases: list[Case] = []
    where = str(path)
    try:
        text = decode(read_bytes(path), warn=warn)
        for place, given in _objects(path.suffix.lower(), text):
            where = f"{path}, {place}"
            if isinstance(given, str):
                given = json.loads(given)
            cases.append(_case(given, plan))
    except ValidationError as error:
        raise InputError(f"{where}: {explain(error)}.") from None
    except RecursionError:
        raise InputError(f"{where}: it is nested too deeply.") from None
    except (InputError, ValueError) as error:
        problem = str(error)
        if isinstance(error, json.JSONDecodeError):
            problem = f"it is not JSON: {problem}"
        raise InputError(f"{where}: {problem.rstrip('.')}.") from None
    if not cases:
        raise InputError(f"{path} has no cases.")
    return cases


def _objects(suffix: str, text: str) -> Iterator[tuple[str, Json]]:
    """Yields each case with its place in the file.

    A JSON line is yielded unparsed, so that a syntax error in it can be reported with its place.
    """
    if suffix in (".yaml", ".yml"):
        raise InputError("cases are written in TOML or JSON, and not in YAML")
    if suffix == ".toml":
        tables = tomllib.loads(text)
        if tables.keys() - {"case"} or not isinstance(tables.get("case", []), list):
            raise InputError("each case must begin with the line [[case]]")
        listed = to_jsonable_python(tables.get("case", []))
    elif text.lstrip().startswith("["):
        listed = json.loads(text)
    else:
        for number, line in enumerate(text.split("\n"), 1):
            if line.strip():
                yield f"line {number}", line
        return
    for number, given in enumerate(listed, 1):
        yield f"case {number}", given


def _case(given: Json, plan: Plan) -> Case:
    if not isinstance(given, dict):
        raise InputError("a case must be an object")
    if problem := why_unstorable(given):
        raise InputError(problem)
    if "wrong" in given:
        return DecidedOutput.model_validate(given)
    case = Written.model_validate(given)
    _require_known_names(case, plan)
    return case


def _require_known_names(case: Written, plan: Plan) -> None:
    """Refuses unknown names, since a misspelt one in `must_not_call` would always pass."""
    callers = {step.tool_name: step for step in plan.steps.values() if step.calling}
    tools = list(callers)
    for step in plan.steps.values():
        if step.prompting:
            tools += step.prompting.own_tools
    for name in case.results.keys() - callers.keys():
        raise InputError(
            f"`results` names {name!r}, which is no tool or Task. {suggest(name, callers)}"
        )
    for pattern in (*case.must_call, *case.must_not_call):
        if pattern.tool not in tools:
            raise InputError(
                f"there is no tool or Task {pattern.tool!r}. {suggest(pattern.tool, tools)}"
            )
        if known := _parameters(callers.get(pattern.tool)):
            for name in pattern.arguments.keys() - known:
                raise InputError(f"{pattern.tool} takes no {name!r}. {suggest(name, known)}")
            _require_possible(pattern, callers[pattern.tool])
    if case.state is not None and case.state not in plan.steps:
        raise InputError(f"there is no state {case.state!r}. {suggest(case.state, plan.steps)}")


def _parameters(step: Step | None) -> set[str]:
    return set(step.calling.takes.get("properties", {})) if step and step.calling else set()


def _require_possible(pattern: Pattern, step: Step) -> None:
    assert step.calling is not None
    try:
        validate(None, Shape(json_schema=step.calling.takes | {"required": []}), pattern.arguments)
    except InputError as error:
        raise InputError(f"no call to {pattern.tool} could have these arguments: {error}") from None
