"""Adding to a run's past. Only what its plan will ask for is kept."""

from batonpass.machine.engine.run import Run
from batonpass.protocol.outcomes import Produced, ToolCallRecord
from batonpass.protocol.past import Entry, Signoff
from batonpass.protocol.threads import MessageRecord
from batonpass.protocol.values import Json, digest
from batonpass.protocol.visits import OpenReview, Output, Visit


def add(run: Run, entry: Entry) -> None:
    entry.parent = run.checkpoint.past
    run.checkpoint.past = entry.id = digest(entry.data())
    run.entries.append(entry)


def add_output(run: Run, state: str, output: Output, messages: list[MessageRecord]) -> None:
    if messages or state in run.plan.remembered:
        add(
            run,
            Entry(
                run=run.checkpoint.key,
                state=state,
                visit=output.visit,
                output=output.value,
                messages=messages,
            ),
        )


def add_call(run: Run, visit: Visit, call: ToolCallRecord) -> None:
    if run.plan.remembers_calls or (run.format.keeps_threads and run.sides.user and call.id):
        add(
            run,
            Entry(
                run=run.checkpoint.key, state=visit.state, visit=visit.id, call=call.model_copy()
            ),
        )


def add_task(
    run: Run,
    visit: Visit,
    arguments: Json,
    *,
    result: Json = None,
    error: str | None = None,
    vouches: bool = False,
) -> None:
    """What a Task did counts as soon as it is done, whatever a review then makes of its output."""
    if (step := run.step(visit)).kind == "task" and visit.phase == "work":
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
    """What a person approves in a call, or writes in an edit, is known from then on.

    An approved output is not.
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
        add(
            run,
            Entry(run=run.checkpoint.key, state="", visit=visit.id, output=value, signoff=signoff),
        )
