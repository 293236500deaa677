"""Whether today's code can finish the runs that are open. It calls no route, rule or activity."""

from collections.abc import Collection

from sqlalchemy import Connection

from batonpass.errors import InputError
from batonpass.machine.codec import ALL
from batonpass.machine.compile import graph, typecheck
from batonpass.protocol.plan import INPUT, OTHERWISE, Step
from batonpass.protocol.values import Json, pick
from batonpass.runtime.activities.code import Code, CodeError
from batonpass.runtime.activities.values import arguments, bind, validate
from batonpass.store import blobs, dead_letters, records


def troubled_runs(
    connection: Connection, task_queue: str, pipelines: Collection[str], code: Code
) -> tuple[int, list[tuple[str, str]]]:
    """How many runs are open, and the id and first problem of each that could not go on."""
    rows, troubled = dead_letters.open_runs(connection, task_queue), []
    for row in (records.get_run(connection, listed.key) for listed in rows):
        stored = records.stored_run(connection, row.key)
        if row.pipeline not in pipelines:
            troubled.append(
                (row.id, f"The pipeline {row.pipeline!r} is gone, so no worker can run it.")
            )
        elif checkpoint := stored.checkpoint:
            values = {INPUT: checkpoint.input} | {
                state: output.value for state, output in checkpoint.outputs.items()
            }
            proposals = {
                visit.state: visit.attempt.proposal for visit in checkpoint.active.values()
            }
            values |= {state: proposal.output for state, proposal in proposals.items() if proposal}
            values = {
                name: blobs.load(connection, row.user, value, secrets=True)
                for name, value in values.items()
            }
            for step in graph.ahead(
                stored.plan, {visit.state for visit in checkpoint.active.values()}
            ):
                try:
                    check_step(step, values, code)
                except (CodeError, InputError) as error:
                    troubled.append((row.id, f"It would park in {step.name!r}. {error}"))
                    break
    return len(rows), troubled


def check_step(step: Step, values: dict[str, Json], code: Code) -> None:
    """Raises what the step would, as far as the values at hand can show."""
    for function in step.functions:
        arguments(code, function, values, ALL)
    if calling := step.calling:
        typed = (
            code.unchanged_parameters(calling) if step.kind == "tool" else code.parameters(calling)
        )
        for name in filter(None, [calling.lookup]):
            code.activity(name)
        if (
            typed
            and step.kind == "task"
            and not calling.args
            and all(s.root in values and not s.every for s in step.sees)
        ):
            bind(
                code,
                calling,
                [pick(values[source.root], source.fields) for source in step.sees],
                ALL,
            )
    if step.output and step.on_failure == "default":
        validate(code.output_type(step), step.output, step.default, done=ALL, needed=set())
    if OTHERWISE not in step.then.edges and (
        unrouted := set(_route_values(step, code)) - step.then.edges.keys()
    ):
        raise InputError(f"Its route has no target for {', '.join(map(repr, sorted(unrouted)))}.")


def _route_values(step: Step, code: Code) -> list[str]:
    if step.then.function:
        return (
            typecheck.choices(
                typecheck.signature(code.find(step.then.function.name)).return_annotation
            )
            or []
        )
    if step.then.field and step.output and (model := code.find(step.output.name)):
        name = step.then.field.partition(".")[0]
        if name not in typecheck.model_fields(model):
            return ["null"]
        return typecheck.choices(typecheck.field_type(model, step.then.field.split("."))) or []
    return []
