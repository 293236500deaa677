"""How a run moves between states: entering, committing, leaving, parking and ending."""

from batonpass.machine.engine import past, rechecks, views
from batonpass.machine.engine.run import Run
from batonpass.protocol import events
from batonpass.protocol.checkpoint import Ending, Extraction, Given, Output, Phase, Refusal, Status, Visit
from batonpass.protocol.outcomes import Failed, Produced, Usage
from batonpass.protocol.plan import END, ITEM, OTHERWISE, REJECTED, Edge
from batonpass.protocol.values import Json, clip, gist, is_ref, pick, printable, size

MAX_NOTES = 5
MAX_SOURCES = 100
KEPT_REFUSALS = 50
_LOGGED = events.Committed.model_fields.keys() - {"kind"}


def enter(run: Run, target: str, notes: list[str] | None = None) -> None:
    """Starts a visit to a state, or ends the run. Whatever was active is dropped."""
    checkpoint = run.checkpoint
    if target in (END, REJECTED):
        end(run, "done" if target == END else "rejected", notes[-1] if notes else "")
        return
    _drop_all(run)
    checkpoint.visits[target] = count = checkpoint.visits.get(target, 0) + 1
    id = f"{target}#{count}"
    visit = _add(run, Visit(id=id, state=target, nonce=run.new_id(id), notes=notes or []))
    if run.plan.unlisted:
        visit.phase = "list"
    else:
        open_visit(run, visit)


def open_visit(run: Run, visit: Visit) -> None:
    step = run.step(visit)
    if step.kind == "wait":
        visit.phase = "wait"
        visit.due = run.clock() + step.timeout if step.timeout else None
        deliver(run)
    elif step.each:
        visit.phase = "split"
    elif step.kind == "parallel":
        fan_out(run, visit, [None] * len(step.branches))


def _add(run: Run, visit: Visit) -> Visit:
    run.checkpoint.active[visit.id] = visit
    visit.was_rejected = rechecks.follows_rejection(run, visit)
    run.record(events.Plain(kind="entered"), visit)
    _queue_extractions(run, visit)
    return visit


def _queue_extractions(run: Run, visit: Visit) -> None:
    """An agent first learns from whichever of its sources are new to it."""
    prompting, learned = run.step(visit).prompting, run.checkpoint.learned
    sources = prompting.learns if prompting else []
    values = views.inputs(run, visit, sources)
    for source in sources:
        if (found := values.get(source.root)) and (is_ref(found.value) or pick(found.value, source.fields)):
            mark = f"{visit.state}<{source.path}"
            if learned.get(mark) != found.visit or source.root == ITEM:
                learned[mark], visit.phase = found.visit, "learn"
                visit.lessons.append(Extraction(source=source.path))


def spawn(run: Run, parent: Visit, state: str, slot: int, *, item: Json = None, arguments: Json = None) -> None:
    id = f"{parent.id}/{slot}"
    child = Visit(id=id, state=state, nonce=run.new_id(id), parent=parent.id, slot=slot)
    child.item, child.arguments = item, arguments
    parent.phase = "join"
    _add(run, child)


def fan_out(run: Run, visit: Visit, items: list[Json]) -> None:
    visit.items = items
    _fill(run, visit)


def _fill(run: Run, visit: Visit) -> None:
    """Starts branches up to the limit, and joins them once all have finished."""
    step = run.step(visit)
    running = len(run.children(visit))
    while running < step.limit and (slot := len(visit.results)) < len(visit.items):
        visit.results.append(None)
        spawn(run, visit, step.branches[0 if step.each else slot], slot, item=visit.items[slot])
        running += 1
    if not running:
        visit.items = []
        visit.given = Given(stand_in=any(result is None or result.stand_in for result in visit.results))
        restart(run, visit, "accept")


def deliver(run: Run) -> None:
    """Hands the oldest message that fits to the Wait that the run is in."""
    for visit in run.visits("wait"):
        inbox = run.checkpoint.inbox
        if message := next((message for message in inbox if visit.state in message.fits), None):
            inbox.remove(message)
            if run.plan.dialogues:  # A conversation may go on for ever, so its steps count from the last message.
                run.checkpoint.forgiven = run.checkpoint.forgiven.model_copy(update={"steps": run.spent.steps})
            value = message.variants.get(visit.state, message.value)
            visit.given = Given(value=value, validated=message.validated, message=message.id)
            restart(run, visit, "accept")


def accept_messages(run: Run) -> None:
    """A message that is valid already, and on which no route depends, needs no activity to become an output."""
    while run.since(2) and (visit := next(iter(run.visits("accept")), None)):
        step, given = run.step(visit), visit.given
        if step.kind != "wait" or step.then.function or step.then.field or not (given and given.validated):
            return
        if is_ref(given.value) or size(given.value) > run.allowance(visit):
            return
        if any(change.event.kind == "entered" for change in run.changes):  # Each handoff gets a checkpoint of its own.
            return
        commit(run, visit, Produced(kind="output", output=given.value))


def restart(run: Run, visit: Visit, phase: Phase = "work") -> None:
    """Begins a new execution of a visit, with fresh attempts."""
    visit.phase, visit.nonce = phase, run.new_id(visit.id)
    visit.attempts = visit.reasks = 0
    visit.waited = 0
    visit.due = visit.failing_since = visit.correction = visit.failure = visit.proposal = None


