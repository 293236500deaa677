"""How a run moves between states: entering, committing, leaving, parking and ending."""

from batonpass.machine.engine import answers, questions, rechecks, slots, thread, views
from batonpass.machine.engine.run import Run
from batonpass.protocol import events
from batonpass.protocol.checkpoint import CANCELLED, Ending, Refusal, Status
from batonpass.protocol.outcomes import Failed, Produced, Usage
from batonpass.protocol.plan import BACK, END, ITEM, OTHERWISE, REJECTED, Edge, Step
from batonpass.protocol.values import Json, clip, digest, gist, is_ref, pick, printable, size
from batonpass.protocol.visits import Attempt, Extraction, Given, Learning, Output, Phase, Visit

MAX_NOTES = 5
MAX_SOURCES = 100
KEPT_REFUSALS = 50
# How many times in a row a live Wait takes messages at once. After that it first pauses to gather
# more, for twice as long each time.
TAKES_BEFORE_PAUSE = 4
MAX_GATHER_SECONDS = 15
_COMMITTED_FIELDS = events.Committed.model_fields.keys() - {"kind"}


def enter(run: Run, target: str, notes: list[str] | None = None) -> None:
    """Starts a visit to a state, or ends the run.

    Whatever was active is dropped, unless it is aside.
    """
    checkpoint = run.checkpoint
    if target in (END, REJECTED):
        end(run, "done" if target == END else "rejected", notes[-1] if notes else "")
        return
    if target == BACK:
        target = run.thread.holder or run.plan.start
    _drop(run, [visit for visit in run.visits() if not visit.aside])
    if run.format.keeps_threads:
        notes = _enter_thread(run, run.plan.steps[target], notes or [])
    count = checkpoint.visits.get(target, 0) + 1
    checkpoint.visits[target] = count
    visit = Visit(id=f"{target}#{count}", state=target, notes=notes or [])
    _activate(run, visit)
    if run.plan.unlisted:
        visit.phase = "list"
    else:
        open_visit(run, visit)


def _enter_thread(run: Run, step: Step, notes: list[str]) -> list[str]:
    """Updates the thread as the run enters a step.

    Returns the notes for the new visit. An agent of the thread also gets those kept for it.
    """
    if run.checkpoint.entered_at is None or not run.checkpoint.rehearsal:
        run.checkpoint.entered_at = run.now
    holds_thread = step.prompting and step.prompting.holds_thread
    if holds_thread:
        run.thread.holder = step.name
    if step.kind == "staff" and run.hold:  # The state takes the place of a takeover.
        _drop(run, [run.hold])
    if step.history or holds_thread:
        notes = [*run.thread.notes, *notes][-MAX_NOTES:]
        run.thread.notes = []
    return notes


def open_visit(run: Run, visit: Visit) -> None:
    """Begins a visit to a Wait, Staff or Parallel. Other kinds begin with an activity."""
    step = run.step(visit)
    if step.kind == "wait":
        visit.phase = "wait"
        visit.attempt.due = run.clock() + step.timeout if step.timeout else None
        deliver(run)
    elif step.kind == "staff":
        questions.open_hold(run, visit)
    elif step.each:
        visit.phase = "split"
    elif step.kind == "parallel":
        fan_out(run, visit, [None] * len(step.branches))


def _activate(run: Run, visit: Visit, nonce: str | None = None) -> None:
    visit.attempt = Attempt(nonce=digest(nonce, visit.id) if nonce else run.new_id(visit.id))
    visit.ensure_payload(run.step(visit))
    if _is_numbered(run, visit):
        visit.serial = run.new_serial()
    run.checkpoint.active[visit.id] = visit
    visit.was_rejected = rechecks.follows_rejection(run, visit)
    run.record(events.Plain(kind="entered"), visit)
    _queue_extractions(run, visit)


