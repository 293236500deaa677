"""The activity behind a `Task` or a tool, and the one path that every call takes.

1. The ledger is asked what has happened already.
2. The guards: the precondition, and then approval and the origins of its targets.
3. The service's limiter and breaker.
4. The claim, which is given only if the run still wants the call.
5. The call, by the invoker for its kind of callee.
6. The record.

Steps 3 to 6 are in `effects`.
"""

import time
from functools import partial

from temporalio.service import RPCError

from batonpass.memory.beliefs.masking import Mask
from batonpass.protocol.outcomes import Asks, Outcome, Produced, Usage, Withheld, waiting
from batonpass.protocol.results import Unusable
from batonpass.protocol.values import Json, digest
from batonpass.runtime.activities import gating, guards, tracing
from batonpass.runtime.activities.attempts import as_outcome
from batonpass.runtime.activities.calls import keys
from batonpass.runtime.activities.calls.arguments import Arguments, find_arguments
from batonpass.runtime.activities.calls.carried import CarriedInvoker
from batonpass.runtime.activities.calls.child import ChildInvoker
from batonpass.runtime.activities.calls.conclude import conclude
from batonpass.runtime.activities.calls.effects import PreparedCall
from batonpass.runtime.activities.calls.invokers import FunctionInvoker, Invoker, McpInvoker
from batonpass.runtime.activities.calls.outcomes import outcome_of
from batonpass.runtime.activities.calls.results import (
    HandedOver,
    Raised,
    Result,
    Returned,
    Unfinished,
)
from batonpass.runtime.activities.calls.running import Running
from batonpass.runtime.activities.context import StepContext
from batonpass.store import claims, journal
from batonpass.store.claims import LedgerEntry
from batonpass.telemetry import spans


async def call(context: StepContext) -> Outcome:
    """Makes a visit's call. A repeat calls again only if the ledger and the `effect` allow it."""
    step = context.step
    running = Running(context)
    started = time.monotonic()
    try:
        outcome: Outcome = await _call(context, running)
    except RPCError as error:  # The ledger knows whether anything has begun.
        outcome = waiting("temporal_away", f"Temporal did not answer: {error.message}", 2)
    except Exception as error:
        outcome = as_outcome(error)
    outcome = outcome.model_copy()  # Some failures are shared constants, which must not change.
    seconds = 0 if step.child else round(time.monotonic() - started, 3)
    outcome.usage += running.usage + Usage(seconds=seconds)
    if isinstance(outcome, Produced) and step.conduct:
        outcome.confidence = running.confidence
        outcome.sensitive = running.sensitive
        outcome.fingerprint = digest(step.calling and step.calling.activity)
        if not context.job.visit.given:
            await gating.bring_to_gate(context, outcome, {})
    return outcome


async def _call(context: StepContext, running: Running) -> Outcome:
    if _stops_a_rehearsal(context):
        return Withheld(kind="withheld")
    invoker = _invoker(context, running, await find_arguments(context))
    running.inner.agents.arguments = invoker.arguments.written
    if context.job.reply:
        return await outcome_of(invoker, await conclude(invoker))
    result = await invoker.follow() or await _make(invoker)
    if isinstance(result, HandedOver):
        result = await invoker.follow() or Unfinished(
            waiting("superseded", "Another attempt took its result.", 0)
        )
    return await outcome_of(invoker, result)


async def before_making(context: StepContext) -> tuple[dict[str, Json], Outcome | None]:
    """A call's arguments, and what its guards would answer if they stopped it.

    Nothing is called or claimed.
    """
    invoker = _invoker(context, Running(context), await find_arguments(context))
    held = await _guard(invoker, has_begun=False)
    return invoker.arguments.written, held.outcome if held else None


def _stops_a_rehearsal(context: StepContext) -> bool:
    """Whether the run is a rehearsal, and the call would have a real effect."""
    step = context.step
    if not context.job.run.rehearsal:
        return False
    if step.child and step.name not in context.services.replacements:
        return False  # A rehearsal's child is a rehearsal itself.
    return step.calling is not None and step.calling.effect != "none"


def _invoker(context: StepContext, running: Running, arguments: Arguments) -> Invoker:
    step = context.step
    assert step.calling is not None
    if stand_in := context.services.replacements.get(step.name):
        return FunctionInvoker(context, running, arguments, stand_in)
    if step.callee is None:
        function = context.code.activity(step.calling.activity)
        return FunctionInvoker(context, running, arguments, function)
    if step.is_carried:
        return CarriedInvoker(context, running, arguments)
    if step.child:
        return ChildInvoker(context, running, arguments)
    return McpInvoker(context, running, arguments)