def commit(run: Run, visit: Visit, produced: Produced) -> None:
    """Makes an output the state's own, and goes where it leads."""
    stand_in = bool(visit.given and visit.given.stand_in)
    rechecks.forget(run, visit)
    if visit.fallback and not stand_in:
        run.checkpoint.degraded.setdefault(visit.state, "answered by the fallback model")
    if produced.briefing and produced.briefing.cut:
        degrade(run, visit, f"saw only part of its input ({clip('; '.join(produced.briefing.cut), 300)})")
    if produced.degraded:
        degrade(run, visit, produced.degraded)
    if produced.briefing and (shown := produced.briefing.given.get("knowledge")):
        run.checkpoint.sources = list(dict.fromkeys([*run.checkpoint.sources, *shown]))[:MAX_SOURCES]
    details = produced.model_dump(mode="json", exclude_defaults=True, include=_LOGGED)
    details |= {"output": produced.output, "usage": visit.usage, "stand_in": stand_in}
    details |= {"case": produced.case} if produced.case else {}
    details |= {"message_id": visit.given.message} if visit.given and visit.given.message else {}
    run.record(events.Committed(**details), visit)
    leave(run, visit, Output(visit=visit.id, value=produced.output, stand_in=stand_in), produced.route)


def degrade(run: Run, visit: Visit, how: str) -> None:
    run.checkpoint.degraded[visit.state] = how
    run.record(events.Degraded(how=how), visit)


def leave(run: Run, visit: Visit, output: Output | None, route: str | None = None) -> None:
    checkpoint, step = run.checkpoint, run.step(visit)
    if step.kind == "tool":
        answer(run, visit, result=output.value if output else None)
    elif parent := run.parent(visit):
        del checkpoint.active[visit.id]
        parent.results[visit.slot] = output
        parent.usage += visit.usage
        _fill(run, parent)
    else:
        if output:
            checkpoint.outputs[visit.state], checkpoint.last = output, visit.state
            past.add_output(run, visit.state, output)
        else:
            checkpoint.outputs.pop(visit.state, None)
        enter(run, follow(run, visit, step.then.edges[route or OTHERWISE]))


def follow(run: Run, visit: Visit, edge: Edge) -> str:
    if edge.times is None or edge.otherwise is None:
        return edge.to
    loops, loop = run.checkpoint.loops, f"{visit.state}>{edge.to}"
    loops[loop] = loops.get(loop, 0) + 1
    return edge.to if loops[loop] <= edge.times else edge.otherwise


def answer(run: Run, call: Visit, *, result: Json = None, error: str | None = None) -> None:
    """Gives an agent the end of one tool call. It takes its next turn when it has them all."""
    agent = run.parent(call)
    assert agent is not None
    exchange = agent.exchanges[call.slot - 1]
    exchange.result, exchange.error = result, error
    past.add_call(
        run, agent, exchange.model_copy(update={"arguments": call.arguments})
    )  # As a person may have edited them.
    del run.checkpoint.active[call.id]
    if not run.children(agent):
        agent.phase = "work"


def divert(run: Run, visit: Visit, target: str, note: str) -> None:
    """Abandons the state that a visit belongs to, other branches included, and takes a note elsewhere."""
    while parent := run.parent(visit):
        visit = parent
    run.checkpoint.outputs.pop(visit.state, None)
    enter(run, target, [note])


def add_note(visit: Visit, note: str) -> None:
    visit.notes = [*visit.notes, note][-MAX_NOTES:]


def close_review(run: Run, visit: Visit, how: str) -> None:
    """Remembers how a review ended, so that a late decision can be told."""
    assert visit.review is not None
    run.checkpoint.decided = [*run.checkpoint.decided, (visit.review.id, how)][-100:]
    visit.review, visit.phase = None, "work"


def park(run: Run, visit: Visit, failure: Failed) -> None:
    """Holds a visit, as it is, until a person retries or discards the run."""
    visit.parked_in, visit.phase, visit.due = visit.phase, "parked", None
    visit.failure = failure.model_copy(update={"usage": Usage(), "message": clip(failure.message, 2000)})
    run.record(events.Trouble(kind="parked", cause=failure.cause, message=visit.failure.message), visit)


def refuse(run: Run, signal: str, reason: str, id: Json = None) -> None:
    checkpoint = run.checkpoint
    refusal = Refusal(signal=printable(clip(signal, 100)), reason=printable(clip(reason, 1000)))
    checkpoint.refused = [*checkpoint.refused, refusal][-KEPT_REFUSALS:]
    checkpoint.refusals += 1
    # A flood of junk must not become a flood of writes, but whoever sent a message or a decision must be able to learn.
    if checkpoint.refusals <= KEPT_REFUSALS or (signal in ("message", "review") and run.since(2)):
        named = {} if id is None else {"id": printable(clip(str(id), 200))}
        run.record(events.Refused(signal=refusal.signal, reason=refusal.reason, **named))


def end(run: Run, status: Status, reason: str = "") -> None:
    if run.checkpoint.ending:
        return
    _drop_all(run)
    for unread in run.checkpoint.inbox:
        refuse(run, "message", f"the run ended before a Wait took it: {gist(unread.value, 500)}")
    run.checkpoint.ending = Ending(status=status, reason=reason)
    run.record(events.Ended(status=status, reason=reason))


def _drop_all(run: Run) -> None:
    for visit in run.visits("review"):
        assert visit.review is not None
        run.record(events.ReviewChanged(kind="review_closed", review=visit.review.id), visit)
        close_review(run, visit, "closed, because the run moved on")
    run.abandoned += [visit.id for visit in run.visits() if run.step(visit).child]
    run.checkpoint.active.clear()
