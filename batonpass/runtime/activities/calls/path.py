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
    """A repeat makes the call again only if its `effect` allows; the ledger decides."""
    step, running, started = context.step, Running(context), time.monotonic()
    try:
        outcome: Outcome = await _call(context, running)
    except RPCError as error:  # The ledger knows whether anything has begun.
        outcome = waiting("temporal_away", f"Temporal did not answer: {error.message}", 2)
    except Exception as error:
        outcome = as_outcome(error)
    outcome = outcome.model_copy()  # Some failures are constants.
    outcome.usage += running.usage + Usage(
        seconds=0 if step.child else round(time.monotonic() - started, 3)
    )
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
    """A rehearsal's child is a rehearsal itself."""
    step = context.step
    is_child = step.child and step.name not in context.services.replacements
    return bool(
        context.job.run.rehearsal
        and step.calling
        and step.calling.effect != "none"
        and not is_child
    )


def _invoker(context: StepContext, running: Running, arguments: Arguments) -> Invoker:
    step = context.step
    assert step.calling is not None
    if stand_in := context.services.replacements.get(step.name):
        return FunctionInvoker(context, running, arguments, stand_in)
    if step.callee is None:
        return FunctionInvoker(
            context, running, arguments, context.code.activity(step.calling.activity)
        )
    if step.is_carried:
        return CarriedInvoker(context, running, arguments)
    if step.child:
        return ChildInvoker(context, running, arguments)
    return McpInvoker(context, running, arguments)


async def _make(invoker: Invoker) -> Result:
    context, arguments = invoker.context, invoker.arguments.written
    visit, database, effects = (
        context.job.visit,
        context.services.database,
        context.services.effects,
    )
    effect = (
        invoker.adjust(await keys.effect_of(context, arguments)) if invoker.has_effect else None
    )
    has_begun = False
    if effect and visit.given:
        value = await context.blobs.load(visit.given.value, secrets=True)
        return await effects.confirm(
            await keys.with_business_key(context, effect, arguments), value
        )
    if effect:
        # Not yet by its business key: the guards may be all that keeps this user from another's
        # result.
        known = await database.peek(claims.ask, effect, time.time())
        if known.result and (kept := await database.write(claims.adopt, effect, time.time())):
            return Returned(kept, repeated=True)
        has_begun = bool(
            known.holders
            or visit.call.override
            or (effect.terms.unrecorded and visit.call.in_doubt)
        )
    if held := await _guard(invoker, has_begun=has_begun):
        return held
    if effect:
        effect = await keys.with_business_key(context, effect, arguments)
    act = _act(invoker, await context.mask_for_traces())
    async with invoker.ready():
        return await effects.perform(effect, act, invoker.calling.service, context.caller)


async def _guard(invoker: Invoker, *, has_begun: bool) -> Unfinished | None:
    """A call that has begun may itself have changed what its precondition reads."""
    context, arguments = invoker.context, invoker.arguments
    if not has_begun and await _was_withdrawn(context):
        return Unfinished(Withheld(kind="withheld", reason="it was withdrawn."))
    if not has_begun and (refused := await _refused(invoker)):
        return refused
    if context.job.visit.call.approved and arguments.are_unchanged:
        return None
    trace = await invoker.trace()
    results = await guards.approval(context, arguments.written), trace.guarded
    reason = " ".join(result.reason for result in results if isinstance(result, guards.Hold))
    if not reason:
        return None
    shown, tracing = await context.stash(arguments.written), await trace.for_a_reviewer()
    return Unfinished(
        Asks(kind="asks", about="action", arguments=shown, reason=reason, tracing=tracing)
    )


async def _was_withdrawn(context: StepContext) -> bool:
    """Only after a reset can such a call get this far."""
    visit = context.job.visit
    if not (visit.waiting and visit.serial):
        return False
    return await context.services.database.read(
        journal.was_withdrawn, context.job.run.key, visit.serial
    )


async def _refused(invoker: Invoker) -> Unfinished | None:
    context, arguments = invoker.context, invoker.arguments.written
    guarded = await guards.precondition(context, arguments)
    if isinstance(guarded, guards.Pass):
        return None
    return Unfinished(
        Withheld(kind="withheld", reason=guarded.reason, arguments=await context.stash(arguments))
    )


def _act(invoker: Invoker, mask: Mask | None) -> PreparedCall:
    async def look_up(finding: LedgerEntry) -> Result | None:
        """If the earlier attempt did nothing, the precondition has its say again."""
        return await invoker.look_up(finding) or await _refused(invoker)

    is_child = invoker.context.step.child  # It has spans of its own.
    call = invoker.call if is_child else partial(_traced, invoker, mask)
    return PreparedCall(call, look_up if invoker.calling.lookup else None, invoker.on_claim)


async def _traced(invoker: Invoker, mask: Mask | None, finding: LedgerEntry | None) -> Result:
    about = tracing.of_call(invoker.context.job)
    with spans.span("execute_tool", about["gen_ai.tool.name"], about) as span:
        if mask is not None:
            span.set_attributes(tracing.call_content("arguments", invoker.arguments.written, mask))
        result = await invoker.call(finding)
        if isinstance(result, Raised):
            spans.fail(span, result.failure.cause)
        elif (
            mask is not None
            and isinstance(result, Returned)
            and not isinstance(result.kept, Unusable)
        ):
            span.set_attributes(tracing.call_content("result", result.kept.value, mask))
        return result
