"""Calling the plain functions of a machine: routes, checks, rules, and those that give arguments
and keys.
"""

from batonpass.machine import codec
from batonpass.protocol.plan import CALLS, SUBJECT, USER, Function
from batonpass.protocol.values import Json
from batonpass.runtime.activities import values
from batonpass.runtime.activities.context import StepContext
from batonpass.runtime.activities.isolation import offload
from batonpass.runtime.activities.past import Past


async def ask(context: StepContext, function: Function, subject: Json) -> Json:
    """About an output, or about nothing."""
    return await _ask(context, function, subject, {})


async def ask_about_call(
    context: StepContext, function: Function, arguments: dict[str, Json]
) -> Json:
    """Its subject is the first argument."""
    return await _ask(context, function, next(iter(arguments.values()), None), arguments)


async def _ask(
    context: StepContext, function: Function, subject: Json, arguments: dict[str, Json]
) -> Json:
    code, step, waiting = context.code, context.step, context.job.visit.waiting
    past = await context.past() if CALLS in function.params.values() else Past()

    def call() -> Json:
        scope = context.values | {
            SUBJECT: subject,
            CALLS: past.calls(besides=waiting.name if waiting else None),
            USER: context.job.run.user,
        }
        scope |= {f"${name}": value for name, value in arguments.items()}
        own = (
            code.parameters(step.calling) if arguments and step.calling else code.output_type(step)
        )
        return values.call(
            code, function, scope, context.validated | (codec.validators(own) if own else set())
        )

    return await offload(call)
