"""What follows from an activity's outcome: a commit, a review, another try, or the state's failure policy."""

from batonpass.machine.engine import children, past, reviews, transitions
from batonpass.machine.engine.run import Run
from batonpass.protocol import events
from batonpass.protocol.checkpoint import ASKING, Correction, Given, Visit
from batonpass.protocol.outcomes import (
    NO_USAGE,
    Asks,
    Calls,
    Failed,
    Invalid,
    Items,
    Learned,
    Listed,
    Outcome,
    Pending,
    Produced,
    Withheld,
    failed,
)
from batonpass.protocol.plan import Step
from batonpass.protocol.values import Json, clip

MAX_BACKOFF = 60.0
PROBE_SECONDS = 4.0
MAX_RATE_LIMIT_WAIT = 24 * 3600.0
# No other model or default mends these, and a stand-in would hide them.
ALWAYS_PARKS = ("code_missing", "code_failed", "code_changed", "value_changed")


def settle(run: Run, visit: Visit, outcome: Outcome) -> None:
    if outcome.usage != NO_USAGE:
        visit.usage += outcome.usage
        run.checkpoint.usage[visit.state] = run.checkpoint.usage.get(visit.state, NO_USAGE) + outcome.usage
    visit.due = None
    if visit.child and isinstance(outcome, Produced | Failed):
        visit.child = Pending(kind="pending", run=visit.child.run, status="running", usage=visit.usage)
    match outcome:
        case Produced():
            past.add_task(run, visit, outcome.arguments, result=outcome.output)
            _take_output(run, visit, outcome)
        case Learned():
            _learn(run, visit, outcome)
        case Invalid():
            _take_invalid(run, visit, outcome)
        case Calls():
            _call_tools(run, visit, outcome)
        case Pending():
            children.wait_for(run, visit, outcome)
        case Listed():
            run.plan = outcome.plan
            transitions.restart(run, visit, "learn" if visit.lessons else "work")
            transitions.open_visit(run, visit)
        case Items():
            transitions.fan_out(run, visit, outcome.items)
        case Asks():
            visit.arguments, visit.effect = visit.arguments if outcome.effect else outcome.arguments, outcome.effect
            reviews.open_review(run, visit, outcome.about, outcome.arguments, outcome.reason)
        case Withheld() if run.step(visit).kind == "tool":
            reason = outcome.reason or "this is a rehearsal. Carry on as if it had succeeded."
            transitions.answer(run, visit, error=f"Not run: {reason}")
        case Withheld(reason=str(reason)):
            give_up(run, visit, failed("precondition_failed", reason), outcome.arguments)
        case Withheld():
            transitions.end(run, "done", f"This rehearsal stopped before {visit.state!r}, which has an effect.")
        case Failed():
            _try_again(run, visit, outcome)


def _learn(run: Run, visit: Visit, learned: Learned) -> None:
    pending = visit.lessons[0]
    if learned.observations or learned.dropped:
        event = events.Learned(source=pending.source, keys=learned.keys, observations=learned.observations)
        run.record(event.model_copy(update={"dropped": learned.dropped}) if learned.dropped else event, visit)
    if learned.next is None:
        _end_extraction(run, visit)
    else:
        pending.position = learned.next
        transitions.restart(run, visit, "learn")


def _end_extraction(run: Run, visit: Visit) -> None:
    del visit.lessons[0]
    transitions.restart(run, visit, "learn" if visit.lessons else "work")
    ruling, visit.ruling = visit.ruling, None
    if ruling:
        reviews.carry_out(run, visit, ruling)
    else:
        visit.fallback = False


def _take_output(run: Run, visit: Visit, produced: Produced) -> None:
    prompting = run.step(visit).prompting
    if produced.unusable and (agent := run.parent(visit)):
        agent.exchanges[visit.slot - 1].judged = True
    if produced.violations and prompting and not visit.given and visit.reasks < prompting.reasks:
        visit.phase, visit.proposal = "work", None
        _correct(run, visit, "requirement_broken", produced.output, " ".join(produced.violations))
    elif produced.unjudged:
        visit.phase, visit.proposal, visit.attempts = "judge", produced, 0
    else:
        _offer(run, visit, produced)


def _offer(run: Run, visit: Visit, produced: Produced) -> None:
    if reviews.doubts(run.step(visit), visit, produced):
        reviews.review_output(run, visit, produced)
    else:
        transitions.commit(run, visit, produced)


def _take_invalid(run: Run, visit: Visit, invalid: Invalid) -> None:
    prompting = run.step(visit).prompting
    if visit.phase not in ASKING or prompting is None or (visit.phase == "work" and run.step(visit).calling):
        transitions.park(run, visit, failed("code_changed", f"A value no longer fits: {invalid.reason}"))
    elif visit.phase == "work" and visit.reasks < prompting.reasks:
        _correct(run, visit, "invalid_output", invalid.answer, invalid.reason)
    else:
        failure = failed("invalid_output", invalid.reason, "never" if visit.phase == "work" else "attempt")
        failure.can_fall_back = invalid.can_fall_back
        _try_again(run, visit, failure)


