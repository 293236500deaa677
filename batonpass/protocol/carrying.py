"""What a carrier is told, and what it reports.

A carrier is a workflow of its own that makes one call to a `Remote` or an ordinary workflow.
"""

from batonpass.protocol.outcomes import Failed, waiting
from batonpass.protocol.plan import Callee
from batonpass.protocol.values import Json, Record

CARRIER = "batonpass.carrier"
SET_OUT = "batonpass.set_out"  # The activity that asks whether the call is still wanted.
REPORT = "batonpass.report"  # The activity that records how the call ended.
NOT_MADE = waiting("withdrawn", "The call was withdrawn before it was made.", 1)


class Errand(Record):
    """A carrier's input: the call to make, and whom to tell of its end."""

    callee: Callee
    arguments: list[Json] = []
    key: str  # The effect's idempotency key.
    timeout: float | None = None
    run: str  # The workflow id of the run to tell.
    visit: str  # The visit that waits for the call.


class CallReport(Record):
    """How the call ended. If it has a result, that follows as a payload of its own."""

    failure: Failed | None = None