def _is_numbered(run: Run, visit: Visit) -> bool:
    """Whether a new visit gets a serial.

    A tool call has one only if its agent has. So all the calls of an agent that began in an earlier
    format are known by their position, as its first ones were.
    """
    parent = run.parent(visit)
    if parent and run.step(visit).kind == "tool":
        return parent.serial is not None
    return run.format.numbers_visits


def _queue_extractions(run: Run, visit: Visit) -> None:
    """Makes a visit begin by learning from whichever of its `learns` are new to its state."""
    conduct = run.step(visit).conduct
    sources = conduct.learns if conduct else []
    values = views.inputs(run, visit, sources)
    learned = run.checkpoint.learned
    extractions = []
    for source in sources:
        found = values.get(source.root)
        if found is None:
            continue
        if not (is_ref(found.value) or pick(found.value, source.fields)):
            continue
        key = f"{visit.state}<{source.path}"
        if learned.get(key) != found.visit or source.root == ITEM:
            after = learned.get(key) if source.root == run.plan.live else None
            learned[key] = found.visit
            extractions.append(Extraction(source=source.path, after=after))
    if extractions:
        visit.phase = "learn"
        visit.learning = Learning(extractions=extractions)


def spawn(
    run: Run, parent: Visit, state: str, slot: int, item: Json = None, *, nonce: str | None = None
) -> Visit:
    """Starts a branch or a tool call, for which the parent then waits."""
    child = Visit(id=f"{parent.id}/{slot}", state=state, parent=parent.id, slot=slot, item=item)
    parent.phase = "join"
    _activate(run, child, nonce)
    return child


def fan_out(run: Run, visit: Visit, items: list[Json]) -> None:
    visit.fan_out.items = items
    fill(run, visit)


def fill(run: Run, visit: Visit) -> None:
    """Starts a Parallel's branches while there are slots, and joins them once all have finished."""
    step = run.step(visit)
    branches = visit.fan_out
    started = len(branches.results)
    free_slots = slots.share_out(run, visit)
    for slot in range(started, min(started + free_slots, len(branches.items))):
        branches.results.append(None)
        branches.working.append(slot)
        state = step.branches[0] if step.each else step.branches[slot]
        spawn(run, visit, state, slot, branches.items[slot])
    if not any(other.parent == visit.id for other in run.checkpoint.active.values()):
        branches.items = []
        is_partial = any(result is None or result.stand_in for result in branches.results)
        visit.given = Given(stand_in=is_partial)
        restart(run, visit, "accept")


def deliver(run: Run) -> None:
    """Hands the oldest message that fits to the Wait that the run is in.

    A live Wait takes all of them.
    """
    for visit in run.visits("wait"):
        if run.hold and visit.state in run.sides.waits:
            continue
        if not any(visit.state in message.fits for message in run.checkpoint.inbox):
            continue
        if run.step(visit).live and run.thread.hurried >= TAKES_BEFORE_PAUSE:
            visit.phase = "gather"
            doublings = min(run.thread.hurried - TAKES_BEFORE_PAUSE, 10)
            visit.attempt.due = run.clock() + min(0.5 * 2**doublings, MAX_GATHER_SECONDS)
        else:
            take_messages(run, visit)


def take_messages(run: Run, visit: Visit) -> None:
    checkpoint = run.checkpoint
    fitting = [message for message in checkpoint.inbox if visit.state in message.fits]
    # A conversation may go on for ever, so its budget of steps starts afresh at each message. It
    # does not in a flood, when the thread has not been at rest since the last one.
    if (run.plan.dialogues or run.plan.live) and not run.thread.hurried:
        checkpoint.spent_at_renewal = checkpoint.spent_at_renewal.model_copy(
            update={"steps": run.spent.steps}
        )
    if run.step(visit).live:
        run.thread.hurried += 1
        while len(fitting) > 1:  # Only the last message becomes the Wait's output.
            thread.pass_over(run, fitting.pop(0), visit.state, visit)
    elif not run.plan.live:
        # Any stop was for the reply to the message before. This one is owed its own answer.
        run.thread.stopping = False
    visit.given = thread.take(run, fitting[0], visit.state)
    restart(run, visit, "accept")


