"""Validating a value where it enters a run, and handing it to users' code as it was."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

from pydantic import ValidationError

from batonpass.errors import InputError, suggest
from batonpass.machine import codec
from batonpass.machine.codec import ALL, Validators
from batonpass.machine.compile.typecheck import is_model, label, model_fields, signature
from batonpass.machine.messages import sent_schema
from batonpass.protocol.json_schema import problems_with
from batonpass.protocol.plan import (
    CALLS,
    INPUT,
    ITEM,
    SUBJECT,
    Calling,
    Function,
    Plan,
    Shape,
    Step,
)
from batonpass.protocol.values import (
    HIDDEN,
    SECRET,
    Json,
    field_error,
    hide,
    problems,
    why_unstorable,
)
from batonpass.runtime.activities.code import Code, CodeError, describe
from batonpass.runtime.activities.isolation import offload
from batonpass.store import attestation
from batonpass.store.database import Database

T = TypeVar("T")
_QUICK = 50_000  # Characters.


def parse(kind: Any, value: Json, done: Validators | None = None) -> Any:
    try:
        return codec.load(kind, value, done)
    except ValidationError as error:
        raise field_error(problems(error)) from None
    except Exception as error:
        raise CodeError(
            "code_failed", f"A validator of {label(kind)} raised {describe(error)}"
        ) from None


def write(kind: Any, parsed: Any, needed: set[str] | None = None) -> Json:
    """An object as JSON, if those of its fields that are `needed` by users' code, or else all,
    would come back.
    """
    try:
        written = codec.dump(parsed)
    except (ValueError, RecursionError) as error:
        raise InputError(f"it cannot be written as JSON ({describe(error)})") from None
    if problem := why_unstorable(written):
        raise InputError(problem)
    lost = [] if needed == set() else codec.changed(kind, parsed, written)
    if lost := [name for name in lost if needed is None or name in (*needed, "")]:
        what = f"{label(kind)}.{lost[0]}".rstrip(".")
        raise CodeError(
            "value_changed",
            f"{what} would not reach the next step as it is: its type does not read back what it writes.",
        )
    return written


@cache
def _field_names(model: Any) -> set[str]:
    names = set(sent_schema(model).get("properties", {})) | set(model.model_computed_fields)
    return names | {field.serialization_alias or name for name, field in model.model_fields.items()}


def validate(
    kind: Any,
    shape: Shape,
    value: Json,
    *,
    done: Validators | None = None,
    needed: set[str] | None = None,
) -> Json:
    """The value as its type writes it, or `InputError`.

    With no type, it is held to the recorded schema.
    """
    if problem := why_unstorable(value):
        raise InputError(problem)
    if kind is not None:
        return write(kind, parse(kind, value, done), needed)
    if shape.json_schema:
        _check_schema(shape.json_schema, value)
    return value


def refuse_forged_secrets(value: Json) -> None:
    """A value from outside must not pass for one of our secrets, which code gets whole and no
    reviewer is shown.
    """
    if hide(value) != value:
        raise InputError(f"{SECRET} is a reserved name")


def _known_fields(
    kind: Any,
    shape: Shape,
    value: Json,
    spare: Iterable[str],
    *,
    as_written: bool,
    before: Json = None,
) -> Json:
    """A person's value without the `spare` fields. Any other field that the type lacks is a
    misspelling.

    A value that is `as_written` by its type may also have computed fields, and fields under their
    aliases for writing.
    """
    schema = sent_schema(kind) if is_model(kind) else shape.json_schema
    if not (isinstance(value, dict) and "properties" in schema):
        return value
    known = _field_names(kind) if is_model(kind) and as_written else set(schema["properties"])
    if isinstance(before, dict):  # An MCP tool's schema may allow more than it lists.
        known = known | before.keys()
    value = {name: item for name, item in value.items() if name in known or name not in spare}
    if not schema.get("additionalProperties") and (unknown := sorted(value.keys() - known)):
        raise field_error({unknown[0]: f"there is no such field. {suggest(unknown[0], known)}"})
    return value


def validate_edit(
    kind: Any,
    shape: Shape,
    before: Json,
    edit: Json,
    needed: set[str] | None,
    done: Validators | None,
) -> Json:
    """An edit comes in the form in which the value was shown.

    What it leaves alone stays as it was.
    """
    refuse_forged_secrets(edit)
    edit = _known_fields(
        kind,
        shape,
        _with_secrets(before, edit),
        ("confidence", "id"),
        as_written=True,
        before=before,
    )
    after = validate(kind, shape, edit, done=done or frozenset(), needed=needed)
    if kind is not None and before is not None and codec.validators(kind) and not done:
        with suppress(InputError):
            again = codec.dump(parse(kind, before, frozenset()))
            return validate(
                kind, shape, _undrifted(before, again, edit, after), done=ALL, needed=needed
            )
    return after


def _places(*values: Json) -> Iterable[Any]:
    """The keys or positions that some containers all have."""
    if all(isinstance(value, dict) for value in values):
        return [key for key in values[0] if all(key in value for value in values)]
    return range(min(map(len, values))) if all(isinstance(value, list) for value in values) else ()


def _with_secrets(before: Json, edit: Json) -> Json:
    if edit == HIDDEN and isinstance(before, dict) and SECRET in before:
        return before
    for place in _places(before, edit):
        edit[place] = _with_secrets(before[place], edit[place])
    return edit


def _undrifted(before: Json, again: Json, edit: Json, after: Json) -> Json:
    """Takes back what validators did a second time to the parts that were not edited."""
    if edit == before != again:
        return before
    for place in _places(before, again, edit, after):
        after[place] = _undrifted(before[place], again[place], edit[place], after[place])
    return after


def _check_schema(schema: dict[str, Json], value: Json) -> None:
    if found := problems_with(_as_schemas_see_it(value), schema):
        raise field_error(found)


def _as_schemas_see_it(value: Json) -> Json:
    """To JSON Schema, bytes are a string."""
    if codec.is_binary(value):
        return next(iter(value.values()))
    if isinstance(value, dict):
        return {name: _as_schemas_see_it(item) for name, item in value.items()}
    return list(map(_as_schemas_see_it, value)) if isinstance(value, list) else value


def validators_behind(code: Code, plan: Plan, step: Step) -> Validators:
    """Those that have been run on what a step reads, and on what it makes."""

    def of(root: str, reader: str) -> Validators:
        if root == ITEM:
            parent = plan.parent_of(reader.partition(".")[0])
            return of(parent.each.root, parent.name) if parent and parent.each else frozenset()
        made_by = plan.steps.get(root)
        kind = (
            code.find(plan.input.name) if root == INPUT else made_by and code.output_type(made_by)
        )
        branches = [of(branch, branch) for branch in made_by.branches] if made_by else []
        return (codec.validators(kind) if kind else frozenset()).union(*branches)

    return frozenset().union(*(of(source.root, step.name) for source in step.needs))


def bind(
    code: Code, calling: Calling, given: list[Any] | dict[str, Json], done: Validators
) -> tuple[dict[str, Any], Json]:
    """An activity's arguments, given in order or by name, by name: as objects, and as JSON."""
    name, parameters = calling.activity, code.parameters(calling)
    assert parameters is not None
    names = list(model_fields(parameters))
    try:
        if len(given) > len(names):
            raise InputError(f"it takes {len(names)} argument(s), not {len(given)}")
        named = given if isinstance(given, dict) else dict(zip(names, given, strict=False))
        written = {
            key: write(type(item), item) if is_model(type(item)) else codec.dump(item)
            for key, item in named.items()
        }
        parsed = parse(
            parameters, written, done if done == ALL else done | codec.validators_run(named)
        )
        return dict(zip(names, dict(parsed).values(), strict=True)), codec.dump(parsed)
    except ValueError as error:
        raise CodeError("code_changed", f"The arguments do not fit {name}: {error}") from None


