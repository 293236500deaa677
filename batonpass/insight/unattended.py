"""Running a pipeline with nobody there, and with no effects."""

from uuid import uuid4

from pydantic import ValidationError

from batonpass.application import Application
from batonpass.errors import InputError
from batonpass.machine import codec
from batonpass.machine.engine.run import INLINE_BYTES
from batonpass.protocol import jobs
from batonpass.protocol.checkpoint import Checkpoint
from batonpass.protocol.formats import FORMAT
from batonpass.protocol.json_schema import alternatives
from batonpass.protocol.values import Json, explain
from batonpass.runtime.control import start_from
from batonpass.store.blobs import BlobStore
from batonpass.testing import Harness

_SAMPLES = {
    "string": "How to back up a small database",
    "integer": 1,
    "number": 1,
    "boolean": False,
    "array": [],
}


def example_of(schema: dict[str, Json], root: dict[str, Json] | None = None) -> Json:
    """A value with just the fields that a schema requires."""
    root = root or schema
    if listed := schema.get("examples") or schema.get("enum"):
        return listed[0]
    if "$ref" in schema or "anyOf" in schema:
        return example_of(alternatives(schema, root)[0], root)
    if "properties" in schema:
        return {
            name: example_of(schema["properties"][name], root)
            for name in schema.get("required", [])
        }
    return _SAMPLES.get(schema.get("type", ""))


async def rehearse(
    test: Harness, pipeline: str, application: Application, input: dict[str, Json]
) -> tuple[dict[str, Json], str | None]:
    """Runs a pipeline, and returns each state's last output and why it stopped early, if it did.

    Reviews are approved, and waits time out.
    """
    machine = application.machine(pipeline)
    user = input["user"]
    try:
        value = codec.dump(machine.input.model_validate(input))
    except ValidationError as error:
        raise InputError(
            f"The input does not fit ({explain(error)}). Give one with --input."
        ) from None
    value = await BlobStore(test.database, user, 0).stash(value, INLINE_BYTES)
    checkpoint = Checkpoint(
        format=FORMAT, key="", pipeline=pipeline, user=user, began=0, input=value, rehearsal=True
    )
    resume = jobs.Resume(plan=machine.plan, checkpoint=checkpoint, enter=machine.plan.start)
    run = uuid4().hex
    await start_from(
        test.temporal, test.database, pipeline, resume, id=run, task_queue=test.settings.task_queue
    )
    outputs = {}
    async for event in test.events(run):
        state = event.state or ""
        said = event.typed
        waits = said.kind == "entered" and machine.plan.steps[state].kind == "wait"
        timeout = machine.plan.steps[state].timeout if waits else None
        if said.kind == "committed":
            outputs[state] = said.output
        elif said.kind == "review_opened" and said.about != "failure":
            await test.decide(said.review, "approve", by="rehearsal")
        elif timeout:
            await test._to_next_timer(run, timeout)
        elif waits or said.kind in ("parked", "review_opened"):
            await test.cancel(run)
            if said.kind == "parked":
                return outputs, f"{state}: {said.message}"
            why = said.reason if said.kind == "review_opened" else "it waits for a message"
            return outputs, f"{state}: {why}"
    return outputs, None