async def _make(invoker: Invoker) -> Result:
    context = invoker.context
    arguments = invoker.arguments.written
    visit = context.job.visit
    database = context.services.database
    effects = context.services.effects
    effect = None
    has_begun = False
    if invoker.has_effect:
        effect = invoker.adjust(await keys.effect_of(context, arguments))
        if visit.given:  # A person says that the effect has happened, and gives its result.
            value = await context.blobs.load(visit.given.value, secrets=True)
            effect = await keys.with_business_key(context, effect, arguments)
            return await effects.confirm(effect, value)
        # Ask without the business key for now: the guards may be all that keeps this user from
        # another's result.
        known = await database.peek(claims.ask, effect, time.time())
        if known.result:
            kept = await database.write(claims.adopt, effect, time.time())
            if kept:
                return Returned(kept, repeated=True)
        may_be_unrecorded = effect.terms.unrecorded and visit.call.in_doubt
        has_begun = bool(known.holders or visit.call.override or may_be_unrecorded)
    if held := await _guard(invoker, has_begun=has_begun):
        return held
    if effect:
        effect = await keys.with_business_key(context, effect, arguments)
    prepared = _prepare(invoker, await context.mask_for_traces())
    async with invoker.ready():
        return await effects.perform(effect, prepared, invoker.calling.service, context.caller)


async def _guard(invoker: Invoker, *, has_begun: bool) -> Unfinished | None:
    """What stops the call, or None if every guard passes.

    A call that has begun skips its precondition, since it may have changed what that reads.
    """
    context = invoker.context
    arguments = invoker.arguments
    if not has_begun:
        if await _was_withdrawn(context):
            return Unfinished(Withheld(kind="withheld", reason="it was withdrawn."))
        if refused := await _refused(invoker):
            return refused
    if context.job.visit.call.approved and arguments.are_unchanged:
        return None
    trace = await invoker.trace()
    results = [await guards.approval(context, arguments.written), trace.guarded]
    reason = " ".join(result.reason for result in results if isinstance(result, guards.Hold))
    if not reason:
        return None
    shown = await context.stash(arguments.written)
    tracing = await trace.for_a_reviewer()
    return Unfinished(
        Asks(kind="asks", about="action", arguments=shown, reason=reason, tracing=tracing)
    )


async def _was_withdrawn(context: StepContext) -> bool:
    """Whether this is a waiting call that was withdrawn, which only a reset can bring this far."""
    visit = context.job.visit
    if not (visit.waiting and visit.serial):
        return False
    return await context.services.database.read(
        journal.was_withdrawn, context.job.run.key, visit.serial
    )


async def _refused(invoker: Invoker) -> Unfinished | None:
    context = invoker.context
    arguments = invoker.arguments.written
    guarded = await guards.precondition(context, arguments)
    if isinstance(guarded, guards.Pass):
        return None
    shown = await context.stash(arguments)
    return Unfinished(Withheld(kind="withheld", reason=guarded.reason, arguments=shown))


def _prepare(invoker: Invoker, mask: Mask | None) -> PreparedCall:
    async def look_up(ledger_entry: LedgerEntry) -> Result | None:
        # If the earlier attempt did nothing, the precondition applies again.
        return await invoker.look_up(ledger_entry) or await _refused(invoker)

    is_child = invoker.context.step.child  # A child run has spans of its own.
    call = invoker.call if is_child else partial(_traced, invoker, mask)
    return PreparedCall(call, look_up if invoker.calling.lookup else None, invoker.on_claim)


async def _traced(invoker: Invoker, mask: Mask | None, ledger_entry: LedgerEntry | None) -> Result:
    about = tracing.of_call(invoker.context.job)
    with spans.span("execute_tool", about["gen_ai.tool.name"], about) as span:
        if mask is not None:
            span.set_attributes(tracing.call_content("arguments", invoker.arguments.written, mask))
        result = await invoker.call(ledger_entry)
        if isinstance(result, Raised):
            spans.fail(span, result.failure.cause)
        elif mask is not None and isinstance(result, Returned):
            kept = result.kept
            if not isinstance(kept, Unusable):
                span.set_attributes(tracing.call_content("result", kept.value, mask))
        return result
