"""Calling a machine's plain functions: routes, checks, rules, and those for arguments and keys."""

from batonpass.machine import codec
from batonpass.protocol.plan import CALLS, SUBJECT, USER, Function
from batonpass.protocol.values import Json
from batonpass.runtime.activities import values
from batonpass.runtime.activities.context import StepContext
from batonpass.runtime.activities.isolation import offload
from batonpass.runtime.activities.past import Past


async def ask(context: StepContext, function: Function, subject: Json) -> Json:
    """Calls a function about an output, or about nothing if `subject` is None."""
    return await _ask(context, function, subject, {})


async def ask_about_call(
    context: StepContext, function: Function, arguments: dict[str, Json]
) -> Json:
    """Calls a function about a call, with the call's first argument as its subject."""
    return await _ask(context, function, next(iter(arguments.values()), None), arguments)


async def _ask(
    context: StepContext, function: Function, subject: Json, arguments: dict[str, Json]
) -> Json:
    code = context.code
    step = context.step
    waiting = context.job.visit.waiting
    past = await context.past() if CALLS in function.params.values() else Past()

    def call() -> Json:
        scope = context.values | {
            SUBJECT: subject,
            CALLS: past.calls(besides=waiting.name if waiting else None),
            USER: context.job.run.user,
        }
        scope |= {f"${name}": value for name, value in arguments.items()}
        if arguments and step.calling:
            own_type = code.parameters(step.calling)
        else:
            own_type = code.output_type(step)
        done = context.validated
        if own_type:
            done = done | codec.validators(own_type)
        return values.call(code, function, scope, done)

    return await offload(call)