def call(code: Code, function: Function, scope: Mapping[str, Json], done: Validators) -> Any:
    """Calls a route, a rule or the like."""
    given = arguments(code, function, scope, done)
    try:
        return code.find(function.name)(**given)
    except Exception as error:
        raise CodeError("code_failed", f"{function.name} raised {describe(error)}") from None


def arguments(
    code: Code, function: Function, scope: Mapping[str, Json], done: Validators
) -> dict[str, Any]:
    """What `scope` has for today's function, each in the type that its parameter asks for."""
    if (found := code.find(function.name)) is None:
        raise CodeError(
            "code_missing", f"This run needs the function {function.name}, which is gone."
        )
    given = {}
    for name, parameter in signature(found).parameters.items():
        origin = function.params.get(name)
        if origin is None and parameter.default is parameter.empty:
            raise CodeError(
                "code_changed", f"{function.name} takes `{name}`, which this run does not give."
            )
        if origin == CALLS:
            given[name] = scope.get(CALLS)
        elif origin and origin.startswith("$") and origin not in scope and SUBJECT in scope:
            # The call left it out.
            given |= {name: None} if parameter.default is parameter.empty else {}
        elif origin is not None and origin in scope:
            try:
                given[name] = parse(
                    code.find(function.classes.get(name)) or parameter.annotation,
                    scope[origin],
                    done,
                )
            except InputError as error:
                raise CodeError(
                    "code_changed", f"`{name}` no longer fits {function.name}: {error}"
                ) from None
    return given


async def checking(kind: Any, value: Json, work: Callable[[], T]) -> T:
    """Only users' own code can be slow enough to need a thread, and so can a very long value."""
    return (
        work()
        if kind and not codec.runs_code(kind) and len(str(value)) < _QUICK
        else await offload(work)
    )


async def validate_sent(
    code: Code, database: Database, shape: Shape, sent: Json, spare: str, needed: set[str] | None
) -> Json:
    """A run's input, or a message."""
    kind = code.find(shape.name)
    sent, done = await attestation.verify(database, sent)

    def work() -> Json:
        refuse_forged_secrets(sent)
        value = _known_fields(kind, shape, sent, [spare], as_written=done is not None)
        return validate(kind, shape, value, done=done, needed=needed)

    return await checking(kind, sent, work)
