"""A run's checkpoint as it may leave the store: whole, masked, without the raw conversation."""

from sqlalchemy import Connection

from batonpass.integrations.mirroring.relay import Delivery
from batonpass.machine.engine.checkpoints import map_content
from batonpass.machine.files import FILE
from batonpass.protocol.checkpoint import Checkpoint
from batonpass.protocol.plan import CONVERSATION, Plan
from batonpass.protocol.values import HIDDEN, REF, Json, Record, encode, is_ref
from batonpass.store import blobs, checkpoints, records
from batonpass.store.records import Event

_INLINED_BYTES = 4_000_000  # Mail servers refuse much more.


class Snapshot(Record):
    """All that a run needs to be rebuilt."""

    id: str
    task_queue: str
    plan: Plan
    checkpoint: Checkpoint
    missing: list[str] = []

    @property
    def progress(self) -> tuple[float, int, bool]:
        """A key for ordering snapshots: the further on the run, the greater."""
        return (
            self.checkpoint.began,
            sum(self.checkpoint.visits.values()),
            self.checkpoint.ending is not None,
        )


def is_handoff(event: Event) -> bool:
    return event.kind == "ended" or (event.kind == "entered" and not event.typed.nested)


def snapshot_at(connection: Connection, delivery: Delivery) -> Snapshot | None:
    """The run's snapshot as of a handoff, or None if no worker ever saw the run."""
    run, event = delivery.run, delivery.event
    row = records.stored_run(connection, run.key)
    if not row.checkpoint:
        return None
    # A run that Temporal ended stopped in the middle of a visit, whose work is not masked below.
    finished = event.kind == "ended" and row.checkpoint.ending
    stored = row.checkpoint if finished else checkpoints.near(connection, run.key, event.number)
    checkpoint = stored or row.checkpoint.model_copy(update={"active": {}})

    missing: set[str] = set()
    room = _INLINED_BYTES

    def portable(value: Json) -> Json:
        nonlocal room
        if is_ref(value):
            room -= value["bytes"]
            if room < 0:
                missing.add("values too large to mail")
                return {name: part for name, part in value.items() if name in (REF, "bytes")}
        value = blobs.load(connection, run.user, value)
        masked = delivery.mask.value(value)
        if masked != value:
            missing.add("masked values")
        encoded = encode(value)
        if FILE in encoded:
            missing.add("the content of files")
        if HIDDEN in encoded:
            missing.add("secrets")
        return masked

    # Drop the conversation, which could leave before extraction has found what in it is sensitive.
    checkpoint.input = blobs.load(connection, run.user, checkpoint.input)
    if isinstance(checkpoint.input, dict) and checkpoint.input.pop(CONVERSATION, None):
        missing.add("the conversation")
    map_content(checkpoint, portable)
    return Snapshot(
        id=run.id,
        task_queue=row.task_queue,
        plan=row.plan,
        checkpoint=checkpoint,
        missing=sorted(missing),
    )
