"""What follows an activity's outcome: a commit, a review, a retry or the failure policy."""

from batonpass.errors import RefusedError
from batonpass.machine.engine import (
    answers,
    children,
    past,
    questions,
    reviews,
    transitions,
    turns,
    waiting,
)
from batonpass.machine.engine.run import Run
from batonpass.protocol import events
from batonpass.protocol.outcomes import (
    NO_USAGE,
    Asks,
    Calls,
    ChildRunning,
    Failed,
    Invalid,
    Items,
    Listed,
    Observed,
    Outcome,
    Produced,
    ToolCallRecord,
    UnderWay,
    Withheld,
    failed,
)
from batonpass.protocol.plan import ADMINS, ReviewRule, Step
from batonpass.protocol.values import Json, clip
from batonpass.protocol.visits import (
    ASKING,
    Attempt,
    CallPayload,
    Correction,
    Given,
    Learning,
    Visit,
)

MAX_BACKOFF = 60.0
PROBE_SECONDS = 4.0
MAX_RATE_LIMIT_WAIT = 24 * 3600.0
# No other model or default mends a failure with one of these causes, and a stand-in would hide it.
ALWAYS_PARKS = ("code_missing", "code_failed", "code_changed", "value_changed", "callee_stuck")


def charge(run: Run, visit: Visit, outcome: Outcome) -> None:
    """Adds what an activity used to its visit and to its state."""
    if outcome.usage != NO_USAGE:
        visit.usage += outcome.usage
        if visit.phase == "learn" and run.format.counts_learning_apart:
            visit.usage_learning += outcome.usage
        usage = run.checkpoint.usage
        usage[visit.state] = usage.get(visit.state, NO_USAGE) + outcome.usage


def settle(run: Run, visit: Visit, outcome: Outcome) -> None:
    """Applies the outcome of a visit's activity to the run."""
    charge(run, visit, outcome)
    visit.attempt.due = None
    if isinstance(visit.payload, CallPayload):
        _stop_waiting(visit, outcome)
    match outcome:
        case Produced():
            past.add_task(
                run, visit, outcome.arguments, result=outcome.output, vouches=outcome.vouches
            )
            _take_output(run, visit, outcome)
        case Observed():
            _learn(run, visit, outcome)
        case Invalid():
            _take_invalid(run, visit, outcome)
        case Calls():
            _call_tools(run, visit, outcome)
        case ChildRunning():
            children.wait_for_child(run, visit, outcome)
        case UnderWay():
            children.wait_for_carrier(run, visit, outcome)
        case Listed():
            run.plan = outcome.plan
            transitions.restart(run, visit, "learn" if visit.learning else "work")
            transitions.open_visit(run, visit)
        case Items():
            transitions.fan_out(run, visit, outcome.items)
        case Asks():
            _ask_a_person(run, visit, outcome)
        case Withheld() if run.step(visit).kind == "tool":
            reason = outcome.reason or "this is a rehearsal. Carry on as if it had succeeded."
            answers.answer(run, visit, error=f"Not run: {reason}")
        case Withheld(reason=str(reason)):
            give_up(run, visit, failed("precondition_failed", reason), outcome.arguments)
        case Withheld():
            reason = f"This rehearsal stopped before {visit.state!r}, which has an effect."
            transitions.end(run, "done", reason, withheld=True)
        case Failed(cause="cancelled"):
            transitions.cancel(run)
        case Failed():
            _retry_or_give_up(run, visit, outcome)


def _stop_waiting(visit: Visit, outcome: Outcome) -> None:
    """Forgets a call's carrier. Once its child has ended, keeps only the child's key and usage."""
    visit.call.carrier = None
    if visit.child and isinstance(outcome, Produced | Failed):
        usage = visit.child.usage + outcome.usage
        visit.call.child = ChildRunning(
            kind="pending", run=visit.child.run, status="running", usage=usage
        )


