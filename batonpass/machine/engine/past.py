"""Adding to a run's past. Only what its plan will ask for is kept."""

from batonpass.machine.engine.run import Run
from batonpass.protocol.outcomes import Produced, ToolCallRecord
from batonpass.protocol.past import Entry, Signoff
from batonpass.protocol.threads import MessageRecord
from batonpass.protocol.values import Json, digest
from batonpass.protocol.visits import OpenReview, Output, Visit


def add(run: Run, entry: Entry) -> None:
    entry.parent = run.checkpoint.past
    entry.id = digest(entry.data())
    run.checkpoint.past = entry.id
    run.entries.append(entry)


def add_output(run: Run, state: str, output: Output, messages: list[MessageRecord]) -> None:
    if messages or state in run.plan.remembered:
        entry = Entry(
            run=run.checkpoint.key,
            state=state,
            visit=output.visit,
            output=output.value,
            messages=messages,
        )
        add(run, entry)


def add_call(run: Run, visit: Visit, call: ToolCallRecord) -> None:
    # A thread keeps its agents' calls. A Task's call has no id.
    if run.plan.remembers_calls or (run.format.keeps_threads and run.sides.user and call.id):
        key = run.checkpoint.key
        add(run, Entry(run=key, state=visit.state, visit=visit.id, call=call.model_copy()))


def add_task(
    run: Run,
    visit: Visit,
    arguments: Json,
    *,
    result: Json = None,
    error: str | None = None,
    vouches: bool = False,
) -> None:
    """Records a Task's call as soon as it is made, whatever a review then makes of its output."""
    step = run.step(visit)
    if step.kind == "task" and visit.phase == "work":
        call = ToolCallRecord(
            id="",
            tool=step.tool_name,
            arguments=arguments,
            result=result,
            error=error,
            vouches=vouches,
        )
        add_call(run, visit, call)


def add_signoff(run: Run, visit: Visit, review: OpenReview, by: str, edit: Produced | None) -> None:
    """Records what a person approved in a call, or wrote in an edit, as a known origin.

    An output that was only approved is no origin.
    """
    shows_arguments = review.kind == "action" or (review.kind == "effect" and edit is None)
    signoff = Signoff(by=by)
    if shows_arguments and visit.tracing:
        signoff.targets = visit.tracing.targets
    if edit:
        signoff.is_edit = True
        signoff.before = review.output
    if run.plan.traces and (edit or signoff.targets != []):
        value = edit.output if edit else review.output
        key = run.checkpoint.key
        add(run, Entry(run=key, state="", visit=visit.id, output=value, signoff=signoff))