def _correct(run: Run, visit: Visit, cause: str, answer: Json, reason: str) -> None:
    visit.reasks += 1
    visit.round += run.step(visit).kind == "task"
    visit.correction = Correction(answer=answer, reason=reason)
    run.record(events.Trouble(kind="retrying", cause=cause, message=reason, reasks=visit.reasks), visit)


def _call_tools(run: Run, visit: Visit, calls: Calls) -> None:
    visit.turns += 1
    visit.attempts, visit.correction, visit.failing_since = 0, None, None
    this_turn: set[str] = set()
    for call in calls.calls:
        exchange = call.model_copy(update={"number": len(visit.exchanges) + 1, "turn": visit.turns})
        judged = next((old for old in visit.exchanges if old.judged and old.digest == call.digest), None)
        visit.exchanges.append(exchange)
        if judged:
            exchange.result, exchange.error = judged.result, judged.error and clip(judged.error, 1000)
        elif call.error is None and call.digest in this_turn:
            exchange.error = "Not run: it repeats another call in the same turn."
        elif call.error is None and not call.answered:
            this_turn.add(call.digest)
            transitions.spawn(run, visit, f"{visit.state}.{call.tool}", exchange.number, arguments=call.arguments)
            continue
        past.add_call(run, visit, exchange)


def _try_again(run: Run, visit: Visit, failure: Failed) -> None:
    step = run.step(visit)
    visit.in_doubt |= failure.in_doubt and step.calling is not None
    has_way_on = step.on_failure not in ("park", "ask") and visit.phase == "work"
    goes_round = failure.breaker_open and (failure.can_fall_back or has_way_on)
    pause = None if goes_round else spend_retry(step, visit, failure)
    if failure.patience:
        visit.failing_since = visit.failing_since or run.clock()
        pause = _probe(run, visit, failure) if pause is None else pause
    if pause is None:
        give_up(run, visit, failure)
    else:
        visit.due = run.clock() + pause
        if failure.retry == "attempt":
            event = events.Trouble(kind="retrying", cause=failure.cause, message=clip(failure.message, 500))
            event.attempts, event.turn = visit.attempts, visit.turns
            run.record(event, visit)


def _probe(run: Run, visit: Visit, failure: Failed) -> float | None:
    """The seconds until the next probe of a model that is down, for a step that could only park."""
    would_park = run.step(visit).on_failure == "park" and visit.phase == "work" and not failure.can_fall_back
    patience = failure.patience * (1.5 if failure.breaker_open else 1)  # An open breaker is no news of the model.
    if not would_park or run.clock() - (visit.failing_since or 0) >= patience:
        return None
    visit.attempts += 1
    return max(failure.after, min(PROBE_SECONDS, failure.patience))


def spend_retry(step: Step, visit: Visit, failure: Failed) -> float | None:
    """Counts another try against a visit, and returns the seconds until it. None if it has no more."""
    if failure.retry == "wait" and visit.waited + failure.after <= MAX_RATE_LIMIT_WAIT:
        visit.waited += failure.after
        return failure.after
    if failure.retry == "attempt" and visit.attempts + 1 < step.attempts:
        visit.attempts += 1
        return max(failure.after, min(2.0 ** min(visit.attempts - 1, 10), MAX_BACKOFF))
    return None


def give_up(run: Run, visit: Visit, failure: Failed, arguments: Json = None) -> None:
    """Tries the fallback model if there is one, and then does as the state's `on_failure` says."""
    step = run.step(visit)
    what = f"{failure.cause}: {clip(failure.message, 300)}"
    past.add_task(run, visit, arguments or visit.arguments, error=what)
    if failure.cause in ALWAYS_PARKS or visit.phase not in ASKING or _must_be_settled(step, visit):
        transitions.park(run, visit, failure)
    elif failure.can_fall_back and not visit.fallback:
        run.record(events.Trouble(kind="falling_back", cause=failure.cause, message=clip(failure.message, 500)), visit)
        proposal = visit.proposal
        transitions.restart(run, visit, visit.phase)
        visit.fallback, visit.proposal = True, proposal
    elif visit.phase == "learn":
        transitions.degrade(run, visit, f"could not learn from {visit.lessons[0].source} ({what})")
        _end_extraction(run, visit)
    elif visit.phase == "judge" and visit.proposal:
        visit.proposal.unjudged = False
        visit.proposal.violations.append(f"The firm requirements could not be checked ({what}).")
        _offer(run, visit, visit.proposal)
    elif step.kind == "tool":
        transitions.degrade(run, visit, f"failed ({what})")
        transitions.answer(run, visit, error=f"The tool failed ({what}).")
    elif step.on_failure == "park":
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
        transitions.divert(run, visit, step.on_failure, f"The step {visit.state!r} failed ({failure.cause}).")


def _must_be_settled(step: Step, visit: Visit) -> bool:
    """An effect that may have happened cannot be passed off as a failure: an agent would simply call again."""
    effect = step.calling.effect if step.calling else "none"
    return visit.in_doubt and (effect == "unrepeatable" or (effect == "idempotent" and step.kind == "tool"))