def _ask_a_person(run: Run, visit: Visit, asks: Asks) -> None:
    """Opens a review of a call.

    The call keeps the arguments that are shown, so that it is made with those and no others.
    """
    call = visit.call
    call.inner = asks.effect
    call.tracing = asks.tracing
    if asks.about == "effect" or asks.effect:
        answers.note_doubt(run, visit)
    details = {}
    if not asks.effect:
        call.arguments = asks.arguments
    if asks.about == "action" and asks.effect:
        details["inner"] = True
        call.made = asks.made
    elif asks.about == "action":
        call.approved = False
    if asks.for_admins:
        questions.ask(run, visit, asks.about, ReviewRule(to=ADMINS), asks.arguments, asks.reason)
    else:
        reviews.open_review(run, visit, asks.about, asks.arguments, asks.reason, **details)
    if asks.about == "action" and visit.waiting:
        visit.waiting.begun = call.in_doubt
    elif asks.about == "action" and waiting.may_wait(run, visit):
        waiting.set_aside(run, visit)


def _learn(run: Run, visit: Visit, learned: Observed) -> None:
    assert visit.learning is not None
    extraction = visit.learning.extractions[0]
    if learned.observations or learned.dropped:
        event = events.Learned(
            source=extraction.source, keys=learned.keys, observations=learned.observations
        )
        if learned.dropped:
            event.dropped = learned.dropped
        run.record(event, visit)
    if learned.next is None:
        _end_extraction(run, visit, visit.learning)
    else:
        extraction.position = learned.next
        transitions.restart(run, visit, "learn")


def _end_extraction(run: Run, visit: Visit, learning: Learning) -> None:
    del learning.extractions[0]
    if not learning.extractions:
        visit.learning = None
    transitions.restart(run, visit, "learn" if visit.learning else "work")
    if learning.decision:
        reviews.carry_out(run, visit, learning.decision)
    else:
        visit.fallback = False


def _take_output(run: Run, visit: Visit, produced: Produced) -> None:
    if produced.unusable and visit.parent:
        answers.record_of(run, visit).overruled = True
    if produced.violations and not visit.given and may_ask_again(run.step(visit), visit):
        visit.phase = "work"
        visit.attempt.proposal = None
        _ask_again(run, visit, "requirement_broken", produced.output, " ".join(produced.violations))
    elif produced.unjudged:
        visit.phase = "judge"
        visit.attempt.proposal = produced
        visit.attempt.retries = 0
    else:
        _review_or_commit(run, visit, produced)


def may_ask_again(step: Step, visit: Visit) -> bool:
    return step.conduct is not None and visit.attempt.reasks < step.conduct.reasks


def _review_or_commit(run: Run, visit: Visit, produced: Produced) -> None:
    if reviews.doubts(run.step(visit), visit, produced):
        reviews.review_output(run, visit, produced)
        return
    failure = None if visit.given else turns.count_route(run, visit, produced.route)
    if failure:
        give_up(run, visit, failure)
    else:
        transitions.commit(run, visit, produced)


def _take_invalid(run: Run, visit: Visit, invalid: Invalid) -> None:
    step = run.step(visit)
    is_calling = visit.phase == "work" and step.calling is not None
    is_from_model = visit.phase in ASKING and step.conduct is not None and not is_calling
    if not is_from_model:
        failure = failed("code_changed", f"A value no longer fits: {invalid.reason}")
        transitions.park(run, visit, failure)
    elif visit.phase == "work" and may_ask_again(step, visit):
        _ask_again(run, visit, "invalid_output", invalid.answer, invalid.reason)
    else:
        failure = failed(
            "invalid_output", invalid.reason, "never" if visit.phase == "work" else "attempt"
        )
        failure.can_fall_back = invalid.can_fall_back
        _retry_or_give_up(run, visit, failure)


def _ask_again(run: Run, visit: Visit, cause: str, answer: Json, reason: str) -> None:
    attempt = visit.attempt
    attempt.reasks += 1
    attempt.correction = Correction(answer=answer, reason=reason)
    if run.step(visit).kind == "task":
        transitions.next_round(visit)
    run.record(
        events.Trouble(kind="retrying", cause=cause, message=reason, reasks=attempt.reasks), visit
    )


