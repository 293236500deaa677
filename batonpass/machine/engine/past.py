"""Adding to a run's past. Only what its plan will ask for is kept."""

from batonpass.machine.engine.run import Run
from batonpass.protocol.outcomes import ToolCallRecord
from batonpass.protocol.past import LOST, Entry
from batonpass.protocol.plan import INPUT
from batonpass.protocol.values import Json, digest
from batonpass.protocol.visits import Output, Visit


def _add(run: Run, entry: Entry) -> None:
    entry.parent = run.checkpoint.past
    run.checkpoint.past = entry.id = digest(entry.data())
    run.entries.append(entry)


def begin(run: Run) -> None:
    """A run with no past, or whose past is lost, starts one from what its checkpoint holds."""
    checkpoint = run.checkpoint
    if checkpoint.past in (None, LOST):
        add_output(run, INPUT, Output(visit=INPUT, value=checkpoint.input))
        for state in sorted(checkpoint.outputs, key=lambda state: (state == checkpoint.last, state)):
            add_output(run, state, checkpoint.outputs[state])


def add_output(run: Run, state: str, output: Output) -> None:
    if state in run.plan.remembered:
        _add(run, Entry(run=run.checkpoint.key, state=state, visit=output.visit, output=output.value))


def add_call(run: Run, visit: Visit, call: ToolCallRecord) -> None:
    if run.plan.remembers_calls:
        _add(run, Entry(run=run.checkpoint.key, state=visit.state, visit=visit.id, call=call.model_copy()))


def add_task(run: Run, visit: Visit, arguments: Json, *, result: Json = None, error: str | None = None) -> None:
    """What a Task did counts as soon as it is done, whatever a review then makes of its output."""
    if (step := run.step(visit)).kind == "task" and visit.phase == "work":
        add_call(
            run, visit, ToolCallRecord(id="", tool=step.tool_name, arguments=arguments, result=result, error=error)
        )