def accept_messages(run: Run) -> None:
    """Makes a Wait's message its output with no activity, where that is safe.

    The message must be valid already and small, and no route may depend on it.
    """
    if not run.format.accepts_messages_at_once:
        return
    while accepting := run.visits("accept"):
        visit = accepting[0]
        step = run.step(visit)
        if step.kind != "wait" or step.then.function or step.then.field:
            return
        given = visit.given
        if not (given and given.validated):
            return
        if is_ref(given.value) or size(given.value) > run.allowance(visit):
            return
        # Each handoff gets a checkpoint of its own, so an earlier one must be committed first.
        if any(change.event.kind == "entered" for change in run.changes):
            return
        commit(run, visit, Produced(kind="output", output=given.value))


def restart(
    run: Run, visit: Visit, phase: Phase = "work", proposal: Produced | None = None
) -> None:
    """Begins a new attempt at a visit."""
    visit.phase = phase
    visit.attempt = Attempt(nonce=run.new_id(visit.id), proposal=proposal)


def next_round(visit: Visit) -> None:
    """Gives a Task that is asked again a new key in the ledger.

    Under the old key it would not run, and would get the result that was turned down.
    """
    visit.call.round += 1
    if visit.serial:
        visit.call.child = None


def commit(run: Run, visit: Visit, produced: Produced) -> None:
    """Makes an output the state's own, and goes where it leads."""
    stand_in = bool(visit.given and visit.given.stand_in)
    rechecks.forget(run, visit)
    _note_degradation(run, visit, produced, stand_in=stand_in)
    _note_sources(run, produced)
    run.record(_committed_event(visit, produced, stand_in=stand_in), visit)
    if run.step(visit).kind == "tool":
        answers.record_of(run, visit).notice = produced.notice
        answers.answer(run, visit, result=produced.output, vouches=produced.vouches)
    else:
        output = Output(visit=visit.id, value=produced.output, stand_in=stand_in)
        leave(run, visit, output, produced.route)


def _note_degradation(run: Run, visit: Visit, produced: Produced, *, stand_in: bool) -> None:
    if visit.fallback and not stand_in:
        run.checkpoint.degraded.setdefault(visit.state, "answered by the fallback model")
    if produced.briefing and produced.briefing.cut:
        cuts = clip("; ".join(produced.briefing.cut), 300)
        degrade(run, visit, f"saw only part of its input ({cuts})")
    if produced.degraded:
        degrade(run, visit, produced.degraded)


def _note_sources(run: Run, produced: Produced) -> None:
    """Remembers the texts from memory that an agent was shown."""
    shown = produced.briefing.given.get("knowledge") if produced.briefing else None
    if shown:
        sources = list(dict.fromkeys([*run.checkpoint.sources, *shown]))
        run.checkpoint.sources = sources[:MAX_SOURCES]


def _committed_event(visit: Visit, produced: Produced, *, stand_in: bool) -> events.Committed:
    details = produced.model_dump(mode="json", exclude_defaults=True, include=_COMMITTED_FIELDS)
    details |= {"output": produced.output, "usage": visit.usage, "stand_in": stand_in}
    if visit.usage_learning.requests:
        details["usage_learning"] = visit.usage_learning
    if produced.case:
        details["case"] = produced.case
    if visit.given and visit.given.message:
        details["message_id"] = visit.given.message
    return events.Committed(**details)


def degrade(run: Run, visit: Visit, how: str) -> None:
    run.checkpoint.degraded[visit.state] = how
    run.record(events.Degraded(how=how), visit)


def leave(run: Run, visit: Visit, output: Output | None, route: str | None = None) -> None:
    """Ends a visit. A branch reports to its Parallel, and a state leads to the next."""
    checkpoint = run.checkpoint
    step = run.step(visit)
    if parent := run.parent(visit):
        del checkpoint.active[visit.id]
        parent.fan_out.results[visit.slot] = output
        parent.usage += visit.usage
        fill(run, parent)
        return
    if output:
        checkpoint.outputs[visit.state] = output
        checkpoint.last = visit.state
        thread.add_output(run, visit, output)
        if step.prompting and step.prompting.holds_thread and not output.stand_in:
            thread.note_answer(run)
    else:
        checkpoint.outputs.pop(visit.state, None)
    edge = step.then.edges[route or OTHERWISE]
    enter(run, follow(run, visit, edge))