def _call_tools(run: Run, visit: Visit, calls: Calls) -> None:
    """Starts a visit for each tool call of an agent's turn, or answers the call at once."""
    agent = visit.agent
    attempt = visit.attempt
    hands_off = any(call.hands_to for call in calls.calls)
    if hands_off and (failure := turns.too_many_handoffs(run)):
        give_up(run, visit, failure)
        return
    for tool in run.waiting_calls:
        if tool.waiting and tool.waiting.name in calls.begun:
            tool.waiting.begun = True
    agent.turns += 1
    attempt.retries = 0
    attempt.correction = None
    attempt.failing_since = None
    started: set[str] = set()  # The digests of this turn's calls that have a visit.
    for call in calls.calls:
        record = call.model_copy(update={"number": len(agent.calls) + 1, "turn": agent.turns})
        agent.calls.append(record)
        if call.hands_to:
            agent.hands_to = agent.hands_to or call.hands_to
        elif _answer_without_calling(run, visit, record, started):
            past.add_call(run, visit, record)
        else:
            started.add(call.digest)
            state = f"{visit.state}.{call.tool}"
            tool = transitions.spawn(run, visit, state, record.number, nonce=calls.nonce)
            tool.call.arguments = call.arguments


def _answer_without_calling(
    run: Run, visit: Visit, record: ToolCallRecord, started: set[str]
) -> bool:
    """Gives an agent's latest call its answer if the tool is not to run, and says if it did."""
    if record.withdraws:
        _withdraw(run, visit, record)
        return True
    if waiting_call := waiting.same_as(run, record.digest):
        record.waits_as = waiting_call.name
        record.error = waiting.still_waits(waiting_call)
        return True
    if overruled := _overruled_before(visit.agent.calls[:-1], record):
        record.result = overruled.result
        record.error = overruled.error and clip(overruled.error, 1000)
        return True
    if record.error is not None:  # The agent's activity found the call wrong.
        return True
    if record.digest in started:
        record.error = "Not run: it repeats another call in the same turn."
        return True
    return record.continues_result


def _overruled_before(earlier: list[ToolCallRecord], call: ToolCallRecord) -> ToolCallRecord | None:
    """An identical earlier call that a person rejected or edited, whose answer stands."""
    return next((old for old in earlier if old.overruled and old.digest == call.digest), None)


def _withdraw(run: Run, visit: Visit, record: ToolCallRecord) -> None:
    try:
        name = waiting.withdraw(run, record.arguments.get("call"), visit.state)
    except RefusedError as refusal:
        record.error = f"Not withdrawn: {refusal}."
    else:
        record.result = f"{name} is withdrawn, and will not run."


def _retry_or_give_up(run: Run, visit: Visit, failure: Failed) -> None:
    step = run.step(visit)
    attempt = visit.attempt
    if failure.in_doubt and step.calling:
        visit.call.in_doubt = True
    # Behind an open breaker, a step that has another way on takes it at once.
    has_other_way = step.on_failure not in ("park", "ask") and visit.phase == "work"
    skips_retries = failure.breaker_open and (failure.can_fall_back or has_other_way)
    pause = None if skips_retries else spend_retry(step, attempt, failure)
    if failure.patience:
        attempt.failing_since = attempt.failing_since or run.clock()
        if pause is None:
            pause = _next_probe(run, visit, failure)
    if pause is None:
        give_up(run, visit, failure)
        return
    attempt.due = run.clock() + pause
    if failure.retry == "attempt":
        event = events.Trouble(
            kind="retrying", cause=failure.cause, message=clip(failure.message, 500)
        )
        event.attempts = attempt.retries
        event.turn = visit.agent.turns if step.kind == "agent" else 0
        run.record(event, visit)


