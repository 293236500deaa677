"""What the engine is told of a call's result."""

import sys

from batonpass.errors import InputError
from batonpass.protocol.formats import format_of
from batonpass.protocol.outcomes import Asks, Outcome, Produced, UnderWay, failed, waiting
from batonpass.protocol.results import Kept, Unchecked, Unusable
from batonpass.protocol.values import Json
from batonpass.runtime.activities import outputs
from batonpass.runtime.activities.calls.child import ChildInvoker
from batonpass.runtime.activities.calls.invokers import Invoker
from batonpass.runtime.activities.calls.results import InDoubt, Raised, Result, Returned, Unfinished
from batonpass.runtime.activities.code import CodeError

_MAX_POLL_SECONDS = 60


async def outcome_of(invoker: Invoker, result: Result) -> Outcome:
    context = invoker.context
    match result:
        case Returned():
            return await _produced(invoker, result)
        case Raised() if _needs_a_person(invoker, result):
            return await _in_doubt(invoker, result.doubt)
        case Raised():
            return _failure(invoker, result)
        case InDoubt():
            asks = await _in_doubt(invoker, result.reason)
            asks.for_admins = result.for_admins
            return asks
        case Unfinished(outcome=UnderWay()):
            if not format_of(context.job.run.format).waits_for_carriers:
                pause = min(1 + context.job.visit.attempt.waited / 10, _MAX_POLL_SECONDS)
                return waiting("under_way", "The call is under way.", pause)
    assert isinstance(result, Unfinished)
    return result.outcome


def _may_have_acted(invoker: Invoker, raised: Raised) -> bool:
    """Whether the run must allow that a failed call has had its effect.

    A tool's own error never counts, since its agent is told of it. The ledger holds the doubt, in
    case the agent makes the same call again.
    """
    if raised.is_an_answer:
        return invoker.context.step.kind == "task" and invoker.calling.effect == "unrepeatable"
    return raised.failure.in_doubt


def _needs_a_person(invoker: Invoker, raised: Raised) -> bool:
    if not _may_have_acted(invoker, raised):
        return False
    return invoker.calling.effect == "unrepeatable" and not invoker.calling.lookup


def _failure(invoker: Invoker, raised: Raised) -> Outcome:
    failure = raised.failure
    if invoker.notice:
        failure = failure.model_copy(update={"message": f"{invoker.notice} {failure.message}"})
    if raised.is_an_answer and _may_have_acted(invoker, raised):
        # The next attempt asks the step's `lookup` whether the effect happened.
        return failure.model_copy(update={"retry": "attempt", "in_doubt": True})
    return failure


async def _in_doubt(invoker: Invoker, reason: str) -> Asks:
    shown = await invoker.context.stash(invoker.arguments.written)
    trace = await invoker.trace()
    tracing = await trace.for_a_reviewer()
    return Asks(kind="asks", about="effect", arguments=shown, reason=reason, tracing=tracing)


async def _produced(invoker: Invoker, returned: Returned) -> Outcome:
    context = invoker.context
    try:
        value = await _value_of(invoker, returned.kept)
        outcome: Outcome = await outputs.produce(context, value)
    except InputError as error:
        outcome = await _for_invalid_result(invoker, f"its result does not fit: {error}")
    outcome.usage = returned.usage
    if isinstance(outcome, Produced):
        outcome.repeated = returned.repeated
        outcome.degraded = returned.degraded
        outcome.notice = invoker.notice
        outcome.vouches = context.plan.traces and _vouches(invoker, returned.kept)
        if context.step.kind == "task" and context.plan.remembers_calls:
            arguments = invoker.arguments.written
            outcome.arguments = await context.blobs.stash(
                arguments, context.job.allowance // 8, sys.maxsize
            )
    return outcome


def _vouches(invoker: Invoker, kept: Kept) -> bool:
    """Whether a result may be the origin of a later call's target.

    What an agent wrote may not, and agents write the result of a child, and of a Task that wraps an
    agent.
    """
    if invoker.calling.outside or invoker.calling.masked or invoker.context.step.child:
        return False
    return not (isinstance(kept, Unchecked) and kept.secondhand)


async def _value_of(invoker: Invoker, kept: Kept) -> Json:
    match kept:
        case Unusable(cause=str(cause)) if invoker.calling.effect == "none":
            raise CodeError(cause, kept.reason)
        case Unusable():
            raise InputError(kept.reason)
        case Unchecked():
            return await outputs.validate(invoker.context, kept.value, kept.done)
    return kept.value


async def _for_invalid_result(invoker: Invoker, problem: str) -> Outcome:
    calling = invoker.calling
    if invoker.context.step.kind == "tool":
        return Produced(
            kind="output", output=f"The tool ran, but {problem}.", unusable=calling.effect != "none"
        )
    # A child's effects are not in doubt. It may simply have ended with no output.
    if isinstance(invoker, ChildInvoker):
        return failed("child_failed", f"Its child has ended, but {problem}.")
    if calling.effect == "none":
        raise CodeError("code_failed", f"{calling.activity} ran, but {problem}")
    reason = (
        f"It has happened, but {problem}. Edit to give the result. Approving will not run it again."
    )
    return await _in_doubt(invoker, reason)