def follow(run: Run, visit: Visit, edge: Edge) -> str:
    """The state to which an edge leads this time. For a `Loop`, it also counts the pass."""
    if edge.times is None or edge.otherwise is None:
        return edge.to
    loops = run.checkpoint.loops
    loop = f"{visit.state}>{edge.to}"
    loops[loop] = loops.get(loop, 0) + 1
    return edge.to if loops[loop] <= edge.times else edge.otherwise


def divert(run: Run, visit: Visit, target: str, note: str) -> None:
    """Abandons a visit's whole state, other branches included, and enters another with a note."""
    run.checkpoint.outputs.pop(run.root_of(visit).state, None)
    enter(run, target, [note])


def add_note(visit: Visit, note: str) -> None:
    visit.notes = [*visit.notes, note][-MAX_NOTES:]


def park(run: Run, visit: Visit, failure: Failed) -> None:
    """Holds a visit, as it is, until a person retries or discards the run."""
    failure = failure.model_copy(update={"usage": Usage(), "message": clip(failure.message, 2000)})
    visit.attempt.failure = failure
    visit.attempt.parked_in = visit.phase
    visit.attempt.due = None
    visit.phase = "parked"
    run.record(events.Trouble(kind="parked", cause=failure.cause, message=failure.message), visit)


def refuse(
    run: Run, signal: str, reason: str, id: Json = None, *, is_awaited: bool = False
) -> None:
    """Records that a signal was refused. `is_awaited` says that its sender will look for that."""
    checkpoint = run.checkpoint
    refusal = Refusal(signal=printable(clip(signal, 100)), reason=printable(clip(reason, 1000)))
    checkpoint.refused = [*checkpoint.refused, refusal][-KEPT_REFUSALS:]
    checkpoint.refusals += 1
    # A flood of junk must not become a flood of writes, so only the first refusals become events.
    # But whoever sent a message or a decision must always be able to learn that it was refused.
    if signal in ("message", "review") and run.format.logs_every_refusal:
        is_awaited = True
    if signal in ("say", "withdraw") and run.format.keeps_threads:
        is_awaited = True
    if checkpoint.refusals <= KEPT_REFUSALS or is_awaited:
        named = {} if id is None else {"id": printable(clip(str(id), 200))}
        run.record(events.Refused(signal=refusal.signal, reason=refusal.reason, **named))


def end(run: Run, status: Status, reason: str = "", *, withheld: bool = False) -> None:
    if run.checkpoint.ending:
        return
    for tool in run.waiting_calls:
        if tool.waiting and not tool.waiting.begun:
            answers.withdraw(run, tool, "the run's end")
    _drop(run, run.visits())
    for unread in run.checkpoint.inbox:
        id = unread.said.id if unread.said else None
        why = f"the run ended before a Wait took it: {gist(unread.value, 500)}"
        refuse(run, "message", why, id)
    run.checkpoint.ending = Ending(status=status, reason=reason, withheld=withheld)
    run.record(events.Ended(status=status, reason=reason))


def cancel(run: Run) -> None:
    main = run.main
    if main and main.phase == "work":
        has_thread = run.format.keeps_threads and run.sides.waits
        if has_thread and run.step(main).prompting:
            thread.record_stop(run, main, "cancel")
    end(run, "cancelled", CANCELLED)


def _drop(run: Run, visits: list[Visit]) -> None:
    for visit in visits:
        questions.call_off(run, visit, "closed, because the run moved on")
        if run.step(visit).child or run.step(visit).is_carried:
            run.abandoned.append(visit.id)
        del run.checkpoint.active[visit.id]