def _next_probe(run: Run, visit: Visit, failure: Failed) -> float | None:
    """Counts another probe of a model that is down, and returns the seconds until it.

    Returns None once patience has run out, or if the step can do anything but park.
    """
    would_park = (
        run.step(visit).on_failure == "park" and visit.phase == "work" and not failure.can_fall_back
    )
    # A call that an open breaker stopped says nothing about the model, so wait longer.
    patience = failure.patience * (1.5 if failure.breaker_open else 1)
    if not would_park or run.clock() - (visit.attempt.failing_since or 0) >= patience:
        return None
    visit.attempt.retries += 1
    return max(failure.after, min(PROBE_SECONDS, failure.patience))


def spend_retry(step: Step, attempt: Attempt, failure: Failed) -> float | None:
    """Counts another try, and returns the seconds until it. None if there are no more."""
    if failure.retry == "wait" and attempt.waited + failure.after <= MAX_RATE_LIMIT_WAIT:
        attempt.waited += failure.after
        return failure.after
    if failure.retry == "attempt" and attempt.retries + 1 < step.attempts:
        attempt.retries += 1
        return max(failure.after, min(2.0 ** min(attempt.retries - 1, 10), MAX_BACKOFF))
    return None


def give_up(run: Run, visit: Visit, failure: Failed, arguments: Json = None) -> None:
    """Tries the fallback model if there is one, and then does as the state's `on_failure` says."""
    step = run.step(visit)
    proposal = visit.attempt.proposal
    what = f"{failure.cause}: {clip(failure.message, 300)}"
    if step.calling:
        past.add_task(run, visit, arguments or visit.call.arguments, error=what)
    if failure.cause in ALWAYS_PARKS or visit.phase not in ASKING or _must_be_settled(step, visit):
        transitions.park(run, visit, failure)
    elif failure.can_fall_back and not visit.fallback:
        message = clip(failure.message, 500)
        run.record(events.Trouble(kind="falling_back", cause=failure.cause, message=message), visit)
        transitions.restart(run, visit, visit.phase, proposal)
        visit.fallback = True
    elif turns.answer_as_refused(run, visit, failure):
        return
    elif visit.phase == "learn" and visit.learning:
        source = visit.learning.extractions[0].source
        transitions.degrade(run, visit, f"could not learn from {source} ({what})")
        _end_extraction(run, visit, visit.learning)
    elif visit.phase == "judge" and proposal:
        proposal.unjudged = False
        unchecked = "What it says" if step.is_grounded else "The firm requirements"
        proposal.violations.append(f"{unchecked} could not be checked ({what}).")
        _review_or_commit(run, visit, proposal)
    elif step.kind == "tool":
        transitions.degrade(run, visit, f"failed ({what})")
        answers.note_doubt(run, visit)
        error = f"The tool failed ({failure.cause}: {clip(failure.message, 1000)})."
        answers.answer(run, visit, error=error)
    else:
        _apply_failure_policy(run, visit, failure, what)


def _apply_failure_policy(run: Run, visit: Visit, failure: Failed, what: str) -> None:
    step = run.step(visit)
    if step.on_failure == "park":
        transitions.park(run, visit, failure)
    elif step.on_failure == "ask":
        reviews.open_review(run, visit, "failure", None, f"{visit.state!r} failed ({what}).")
    elif step.on_failure == "default":
        transitions.degrade(run, visit, f"used its default ({what})")
        visit.given = Given(value=step.default, stand_in=True)
        transitions.restart(run, visit, "accept")
    elif step.on_failure == "skip":
        transitions.degrade(run, visit, f"skipped ({what})")
        transitions.leave(run, visit, None)
    else:
        transitions.degrade(run, visit, f"gave way to {step.on_failure} ({what})")
        note = f"The step {visit.state!r} failed ({failure.cause})."
        transitions.divert(run, visit, step.on_failure, note)


def _must_be_settled(step: Step, visit: Visit) -> bool:
    """Whether a call may have had its effect, so that a person must look at it.

    Such a call cannot be reported as a failure, since an agent would simply make it again.
    """
    if step.calling is None or not visit.call.in_doubt:
        return False
    effect = step.calling.effect
    return effect == "unrepeatable" or (effect == "idempotent" and step.kind == "tool")
