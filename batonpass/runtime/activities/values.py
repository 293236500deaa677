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
_QUICK_CHARACTERS = 50_000


def parse(kind: Any, value: Json, done: Validators | None = None) -> Any:
    """JSON as an object of the type `kind`, or `InputError`. `done` is as in `codec.load`."""
    try:
        return codec.load(kind, value, done)
    except ValidationError as error:
        raise field_error(problems(error)) from None
    except Exception as error:
        raise CodeError(
            "code_failed", f"A validator of {label(kind)} raised {describe(error)}"
        ) from None


def write(kind: Any, parsed: Any, needed: set[str] | None = None) -> Json:
    """An object as JSON. Raises if a field that users' code needs would not be read back the same.

    `needed` names those fields, and None stands for all of them.
    """
    try:
        written = codec.dump(parsed)
    except (ValueError, RecursionError) as error:
        raise InputError(f"it cannot be written as JSON ({describe(error)})") from None
    if problem := why_unstorable(written):
        raise InputError(problem)
    if needed == set():
        return written
    lost = codec.changed(kind, parsed, written)
    if needed is not None:  # The empty name stands for the whole value.
        lost = [name for name in lost if name in needed or name == ""]
    if lost:
        what = f"{label(kind)}.{lost[0]}".rstrip(".")
        raise CodeError(
            "value_changed",
            f"{what} would not reach the next step as it is: "
            "its type does not read back what it writes.",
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

    With no type, the value is checked against the recorded schema.
    """
    if problem := why_unstorable(value):
        raise InputError(problem)
    if kind is not None:
        return write(kind, parse(kind, value, done), needed)
    if shape.json_schema:
        _check_schema(shape.json_schema, value)
    return value


def refuse_forged_secrets(value: Json) -> None:
    """Refuses a value from outside that would pass for one of our secrets.

    Code gets a secret whole, and no reviewer is shown it.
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
    """A person's value without those `spare` fields that its type lacks.

    Any other field that the type lacks is refused as a misspelling. A value that is `as_written` by
    its type may also have computed fields, and fields under their serialization aliases.
    """
    schema = sent_schema(kind) if is_model(kind) else shape.json_schema
    if not (isinstance(value, dict) and "properties" in schema):
        return value
    known = _field_names(kind) if is_model(kind) and as_written else set(schema["properties"])
    if isinstance(before, dict):  # An MCP tool's schema may allow more than it lists.
        known = known | before.keys()
    value = {name: item for name, item in value.items() if name in known or name not in spare}
    unknown = sorted(value.keys() - known)
    if unknown and not schema.get("additionalProperties"):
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
    """Validates an edit of `before`, which comes in the form in which that value was shown.

    What the edit leaves alone stays as it was.
    """
    refuse_forged_secrets(edit)
    edit = _with_secrets(before, edit)
    edit = _known_fields(kind, shape, edit, ("confidence", "id"), as_written=True, before=before)
    after = validate(kind, shape, edit, done=done or frozenset(), needed=needed)
    if kind is not None and before is not None and codec.validators(kind) and not done:
        # The validators have just run a second time on the parts that were not edited.
        with suppress(InputError):
            again = codec.dump(parse(kind, before, frozenset()))
            restored = _undo_revalidation(before, again, edit, after)
            return validate(kind, shape, restored, done=ALL, needed=needed)
    return after


def _shared_keys(*values: Json) -> Iterable[Any]:
    """The keys or positions that some containers all have."""
    if all(isinstance(value, dict) for value in values):
        return [key for key in values[0] if all(key in value for value in values)]
    if all(isinstance(value, list) for value in values):
        return range(min(map(len, values)))
    return ()


def _with_secrets(before: Json, edit: Json) -> Json:
    """An edit with each secret put back that the reviewer was shown hidden, and left alone."""
    if edit == HIDDEN and isinstance(before, dict) and SECRET in before:
        return before
    for key in _shared_keys(before, edit):
        edit[key] = _with_secrets(before[key], edit[key])
    return edit


def _undo_revalidation(before: Json, again: Json, edit: Json, after: Json) -> Json:
    """Takes back what validators did a second time to the parts that were not edited.

    `again` is `before` validated once more, and `after` is `edit` validated.
    """
    if edit == before and before != again:
        return before
    for key in _shared_keys(before, again, edit, after):
        after[key] = _undo_revalidation(before[key], again[key], edit[key], after[key])
    return after


def _check_schema(schema: dict[str, Json], value: Json) -> None:
    if found := problems_with(_as_schemas_see_it(value), schema):
        raise field_error(found)


def _as_schemas_see_it(value: Json) -> Json:
    """A value with its bytes as strings, which is what they are to JSON Schema."""
    if codec.is_binary(value):
        return next(iter(value.values()))
    if isinstance(value, dict):
        return {name: _as_schemas_see_it(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_as_schemas_see_it, value))
    return value


def validators_behind(code: Code, plan: Plan, step: Step) -> Validators:
    """The validators that have been run on the values that a step reads."""

    def run_on(root: str, reader: str) -> Validators:
        if root == ITEM:  # An item was validated as part of its Parallel's list.
            parent = plan.parent_of(reader.partition(".")[0])
            return run_on(parent.each.root, parent.name) if parent and parent.each else frozenset()
        made_by = plan.steps.get(root)
        kind = None
        if root == INPUT:
            kind = code.find(plan.input.name)
        elif made_by:
            kind = code.output_type(made_by)
        branches = [run_on(branch, branch) for branch in made_by.branches] if made_by else []
        own = codec.validators(kind) if kind else frozenset()
        return own.union(*branches)

    return frozenset().union(*(run_on(source.root, step.name) for source in step.needs))


def bind(
    code: Code, calling: Calling, given: list[Any] | dict[str, Json], done: Validators
) -> tuple[dict[str, Any], Json]:
    """Binds arguments, given in order or by name, to an activity's parameters.

    Returns them by name twice: as objects, and as JSON.
    """
    parameters = code.parameters(calling)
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
        if done != ALL:
            done = done | codec.validators_run(named)
        parsed = parse(parameters, written, done)
        return dict(zip(names, dict(parsed).values(), strict=True)), codec.dump(parsed)
    except ValueError as error:
        problem = f"The arguments do not fit {calling.activity}: {error}"
        raise CodeError("code_changed", problem) from None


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
    """The arguments that `scope` has for today's function, each in its parameter's type."""
    found = code.find(function.name)
    if found is None:
        raise CodeError(
            "code_missing", f"This run needs the function {function.name}, which is gone."
        )
    given: dict[str, Any] = {}
    for name, parameter in signature(found).parameters.items():
        root = function.params.get(name)
        is_required = parameter.default is parameter.empty
        if root is None:
            if is_required:
                raise CodeError(
                    "code_changed", f"{function.name} takes `{name}`, which this run does not give."
                )
        elif root == CALLS:
            given[name] = scope.get(CALLS)
        elif root in scope:
            try:
                kind = code.find(function.classes.get(name)) or parameter.annotation
                given[name] = parse(kind, scope[root], done)
            except InputError as error:
                raise CodeError(
                    "code_changed", f"`{name}` no longer fits {function.name}: {error}"
                ) from None
        elif root.startswith("$") and SUBJECT in scope and is_required:
            given[name] = None  # The function takes an argument that the call left out.
    return given


async def run_validation(kind: Any, value: Json, work: Callable[[], T]) -> T:
    """Runs `work`, which validates a value, in a thread unless it is sure to be quick.

    Only users' own code, or a very long value, can be slow enough to need a thread.
    """
    if kind and not codec.runs_code(kind) and len(str(value)) < _QUICK_CHARACTERS:
        return work()
    return await offload(work)


async def validate_sent(
    code: Code, database: Database, shape: Shape, sent: Json, spare: str, needed: set[str] | None
) -> Json:
    """Validates a run's input, or a message. Its `spare` field is dropped if its type lacks it."""
    kind = code.find(shape.name)
    sent, done = await attestation.verify(database, sent)

    def work() -> Json:
        refuse_forged_secrets(sent)
        value = _known_fields(kind, shape, sent, [spare], as_written=done is not None)
        return validate(kind, shape, value, done=done, needed=needed)

    return await run_validation(kind, sent, work)
