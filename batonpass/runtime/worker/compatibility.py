"""Whether today's code can finish the runs that are open. It calls no route, rule or activity."""

from collections.abc import Collection, Iterable

from sqlalchemy import Connection

from batonpass.errors import InputError
from batonpass.machine.codec import ALL
from batonpass.machine.compile import graph, typecheck
from batonpass.protocol.checkpoint import Checkpoint
from batonpass.protocol.plan import INPUT, OTHERWISE, Calling, Step
from batonpass.protocol.values import Json, pick
from batonpass.runtime.activities.code import Code, CodeError
from batonpass.runtime.activities.values import arguments, bind, validate
from batonpass.store import blobs, dead_letters, records


def troubled_runs(
    connection: Connection, task_queue: str, pipelines: Collection[str], code: Code
) -> tuple[int, list[tuple[str, str]]]:
    """How many runs are open, and the id and first problem of each that could not go on."""
    rows = dead_letters.open_runs(connection, task_queue)
    troubled = []
    for listed in rows:
        run = records.get_run(connection, listed.key)
        stored = records.stored_run(connection, run.key)
        problem = None
        if run.pipeline not in pipelines:
            problem = f"The pipeline {run.pipeline!r} is gone, so no worker can run it."
        elif checkpoint := stored.checkpoint:
            values = _values_at_hand(connection, run.user, checkpoint)
            states = {visit.state for visit in checkpoint.active.values()}
            problem = _first_problem(graph.ahead(stored.plan, states), values, code)
        if problem:
            troubled.append((run.id, problem))
    return len(rows), troubled


def _values_at_hand(connection: Connection, user: str, checkpoint: Checkpoint) -> dict[str, Json]:
    """A run's input, and each state's latest output or the proposal that would replace it."""
    values = {INPUT: checkpoint.input}
    values |= {state: output.value for state, output in checkpoint.outputs.items()}
    proposals = {visit.state: visit.attempt.proposal for visit in checkpoint.active.values()}
    values |= {state: proposal.output for state, proposal in proposals.items() if proposal}
    return {
        name: blobs.load(connection, user, value, secrets=True) for name, value in values.items()
    }


def _first_problem(steps: Iterable[Step], values: dict[str, Json], code: Code) -> str | None:
    for step in steps:
        try:
            check_step(step, values, code)
        except (CodeError, InputError) as error:
            return f"It would park in {step.name!r}. {error}"
    return None


def check_step(step: Step, values: dict[str, Json], code: Code) -> None:
    """Raises what the step would, as far as the values at hand can show."""
    for function in step.functions:
        arguments(code, function, values, ALL)
    if step.calling:
        _check_call(step, step.calling, values, code)
    if step.output and step.on_failure == "default":
        validate(code.output_type(step), step.output, step.default, done=ALL, needed=set())
    if OTHERWISE not in step.then.edges:
        unrouted = set(_route_values(step, code)) - step.then.edges.keys()
        if unrouted:
            names = ", ".join(map(repr, sorted(unrouted)))
            raise InputError(f"Its route has no target for {names}.")


def _check_call(step: Step, calling: Calling, values: dict[str, Json], code: Code) -> None:
    typed = code.unchanged_parameters(calling) if step.kind == "tool" else code.parameters(calling)
    if calling.lookup:
        code.activity(calling.lookup)
    takes_what_it_sees = step.kind == "task" and not calling.args
    has_all_values = all(source.root in values and not source.every for source in step.sees)
    if typed and takes_what_it_sees and has_all_values:
        seen = [pick(values[source.root], source.fields) for source in step.sees]
        bind(code, calling, seen, ALL)


def _route_values(step: Step, code: Code) -> list[str]:
    """The values that a step's route can take, as far as today's types say."""
    if step.then.function:
        signature = typecheck.signature(code.find(step.then.function.name))
        return typecheck.choices(signature.return_annotation) or []
    if not (step.then.field and step.output):
        return []
    model = code.find(step.output.name)
    if not model:
        return []
    path = step.then.field.split(".")
    if path[0] not in typecheck.model_fields(model):
        return ["null"]
    return typecheck.choices(typecheck.field_type(model, path)) or []
