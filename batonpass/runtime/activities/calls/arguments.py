"""A call's arguments, by name: as objects for the user's function, and as JSON for the record."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from batonpass.errors import InputError
from batonpass.machine import codec
from batonpass.protocol.plan import CONVERSATION, INPUT, Calling, Shape, Step
from batonpass.protocol.values import Json, reveal
from batonpass.runtime.activities import rules, values
from batonpass.runtime.activities.code import CodeError
from batonpass.runtime.activities.context import StepContext
from batonpass.runtime.activities.isolation import offload


@dataclass(frozen=True)
class Arguments:
    typed: dict[str, Any]
    written: dict[str, Json]
    # The arguments are those that the visit holds, which are what any reviewer was shown.
    are_unchanged: bool


async def find_arguments(context: StepContext) -> Arguments:
    """The arguments that the visit holds, or else those from the step's `args` or `sees`."""
    step = context.step
    calling = step.calling
    assert calling is not None
    held = await context.blobs.load(context.job.visit.call.arguments, secrets=True)
    if held is not None:
        work = partial(_bind, context, calling, held, codec.ALL)
        typed, written = await values.run_validation(context.code.parameters(calling), held, work)
        return Arguments(typed, written, are_unchanged=written == held)
    if calling.args:
        returned = await rules.ask(context, calling.args, None)
    else:
        returned = tuple(map(context.read, step.sees))
    mask = None
    if calling.masked and step.conduct:
        mask = (await context.profile()).mask(step.conduct.grant.reads)

    def bind() -> tuple[dict[str, Any], dict[str, Json]]:
        found = list(returned) if isinstance(returned, tuple) else [returned]
        done = context.validated
        if mask is not None:
            done |= codec.validators_run(found)
            found = [mask.value(_without_conversation(context, codec.dump(item))) for item in found]
        return _bind(context, calling, found, done)

    typed, written = await offload(bind)
    return Arguments(typed, written, are_unchanged=False)


def _bind(
    context: StepContext,
    calling: Calling,
    found: list[Any] | dict[str, Json],
    done: codec.Validators,
) -> tuple[dict[str, Any], dict[str, Json]]:
    if context.code.parameters(calling):
        return values.bind(context.code, calling, found, done)
    named = _untyped(context.step, found)
    return reveal(named), named


def _without_conversation(context: StepContext, value: Json) -> Json:
    if isinstance(value, dict) and CONVERSATION in value and INPUT in context.values:
        return {name: item for name, item in value.items() if name != CONVERSATION}
    return value


def _untyped(step: Step, found: list[Any] | dict[str, Json]) -> dict[str, Json]:
    """The arguments by name for a `Remote` or an MCP tool, whose parameters have no types here."""
    assert step.calling
    assert step.callee
    if isinstance(found, dict):
        if step.kind != "task":
            return found
        # Shorter names first, so that `argument_10` comes after `argument_9`.
        names = sorted(found, key=lambda name: (len(name), name))
        return {name: found[name] for name in names}
    written = values.write(Any, found, set())
    if step.callee.kind == "remote":
        return {f"argument_{number}": value for number, value in enumerate(written, 1)}
    try:
        shape = Shape(json_schema=step.calling.parameters)
        return dict(values.validate(None, shape, written[0] if written else {}))
    except InputError as error:
        raise CodeError(
            "code_changed", f"The arguments do not fit {step.calling.activity}: {error}"
        ) from None


def positional(step: Step, arguments: dict[str, Json]) -> list[Json]:
    """The arguments in order, for another worker. A tool's go to a `Remote` as one object."""
    is_whole = step.kind == "tool" and step.callee and step.callee.kind == "remote"
    return list(reveal([arguments] if is_whole else list(arguments.values())))
